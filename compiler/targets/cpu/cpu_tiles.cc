#include "compiler/targets/cpu/cpu_tiles.h"

#include "compiler/targets/cpu/microkernel.h"
#include "compiler/targets/cpu/packing.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::For;
using tile::Matrix;
using tile::Primitives;
using tile::Range;
using tile::Registers;
using tile::Storage;
using tile::Tile;

bool HoldsPairs(const tile::Layout& layout) { return layout.swept->stride == 2; }

bool IsLeftSide(const Matrix& source) { return source.column_axis == tile::Axis::kRow; }

// Whether a vector's worth of rows from `first` are whole vectors of words where they lie.
Expr LieAsWords(const Matrix& matrix, const Expr& first, int in_a_word) {
  if (matrix.mapped() || !matrix.contiguous_rows() ||
      matrix.dtype != (in_a_word == 2 ? DType::kBF16 : DType::kF32)) {
    return tile::Bool(false);
  }
  return (matrix.columns.begin == 0) & (matrix.columns.end % (in_a_word * Lanes()) == 0) &
         (matrix.row_stride % in_a_word == 0) & (matrix.row_stride >= 0) &
         (first + Lanes() <= matrix.rows.end);
}

// Those rows if they do, and otherwise the scratch.
Matrix WordsOf(const Matrix& matrix, const Expr& first, const Expr& in_place, Matrix scratch) {
  if (in_place.known() == 0) return scratch;
  const int in_a_word = sizeof(float) / SizeOf(matrix.dtype);
  scratch.data = Select(in_place, matrix.Address(first, 0), scratch.data);
  scratch.row_stride = Select(in_place, matrix.row_stride / in_a_word, scratch.row_stride);
  return scratch;
}

// Packs each block for all the warps, and tells a lookahead which block is in use.
class PackingChannel final : public tile::Channel {
 public:
  using Packer = std::function<Matrix(const Matrix& block, int sums)>;

  PackingChannel(tile::Stream stream, Lookahead lookahead, Packer pack)
      : stream_(std::move(stream)), lookahead_(std::move(lookahead)), pack_(std::move(pack)) {}

  std::vector<Matrix> Acquire(const Expr& first_row) override {
    lookahead_.Begin(first_row);
    std::vector<Matrix> blocks;
    for (size_t i = 0; i < stream_.sources.size(); ++i) {
      const Matrix block = BlockOf(stream_.sources[i], first_row, stream_.block);
      if (stream_.nested && i > 0) {
        blocks.push_back(blocks[0]);
        blocks[i].column_axis = block.column_axis;
        blocks[i].columns = block.columns;
      } else {
        blocks.push_back(
            pack_(block, stream_.summed[i] | (stream_.nested ? stream_.summed[1] : 0)));
      }
    }
    return blocks;
  }

 private:
  tile::Stream stream_;
  Lookahead lookahead_;
  Packer pack_;
};

}  // namespace

Expr CpuTiles::FirstRow() const {
  return Primitives::Current().WarpIndex() * blueprint().warp_rows();
}

Tile CpuTiles::LoadTransposed(const Matrix& matrix, const tile::Layout& layout,
                              tile::Lifetime lifetime) const {
  const int lanes = Lanes();
  // The last square may overhang the columns.
  const int capacity = layout.swept->size + lanes;
  const Storage storage = Primitives::Current().Allocate(capacity * height(), lifetime);
  const Matrix scratch = ScratchLike(matrix, lanes, capacity);
  const Range words = HoldsPairs(layout) ? PairsOver(matrix.columns) : matrix.columns;
  const auto turn = [&](const Expr& vector, const Expr& column, Registers square) {
    Transpose(square);
    const Storage window = storage.From(column * height() + vector);
    for (int i = 0; i < lanes; ++i) window.Write(i * height(), square[i]);
  };
  const auto through_words = [&](const Expr& vector) {
    const Expr first = FirstRow() + vector * lanes;
    const Expr in_place = HoldsPairs(layout) ? LieAsWords(matrix, first, 2) : tile::Bool(false);
    const Matrix rows = WordsOf(matrix, first, in_place, scratch);
    If(Not(in_place), [&] {
      For({0, lanes}, 1, [&](const Expr& row) {
        const Matrix from = matrix.Row(Min(first + row, matrix.rows.end - 1));
        (HoldsPairs(layout) ? PairColumns : CopyRow)(from, scratch.At(row, 0));
      });
    });
    For(words, lanes, [&](const Expr& column) {
      Registers square(lanes);
      for (int i = 0; i < lanes; ++i) square[i] = rows.At(0, column).Read(i, 0, lanes);
      turn(vector, column, square);
    });
  };
  // The last square overlaps the one before it.
  const auto straight = [&](const Expr& vector) {
    std::vector<Matrix> rows(lanes);
    for (int i = 0; i < lanes; ++i)
      rows[i] = matrix.Row(Min(FirstRow() + vector * lanes + i, matrix.rows.end - 1));
    For(words, lanes, [&](const Expr& start) {
      const Expr column = Min(start, words.end - lanes);
      Registers square(lanes);
      for (int i = 0; i < lanes; ++i) square[i] = rows[i].Read(0, column, lanes);
      turn(vector, column, square);
    });
  };
  const bool reads_vectors = !HoldsPairs(layout) && matrix.contiguous_rows() &&
                             !IsFp8(matrix.dtype) && !matrix.format().has_scales();
  For({0, height()}, 1, [&](const Expr& vector) {
    If(
        reads_vectors ? words.size() >= lanes : tile::Bool(false), [&] { straight(vector); },
        [&] { through_words(vector); });
  });
  return Tile::InStorage(layout, words, storage);
}

Tile CpuTiles::LoadOperand(const Matrix& matrix) {
  return LoadTransposed(matrix, OperandLayout(matrix.column_axis, *matrix.columns.end.known()),
                        tile::Lifetime::kWarp);
}

Tile CpuTiles::Load(const Matrix& matrix, const tile::Layout& layout) {
  if (!layout.Has(matrix.row_axis)) return Gather(matrix, layout);
  if (matrix.row_stride.known() == 1 && !matrix.contiguous_rows())
    return LoadAsItLies(matrix, layout);
  return LoadTransposed(matrix, layout, tile::Lifetime::kTurn);
}

// Lanes past the last row keep whatever the scratch held, and are never stored.
Tile CpuTiles::LoadAsItLies(const Matrix& matrix, const tile::Layout& layout) const {
  const Storage storage =
      Primitives::Current().Allocate(layout.swept->size * height(), tile::Lifetime::kTurn);
  const Matrix from = BlockOf(matrix, FirstRow(), blueprint().warp_rows()).Transposed();
  Matrix to = from.StagedAt(storage.Address(0), DType::kF32);
  to.row_stride = blueprint().warp_rows();
  to.column_stride = 1;
  if (HoldsPairs(layout)) {
    PairRows(from, to);
    return Tile::InStorage(layout, PairsOver(matrix.columns), storage);
  }
  For(from.rows, 1, [&](const Expr& row) { CopyRow(from.Row(row), to.Row(row)); });
  return Tile::InStorage(layout, matrix.columns, storage);
}

void CpuTiles::Store(const Tile& tile, const Matrix& matrix) {
  const int lanes = Lanes();
  const Storage storage = tile.Keep();
  const Matrix mine = matrix.At(FirstRow(), 0);
  const Range present{0, Min(matrix.rows.end - FirstRow(), blueprint().warp_rows())};
  if (!tile.layout().swept) {
    For(present, 1, [&](const Expr& row) {
      mine.Write(row, 0,
                 tile::Load(tile::kF32, Advance(storage.Address(0), row * tile::kF32.bytes())));
    });
    return;
  }
  const int columns = tile.layout().swept->size;
  const Matrix scratch = ScratchLike(matrix, lanes, columns);
  For(present, lanes, [&](const Expr& first) {
    const Expr in_place = LieAsWords(matrix, FirstRow() + first, 1);
    const Matrix rows = WordsOf(matrix, FirstRow() + first, in_place, scratch);
    For(matrix.columns, lanes, [&](const Expr& start) {
      const Expr column = Max(Min(start, columns - lanes), 0);
      const Storage window = storage.From(column * height() + first / lanes);
      Registers square(lanes);
      for (int i = 0; i < lanes; ++i) square[i] = window.Read(std::min(i, columns - 1) * height());
      Transpose(square);
      for (int i = 0; i < lanes; ++i) rows.At(0, column).Write(i, 0, square[i]);
    });
    For({0, Select(in_place, 0, Min(present.end - first, lanes))}, 1,
        [&](const Expr& row) { CopyRow(scratch.At(row, 0), mine.Row(first + row)); });
  });
}

// The sums of a block are too many for the nearest caches, and a microkernel is long enough to hide
// the wait for its own.
tile::PendingTile CpuTiles::Product(const Matrix& left, const Matrix& right, const Tile& addend) {
  const Tile total = UnitTiles::Product(left, right, addend).Await();
  return Tile(total.layout(), total.sweep(), [=, this](const tile::Step& step) {
    const Expr sums = addend.Keep().Address(step.first * height());
    for (int byte = 0; byte < step.count * blueprint().warp_rows() * tile::kWordBytes;
         byte += kLineBytes)
      Prefetch(Advance(sums, byte), CacheLevel::kFirst);
    return total.At(step);
  });
}

std::unique_ptr<tile::Channel> CpuTiles::Open(const tile::Stream& stream) {
  const Blueprint& plan = blueprint();
  const Expr columns = stream.sources.back().columns.end;
  const Expr turns =
      IsLeftSide(stream.sources[0])
          ? Max(stream.sources[0].columns.end / plan.warp_rows(), 1) * Max(columns / plan.unroll, 1)
          : plan.warps * ((plan.block_k + columns + plan.unroll - 1) / plan.unroll);
  lookahead_.emplace(stream, turns, std::max(plan.block_q, plan.block_k));
  return std::make_unique<PackingChannel>(
      stream, *lookahead_, [this, &plan](const Matrix& block, int sums) {
        // Each warp packs its own part of a left side, as it loads it.
        if (plan.stages == 0 || IsLeftSide(block)) return block;
        Matrix packed =
            block.staged_transposed()
                ? Pack(block.Transposed(), block.width, plan.block_k, kOverColumns).Transposed()
                : Pack(block, plan.block_k, block.MostColumns(), sums);
        packed.width = block.width;
        return packed;
      });
}

Matrix CpuTiles::Pack(const Matrix& block, int rows, int columns, int /*sums*/) const {
  const Matrix packed = ScratchLike(block, rows, columns);
  For(block.rows, 1, [&](const Expr& row) { CopyRow(block.Row(row), packed.Row(row)); });
  return packed;
}

void CpuTiles::WalkDepth(const Range& depths, const Matrix& panel, int width,
                         const std::function<void(const Expr&)>& step) const {
  // Rows are too far apart for the hardware to fetch ahead, and each step needs a new one.
  constexpr int kRowsAhead = 8;
  const auto prefetching_step = [&](const Expr& depth) {
    if (panel.contiguous_rows())
      Prefetch(panel.Address(depth + kRowsAhead, width - 1), CacheLevel::kFirst);
    step(depth);
  };
  // Only the widest microkernel runs often enough to be worth more code.
  if (width != blueprint().unroll) return For(depths, 1, prefetching_step);
  lookahead_->Advance();
  WalkInTwos(depths, prefetching_step);
}

}  // namespace jitattn
