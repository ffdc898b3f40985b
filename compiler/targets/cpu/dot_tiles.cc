#include "compiler/targets/cpu/dot_tiles.h"

#include <bit>

#include "compiler/targets/cpu/lookahead.h"
#include "compiler/targets/cpu/unpacked_rows.h"
#include "compiler/tile/emitter.h"
#include "support/error.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Axis;
using tile::Emitter;
using tile::Expr;
using tile::For;
using tile::Matrix;
using tile::Primitives;
using tile::Registers;
using tile::Step;
using tile::Tile;

constexpr int kMostRowsAtOnce = 4;
constexpr int kMostUnrolled = 8;

// Works out where the rows of this block and the next lie, once for all the warps. A row outside
// the range stands for the nearest one inside it.
class AddressChannel final : public tile::Channel {
 public:
  explicit AddressChannel(tile::Stream stream) : stream_(std::move(stream)) {
    Primitives& target = Primitives::Current();
    for (size_t i = 0; i < stream_.sources.size(); ++i) {
      const int values = CeilDiv(4 * stream_.block, target.lanes_per_value());
      offsets_.push_back(target.Allocate(values, tile::Lifetime::kTurn).Address(0));
    }
    If(stream_.rows.begin < stream_.rows.end, [&] { MoveOn(stream_.rows.begin); });
  }

  std::vector<Matrix> Acquire(const Expr& first_row) override {
    MoveOn(stream_.Ahead(first_row, 1));
    std::vector<Matrix> blocks;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      Matrix& block = blocks.emplace_back(stream_.sources[i]);
      const Matrix part = BlockOf(block, first_row, stream_.block);
      block.rows = part.rows;
      block.scales = part.scales;
      block.place.row = 0;
      block.row_offset = [offsets = offsets_[i]](const Expr& row) {
        return tile::Load(tile::kI64, Entry(offsets, row));
      };
    }
    return blocks;
  }

 private:
  static Expr Entry(const Expr& offsets, const Expr& row) {
    return Advance(offsets, Cast(row, tile::Scalar::kI64) * tile::kI64.bytes());
  }

  void MoveOn(const Expr& next_block) const {
    For({0, stream_.block}, 1, [&](const Expr& row) {
      for (size_t i = 0; i < offsets_.size(); ++i) {
        const Matrix& source = stream_.sources[i];
        const Expr nearest = Max(Min(next_block + row, source.rows.end - 1), source.rows.begin);
        const Expr ahead = Entry(offsets_[i], row + stream_.block);
        tile::Store(tile::Load(tile::kI64, ahead), Entry(offsets_[i], row));
        tile::Store(source.RowOffset(nearest), ahead);
      }
    });
  }

  tile::Stream stream_;
  std::vector<Expr> offsets_;
};

// This warp's plane of a block.
Matrix Mine(const Matrix& block) {
  return block.WithEach([](Matrix each) {
    each.data = Advance(each.data,
                        Primitives::Current().WarpIndex() * each.warp_stride * SizeOf(each.dtype));
    return each;
  });
}

std::vector<int> LanesFrom(int first, int count) {
  std::vector<int> lanes(count);
  for (int i = 0; i < count; ++i) lanes[i] = first + i;
  return lanes;
}

// Lane i of the result is the sum of all the lanes of vectors[i]. Only the last steps move anything
// between a vector's 128-bit parts, which is slow.
Expr SumEach(Registers vectors) {
  const int lanes = vectors[0].type().lanes;
  for (int bit = 1; bit < lanes; bit *= 2) {
    const auto half = [&](const Expr& a, const Expr& b, int which) {
      std::vector<int> sources(lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        const int element =
            bit == 1 ? lane / 4 * 4 + lane / 2 % 2 + 2 * which : (lane & ~bit) + bit * which;
        sources[lane] = ((lane & bit) != 0 ? lanes : 0) + element;
      }
      return Emitter::Current().Shuffle(a, b, sources);
    };
    Registers halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Expr& a = vectors[i];
      const Expr& b = vectors[std::min(i + 1, vectors.size() - 1)];
      const Expr first = half(a, b, 0);
      halved.push_back(first + half(a, b, 1));
    }
    vectors = halved;
  }
  return vectors[0];
}

}  // namespace

tile::Layout DotTiles::ProductLayout(Axis axis, int extent) const {
  const int lanes = blueprint_.lanes;
  const tile::Digit rows{Axis::kRow, blueprint_.warp_rows(), 1};
  const tile::Digit vectors{axis, extent / lanes, lanes};
  if (axis == Axis::kStream) return {.registers = {vectors, rows}, .lanes = {{axis, lanes, 1}}};
  return {.registers = {rows}, .lanes = {{axis, lanes, 1}}, .swept = vectors};
}

Tile DotTiles::LoadOperand(const Matrix& matrix) {
  const int lanes = blueprint_.lanes;
  const tile::Layout layout = ProductLayout(matrix.column_axis, *matrix.columns.end.known());
  std::vector<Matrix> rows(blueprint_.warp_rows());
  for (int i = 0; i < std::ssize(rows); ++i) rows[i] = matrix.Row(Min(i, matrix.rows.end - 1));
  Tile operand(layout, {{0, layout.swept->size}}, [=](const Step& step) {
    Registers registers;
    for (const Matrix& row : rows) {
      registers.push_back(
          row.contiguous_rows()
              ? row.Read(0, step.first * lanes, lanes)
              : row.Read(0, step.first * lanes + Primitives::Current().LaneIndex()));
    }
    return registers;
  });
  operand.Keep(tile::Lifetime::kWarp);
  return operand;
}

void DotTiles::Store(const Tile& tile, const Matrix& matrix) {
  const tile::Storage storage = tile.Keep();
  const int lanes = blueprint_.lanes;
  For(matrix.rows, 1, [&](const Expr& index) {
    const Matrix row = matrix.Row(index);
    if (!tile.layout().swept) return row.Write(0, 0, Lane(storage.Read(index), 0));
    For({0, tile.layout().swept->size}, 1, [&](const Expr& vector) {
      const Expr across = row.contiguous_rows() ? 0 : Primitives::Current().LaneIndex();
      row.Write(0, vector * lanes + across, storage.Read(vector * blueprint_.warp_rows() + index));
    });
  });
}

std::unique_ptr<tile::Channel> DotTiles::Open(const tile::Stream& stream) {
  return std::make_unique<AddressChannel>(stream);
}

// Between them, each warp's `block_k` calls ask for all of the next block, in the order of memory.
// They walk its two halves at once, which lets the hardware run ahead in both.
void DotTiles::Prefetch(const Matrix& block, const Expr& index) const {
  const int planes = blueprint_.warps;
  const Expr call = Primitives::Current().WarpIndex() * blueprint_.block_k + index;
  const Expr row = call % 2 * (planes * blueprint_.block_k / 2) + call / 2;
  const Expr start = Advance(block.Address(row / planes + blueprint_.block_k, 0),
                             row % planes * block.warp_stride * SizeOf(block.dtype));
  PrefetchRow(block, start, CacheLevel::kSecond);
}

Tile DotTiles::DotProducts(const Tile& held, const Matrix& block) const {
  const int lanes = blueprint_.lanes;
  const int rows = blueprint_.warp_rows();
  const int at_once = std::min<int>(lanes / std::bit_ceil<unsigned>(rows), kMostRowsAtOnce);
  const int depth = held.layout().swept->size;
  const tile::Layout layout = ProductLayout(Axis::kStream, blueprint_.block_k);
  const UnpackedRows mine(Mine(block), blueprint_.block_k);
  // Those of rows outside the range are never written, so the kernel must hide them.
  const tile::Storage products =
      Primitives::Current().Allocate(layout.RegisterCount(), tile::Lifetime::kTurn);
  For({block.rows.begin / at_once * at_once, block.rows.end}, at_once, [&](const Expr& first) {
    for (int j = 0; j < at_once; ++j) Prefetch(block, first + j);
    const std::vector<tile::Variable> sums =
        MakeVariables(rows * at_once, tile::Splat(0.0F, lanes));
    const tile::Sweep sweep{{0, depth}, {depth <= kMostUnrolled ? depth : kMostUnrolled / 2, 1}};
    sweep.ForEachStep([&](const Step& step) {
      const UnpackedRows some = mine.At(first, step.first * lanes, sweep.widths[0] * lanes);
      for (int n = 0; n < step.count; ++n) {
        const Registers left = held.At({step.first + n});
        for (int j = 0; j < at_once; ++j) {
          const Expr right = some.Read(j, n * lanes, lanes);
          for (int i = 0; i < rows; ++i) {
            const tile::Variable& sum = sums[i * at_once + j];
            sum.Set(Fma(left[i], right, sum.Get()));
          }
        }
      }
    });
    const Expr totals = SumEach(ValuesOf(sums));
    for (int i = 0; i < rows; ++i) {
      tile::Store(
          at_once == 1
              ? Lane(totals, i)
              : Emitter::Current().Shuffle(totals, totals, LanesFrom(i * at_once, at_once)),
          Advance(products.Address(i * blueprint_.block_k / lanes), first * tile::kF32.bytes()));
    }
  });
  return Tile::InStorage(layout, {0, 1}, products);
}

Tile DotTiles::WeightedSums(const Tile& weights, const Matrix& block) const {
  const int lanes = blueprint_.lanes;
  const int rows = blueprint_.warp_rows();
  const tile::Layout layout = ProductLayout(block.column_axis, *block.columns.end.known());
  UnpackedRows mine(Mine(block), blueprint_.block_k);
  const Matrix stored = mine.MoveScalesInto(
      {.data = weights.Keep().Address(0), .row_stride = blueprint_.block_k, .column_stride = 1},
      rows);
  const int width = std::min(blueprint_.unroll, layout.swept->size);
  // So many passes over the block share the prefetches, each of which serves so many rows.
  const int passes = std::min<int>(std::bit_floor<unsigned>(layout.swept->size / width), lanes);
  const auto pass = [=, this](const Step& step) {
    const std::vector<tile::Variable> sums =
        MakeVariables(step.count * rows, tile::Splat(0.0F, lanes));
    const auto add_rows = [&](const Step& streamed) {
      const UnpackedRows some = mine.At(streamed.first, step.first * lanes, width * lanes);
      for (int n = 0; n < streamed.count; ++n) {
        for (int j = 0; j < step.count; ++j) {
          const Expr right = some.Read(n, j * lanes, lanes);
          const Matrix left = stored.At(some.WeightsFor(j * lanes) * rows, streamed.first);
          for (int i = 0; i < rows; ++i) {
            const tile::Variable& sum = sums[j * rows + i];
            sum.Set(Fma(left.Read(i, n), right, sum.Get()));
          }
        }
      }
    };
    const Expr first_call = step.first / width % passes * (blueprint_.block_k / passes);
    tile::Sweep{block.rows, passes > 1 ? std::vector{passes, 1} : std::vector{1}}.ForEachStep(
        [&](const Step& some) {
          if (!nested_ && step.count == width && some.count == passes)
            Prefetch(block, first_call + some.first / passes);
          add_rows(some);
        });
    return ValuesOf(sums);
  };
  return {layout, {{0, layout.swept->size}, {blueprint_.unroll, 1}}, pass};
}

tile::PendingTile DotTiles::Mma(const Tile& left, const Matrix& right,
                                const std::optional<Tile>& addend) {
  const Tile product =
      left.layout().Has(right.row_axis) ? WeightedSums(left, right) : DotProducts(left, right);
  return addend ? product + *addend : product;
}

tile::PendingTile DotTiles::Product(const Matrix& /*left*/, const Matrix& /*right*/,
                                    const Tile& /*addend*/) {
  Fail(Fault::kInternal, "the dot routine takes no left side from a stream");
}

}  // namespace jitattn
