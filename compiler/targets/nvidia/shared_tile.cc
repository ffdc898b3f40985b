#include "compiler/targets/nvidia/shared_tile.h"

#include <numeric>
#include <utility>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/ptx.h"
#include "compiler/tile/convert.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::Matrix;

constexpr int kLineBytes = 128;

int RowBytes(int columns, DType dtype, int slices) {
  return RoundUp(columns * SizeOf(dtype), 32 * slices);
}

struct Chunk {
  Expr shared;
  Matrix global;  // Its element (0, 0) is the chunk's first.
  Expr has_row;
  Expr columns_left;
};

// Deals out the chunks so that neighbouring threads take neighbouring bytes of a panel.
void ForEachChunk(const SharedTile& shared, const Matrix& matrix, const Team& team,
                  const std::function<void(const Chunk&)>& visit) {
  const int across = shared.panel_bytes() / kChunkBytes;
  const int down = team.size / across;
  const int size = SizeOf(shared.dtype);
  const Expr row = team.member / across;
  const Expr byte = team.member % across * kChunkBytes;
  const Matrix mine = matrix.At(row, byte / size);
  GpuPrimitives& target = GpuPrimitives::Current();
  const Expr lane = team.member % kWarpLanes;
  const int in_a_warp = kWarpLanes / across;
  Expr offsets;
  for (int rows_on = 0; rows_on < shared.rows; rows_on += down) {
    const int step = rows_on / down % across;
    // Each lane finds where one mapped row lies, of those that its warp takes in the next few
    // steps.
    if (matrix.mapped() && step == 0) {
      offsets = matrix.RowOffset(row - lane / across + lane % in_a_warp + lane / in_a_warp * down +
                                 rows_on);
    }
    const Matrix line =
        matrix.mapped()
            ? mine.StagedAt(
                  Advance(mine.data, target.FromLane(offsets, lane / across + step * in_a_warp) *
                                         SizeOf(mine.dtype)),
                  mine.dtype)
            : mine.Row(rows_on);
    const int within_period = rows_on % 8;
    If(rows_on + down <= shared.rows ? tile::Bool(true) : row < shared.rows - rows_on, [&] {
      for (int bytes_on = 0; bytes_on < shared.row_bytes; bytes_on += shared.panel_bytes()) {
        const Expr left = matrix.columns.end - bytes_on / size;
        const bool whole = left.known().value_or(0) * size >= shared.panel_bytes();
        visit({shared.Address(row + within_period, byte, rows_on - within_period, bytes_on),
               line.At(0, bytes_on / size), row < matrix.rows.end - rows_on,
               whole ? left : left - byte / size});
      }
    });
  }
}

// `element` gives f32, or for a chunk of fp8, each code in an i32.
void StoreConverted(const Expr& shared, const std::function<Expr(int)>& element, DType dtype) {
  const int in_a_word = 4 / SizeOf(dtype);
  std::vector<Expr> words(kChunkBytes / 4);
  for (int i = 0; i < std::ssize(words); ++i) {
    words[i] = element(in_a_word * i);
    for (int j = 1; j < in_a_word; ++j) {
      const Expr next = element(in_a_word * i + j);
      words[i] = IsFp8(dtype) ? words[i] | next << 8 * j : ptx::Pack(words[i], next, dtype);
    }
  }
  ptx::StoreShared(shared, words);
}

// Element by element, for rows that are strided or start off 16 bytes.
void GatherChunk(const Chunk& chunk, DType dtype) {
  const Expr zero = IsFp8(dtype) ? Expr(0) : Expr(0.0F);
  const auto read = [&](const Expr& column) {
    if (!IsFp8(dtype)) return chunk.global.Read(0, column);
    return ZeroExtend(Load({tile::Scalar::kI8}, chunk.global.Address(0, column)),
                      tile::Scalar::kI32);
  };
  const std::vector<tile::Variable> values = tile::MakeVariables(kChunkBytes / SizeOf(dtype), zero);
  If(chunk.has_row & (chunk.columns_left > 0), [&] {
    for (int i = 0; i < std::ssize(values); ++i) {
      const Expr value = read(Min(i, chunk.columns_left - 1));
      values[i].Set(Select(i < chunk.columns_left, value, zero));
    }
  });
  StoreConverted(chunk.shared, [&](int i) { return values[i].Get(); }, dtype);
}

// Widens fp8 through registers. It starts several loads before it uses any.
class Widener {
 public:
  Widener(DType from, DType to) : from_(from), to_(to) {}

  void Add(const Chunk& chunk) {
    constexpr size_t kInFlight = 16;
    const tile::Type type = to_ == DType::kF32 ? tile::kI32 : tile::kI64;
    const tile::Variable bytes(Expr::Constant(type, 0));
    If(chunk.has_row & (chunk.columns_left > 0), [&] { bytes.Set(Load(type, chunk.global.data)); });
    loaded_.emplace_back(chunk.shared, bytes.Get());
    if (loaded_.size() == kInFlight) Flush();
  }

  void Flush() {
    for (const auto& [shared, bytes] : std::exchange(loaded_, {})) {
      StoreConverted(
          shared,
          [&](int i) { return tile::WidenByBits(Cast(bytes >> 8 * i, tile::Scalar::kI8), from_); },
          to_);
    }
  }

 private:
  DType from_;
  DType to_;
  std::vector<std::pair<Expr, Expr>> loaded_;
};

}  // namespace

SharedTile::SharedTile(const Expr& start, int row_count, int columns, DType held, int slices)
    : address(start),
      rows(row_count),
      row_bytes(RowBytes(columns, held, slices)),
      swizzle(std::gcd(row_bytes / slices, kLineBytes)),
      dtype(held) {}

SharedTile SharedTile::Staging(const Expr& start, const Matrix& source, int block, DType held) {
  if (source.staged_transposed()) return {start, source.width, block, held};
  return {start, block, source.MostColumns(), held};
}

int SharedTile::Bytes(int rows, int columns, DType dtype, int slices) {
  return rows * RowBytes(columns, dtype, slices);
}

SharedTile SharedTile::Slice(const Expr& index, int count) const {
  SharedTile slice = *this;
  slice.row_bytes /= count;
  slice.address = address + index * slice.bytes();
  return slice;
}

Expr SharedTile::Address(const Expr& row, const Expr& byte, int rows_on, int bytes_on) const {
  const int width = panel_bytes();
  const Expr plain = (byte / width * rows + row) * width + byte % width;
  const Expr swizzled = plain ^ (plain / kLineBytes % (width / kChunkBytes) * kChunkBytes);
  return address + (swizzled ^ (bytes_on % width)) + (bytes_on / width * rows + rows_on) * width;
}

void SharedTile::Fill(const Matrix& from, bool aligned, const Team& team) const {
  const bool vectors =
      aligned && from.contiguous_rows() && (from.dtype == dtype || IsFp8(from.dtype));
  // A step that only some threads take is a branch, which no loaded value may outlive.
  const bool whole_steps = rows % (team.size * kChunkBytes / panel_bytes()) == 0;
  Widener widener(from.dtype, dtype);
  ForEachChunk(*this, from, team, [&](const Chunk& chunk) {
    if (!vectors) return GatherChunk(chunk, dtype);
    if (from.dtype == dtype) {
      return ptx::CopyAsync(chunk.shared, chunk.global.data,
                            chunk.has_row & (chunk.columns_left > 0));
    }
    widener.Add(chunk);
    if (!whole_steps) widener.Flush();
  });
  widener.Flush();
}

void SharedTile::FillInALoop(const Matrix& from, const Team& team) const {
  const int across = row_bytes / kChunkBytes;
  tile::For({team.member, rows * across}, team.size, [&](const Expr& chunk) {
    const Expr row = chunk / across;
    const Expr byte = chunk % across * kChunkBytes;
    const Expr column = byte / SizeOf(dtype);
    ptx::CopyAsync(Address(row, byte), from.Address(row, column),
                   (row < from.rows.end) & (column < from.columns.end));
  });
}

void Fill(const StoredRows& to, const Matrix& from, bool aligned, const Team& team) {
  constexpr int kLeastAsyncBytes = 4;
  for (const StoredRows::Copy& copy : to.CopiesOf(from, aligned, team)) {
    tile::For({0, copy.steps}, 1, [&](const Expr& step) {
      const StoredRows::Piece piece = copy.at(step);
      If(piece.exists, [&] {
        if (copy.bytes >= kLeastAsyncBytes)
          return ptx::CopyAsync(piece.shared, piece.global, tile::Bool(true), copy.bytes);
        Store(Load(TypeOfBytes(copy.bytes), piece.global), SharedPointer(piece.shared));
      });
    });
  }
}

void SharedTile::Decode(const StoredRows& from, const Team& team) const {
  const int count = kChunkBytes / SizeOf(dtype);
  const int across = row_bytes / kChunkBytes;
  tile::For({team.member, rows * across}, team.size, [&](const Expr& chunk) {
    const tile::Registers run = from.Run(chunk / across, chunk % across * count, count);
    StoreConverted(
        Address(chunk / across, chunk % across * kChunkBytes), [&](int i) { return run[i]; },
        dtype);
  });
}

void SharedTile::Drain(const Matrix& to, const Team& team) const {
  ForEachChunk(*this, to, team, [&](const Chunk& chunk) {
    If(chunk.has_row & (chunk.columns_left > 0), [&] {
      Store(MakeVector(ptx::LoadSharedChunk(chunk.shared)), chunk.global.data, kChunkBytes);
    });
  });
}

}  // namespace jitattn::nvidia
