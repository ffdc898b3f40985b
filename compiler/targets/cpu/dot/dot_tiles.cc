#include "compiler/targets/cpu/dot/dot_tiles.h"

#include "compiler/targets/cpu/dot/dot_products.h"
#include "compiler/targets/cpu/dot/weighted_sums.h"
#include "compiler/targets/cpu/pair_tiles.h"
#include "support/error.h"

namespace jitattn {

using tile::Axis;
using tile::Expr;
using tile::For;
using tile::Matrix;
using tile::Primitives;
using tile::Tile;

DotTiles::DotTiles(const Needs& needs, const Blueprint& blueprint, bool native_pairs)
    : plan_{blueprint,
            [native_pairs, pairs = blueprint.pairs != 0](auto... terms) {
              return pairs ? DotPairs(terms..., native_pairs) : Fma(terms...);
            },
            needs.paged()},
      first_stream_(needs.streams.at(0).format) {}

tile::Layout DotTiles::ProductLayout(Axis axis, int extent) const {
  const int lanes = blueprint_.lanes;
  const tile::Digit rows{Axis::kRow, blueprint_.warp_rows(), 1};
  const tile::Digit vectors{axis, extent / lanes, lanes};
  if (axis == Axis::kStream) return {.registers = {vectors, rows}, .lanes = {{axis, lanes, 1}}};
  return {.registers = {rows}, .lanes = {{axis, lanes, 1}}, .swept = vectors};
}

Tile DotTiles::LoadOperand(const Matrix& matrix) {
  return HoldRows(plan_, matrix, ProductLayout(matrix.column_axis, matrix.MostColumns()),
                  first_stream_);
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
  auto channel = std::make_unique<AddressChannel>(stream, blueprint_.warps);
  channel_ = channel.get();
  return channel;
}

tile::PendingTile DotTiles::Mma(const Tile& left, const Matrix& right,
                                const std::optional<Tile>& addend) {
  const Tile product =
      left.layout().Has(right.row_axis)
          ? WeightedSums(plan_, left, right, ProductLayout(right.column_axis, right.MostColumns()),
                         *channel_)
          : Tile::InStorage(ProductLayout(Axis::kStream, blueprint_.block_k), {0, 1},
                            DotProducts(plan_, left, right, *channel_));
  return addend ? product + *addend : product;
}

tile::PendingTile DotTiles::Product(const Matrix& /*left*/, const Matrix& /*right*/,
                                    const Tile& /*addend*/) {
  Fail(Fault::kInternal, "the dot routine takes no left side from a stream");
}

}  // namespace jitattn
