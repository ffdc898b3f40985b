#include "compiler/targets/cpu/dot_tiles.h"

#include <bit>

#include "compiler/targets/cpu/lookahead.h"
#include "compiler/tile/emitter.h"
#include "compiler/tile/formats.h"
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

// Gathers all the scales of a block's `rows` rows, and widens them a vector at a time. That leaves
// the products only a load for each, where they would spend as long on scales as on elements.
Matrix WithScalesAtHand(const Matrix& block, int rows) {
  if (!block.format().has_scales()) return block;
  const bool in_blocks = IsBlockFormat(block.dtype);
  const int run = in_blocks ? kBlockElements : block.MostColumns();
  const int halves = in_blocks ? Info(block.dtype).block.halves() : 1;
  const int in_a_row = block.MostColumns() / run * halves;
  Primitives& target = Primitives::Current();
  const int lanes = target.lanes_per_value();
  const auto table = [&](DType dtype) {
    const int vectors = CeilDiv(rows * in_a_row * SizeOf(dtype), lanes * tile::kF32.bytes());
    return Matrix{.data = target.Allocate(vectors, tile::Lifetime::kTurn).Address(0),
                  .dtype = dtype,
                  .row_stride = in_a_row,
                  .column_stride = 1};
  };
  const Matrix stored = table(in_blocks ? DType::kF16 : block.scales->dtype);
  For({0, rows}, 1, [&](const Expr& index) {
    const Matrix row = block.Row(Max(Min(index, block.rows.end - 1), block.rows.begin));
    for (int i = 0; i < in_a_row; i += halves) {
      const Registers factors = LoadFactors(row, 0, i / halves * run);
      for (int j = 0; j < halves; ++j) tile::Store(factors[j], stored.Address(index, i + j));
    }
  });
  if (stored.dtype == DType::kF32) return block.WithScales(stored);
  const Matrix widened = table(DType::kF32);
  For({0, rows * in_a_row}, lanes,
      [&](const Expr& first) { widened.Write(0, first, stored.Read(0, first, lanes)); });
  return block.WithScales(widened);
}

std::vector<int> LanesFrom(int first, int count, int step = 1) {
  std::vector<int> lanes(count);
  for (int i = 0; i < count; ++i) lanes[i] = first + i * step;
  return lanes;
}

// Lane i of the result is the sum of all the lanes of vectors[i].
Expr SumEach(Registers vectors) {
  const int lanes = vectors[0].type().lanes;
  for (int left = lanes; left > 1; left /= 2) {
    Registers halved;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      const Expr& a = vectors[i];
      const Expr& b = vectors[std::min(i + 1, vectors.size() - 1)];
      const Expr evens = Emitter::Current().Shuffle(a, b, LanesFrom(0, lanes, 2));
      halved.push_back(evens + Emitter::Current().Shuffle(a, b, LanesFrom(1, lanes, 2)));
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

// Between them, the calls for one block ask for all of the next, in the order of memory.
// They walk its two halves at once, which lets the hardware run ahead in both.
void DotTiles::Prefetch(const Matrix& block, const Expr& streamed, const Expr& column,
                        int columns) const {
  const int size = SizeOf(block.dtype);
  const int width = *block.columns.end.known();
  // A piece of a row of blocks may be part of one, and may start anywhere in a line.
  const bool in_blocks = IsBlockFormat(block.dtype);
  const int bytes = in_blocks
                        ? block.format().BytesOf(RoundUp(columns, kBlockElements)) + kLineBytes - 2
                        : columns * size;
  const int pieces = width % (blueprint_.unroll * blueprint_.lanes) == 0 ? width / columns : 1;
  const int planes = blueprint_.warps;
  const Expr call =
      (Primitives::Current().WarpIndex() * pieces + (pieces > 1 ? column / columns : 0)) *
          blueprint_.block_k +
      streamed;
  const Expr piece = call % 2 * (planes * pieces * blueprint_.block_k / 2) + call / 2;
  const Expr row = piece / pieces;
  const Expr start = Advance(block.Address(row / planes + blueprint_.block_k,
                                           pieces > 1 ? piece % pieces * columns : column),
                             row % planes * block.warp_stride * size);
  for (int byte = 0; byte < bytes; byte += kLineBytes) {
    jitattn::Prefetch(Advance(start, byte), CacheLevel::kSecond);
  }
}

Tile DotTiles::DotProducts(const Tile& held, const Matrix& block) const {
  const int lanes = blueprint_.lanes;
  const int rows = blueprint_.warp_rows();
  const int at_once = std::min<int>(lanes / std::bit_ceil<unsigned>(rows), kMostRowsAtOnce);
  const int depth = held.layout().swept->size;
  const tile::Layout layout = ProductLayout(Axis::kStream, blueprint_.block_k);
  const Matrix mine = WithScalesAtHand(Mine(block), blueprint_.block_k);
  // Those of rows outside the range are never written, so the kernel must hide them.
  const tile::Storage products =
      Primitives::Current().Allocate(layout.RegisterCount(), tile::Lifetime::kTurn);
  For({block.rows.begin / at_once * at_once, block.rows.end}, at_once, [&](const Expr& first) {
    std::vector<Matrix> some(at_once);
    for (int j = 0; j < at_once; ++j) {
      some[j] = mine.Row(first + j);
      Prefetch(block, first + j, 0, depth * lanes);
    }
    const std::vector<tile::Variable> sums =
        MakeVariables(rows * at_once, tile::Splat(0.0F, lanes));
    const tile::Sweep sweep{{0, depth}, {depth <= kMostUnrolled ? depth : kMostUnrolled / 2, 1}};
    sweep.ForEachStep([&](const Step& step) {
      for (int n = 0; n < step.count; ++n) {
        const Registers left = held.At({step.first + n});
        for (int j = 0; j < at_once; ++j) {
          const Expr right =
              some[j].Read(0, Cast(step.first, tile::Scalar::kI64) * lanes + n * lanes, lanes);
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
  const Expr stored = weights.Keep().Address(0);
  const Matrix mine = WithScalesAtHand(Mine(block), blueprint_.block_k);
  return {layout, {{0, layout.swept->size}, {blueprint_.unroll, 1}}, [=, this](const Step& step) {
            const std::vector<tile::Variable> sums =
                MakeVariables(step.count * rows, tile::Splat(0.0F, lanes));
            For(block.rows, 1, [&](const Expr& streamed) {
              const Matrix row = mine.At(0, step.first * lanes).Row(streamed);
              if (!nested_) Prefetch(block, streamed, step.first * lanes, step.count * lanes);
              const Matrix column{
                  .data = Advance(stored, Cast(streamed, tile::Scalar::kI64) * tile::kF32.bytes()),
                  .row_stride = blueprint_.block_k};
              for (int j = 0; j < step.count; ++j) {
                const Expr right = row.Read(0, j * lanes, lanes);
                for (int i = 0; i < rows; ++i) {
                  const tile::Variable& sum = sums[j * rows + i];
                  sum.Set(Fma(column.Read(i, 0), right, sum.Get()));
                }
              }
            });
            return ValuesOf(sums);
          }};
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
