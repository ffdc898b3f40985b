#include "compiler/targets/cpu/pair_tiles.h"

#include "compiler/targets/cpu/packing.h"
#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn {
namespace {

using tile::Emitter;
using tile::Expr;
using tile::Matrix;
using tile::Registers;
using tile::Scalar;
using tile::Tile;
using tile::Type;

Expr Avx512Bf16(std::string_view name, Type result, const std::vector<Expr>& operands) {
  const std::string full = Format("llvm.x86.avx512bf16.{}.{}", name, 8 * result.bytes());
  return Emitter::Current().Intrinsic(full, {result}, operands)[0];
}

Expr RoundToPairs(const Expr& low, const Expr& high, bool native) {
  const Type words = low.type();
  if (!native) {
    const auto half = [](const Expr& x) {
      return ZeroExtend(NarrowByBits(x, DType::kBF16), Scalar::kI32);
    };
    return Bitcast(half(low) | half(high) << 16, words);
  }
  const Expr halves =
      Bitcast(Avx512Bf16("cvtne2ps2bf16", {Scalar::kBF16, 2 * words.lanes}, {high, low}),
              {Scalar::kI16, 2 * words.lanes});
  std::vector<int> order(2 * words.lanes);
  for (int i = 0; i < std::ssize(order); ++i) order[i] = i / 2 + i % 2 * words.lanes;
  return Bitcast(Emitter::Current().Shuffle(halves, halves, order), words);
}

}  // namespace

Expr DotPairs(const Expr& a, const Expr& b, const Expr& sum, bool native) {
  const Type words = sum.type();
  if (native) {
    const Type halves{Scalar::kBF16, 2 * words.lanes};
    return Avx512Bf16("dpbf16ps", words, {sum, Bitcast(a, halves), Bitcast(b, halves)});
  }
  const Registers left = Parted(a);
  const Registers right = Parted(b);
  return Fma(left[0], right[0], Fma(left[1], right[1], sum));
}

tile::Layout PairTiles::OperandLayout(tile::Axis depth, int extent) const {
  tile::Layout layout = ProductLayout(depth, CeilDiv(extent, 2));
  layout.swept->stride = 2;
  return layout;
}

Matrix PairTiles::Pack(const Matrix& block, int rows, int columns, int sums) const {
  const Matrix packed = ScratchLike(block, rows + CeilDiv(rows, 2), columns);
  if ((sums & kOverColumns) != 0)
    For(block.rows, 1, [&](const Expr& row) { PairColumns(block.Row(row), packed.Row(row)); });
  if ((sums & kOverRows) != 0) PairRows(block, packed.At(rows, 0));
  return packed;
}

Tile PairTiles::Paired(const Tile& tile) const {
  const tile::Digit depth = *tile.layout().swept;
  if (depth.stride == 2) return tile;
  const tile::Storage storage = tile.Keep();
  const tile::Range range = tile.sweep().range;
  const auto clear = [&](const Expr& position) {
    for (int i = 0; i < height(); ++i)
      storage.Write(position * height() + i, tile::Splat(0.0F, blueprint().lanes));
  };
  If((range.begin & 1) != 0, [&] { clear(range.begin - 1); });
  If((range.end & 1) != 0, [&] { clear(range.end); });
  return {
      OperandLayout(depth.axis, depth.size), {PairsOver(range)}, [=, this](const tile::Step& step) {
        const Registers both = tile.At({step.first * 2, 2});
        Registers pairs(height());
        for (int i = 0; i < height(); ++i)
          pairs[i] = RoundToPairs(both[i], both[height() + i], native_);
        return pairs;
      }};
}

tile::PendingTile PairTiles::Mma(const Tile& left, const Matrix& right,
                                 const std::optional<Tile>& addend) {
  const bool paired_rows = left.layout().Has(right.row_axis) && right.contiguous_rows();
  return CpuTiles::Mma(Paired(left), paired_rows ? right.At(blueprint().block_k, 0) : right,
                       addend);
}

}  // namespace jitattn
