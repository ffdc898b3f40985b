#pragma once

#include <optional>

#include "compiler/contract/blueprint.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn {

// Tiles for a few held rows and long streams, where reading the streams is most of the work.
//
// Lanes run along the streams' columns, which are widened straight from where they lie, and each
// step prefetches its share of the next block. Each warp has its own plane of the streams' tensors:
// where the planes' rows are interleaved, as in pages, a block then reads memory in order.
class DotTiles final : public tile::SequentialTiles {
 public:
  DotTiles(const Blueprint& blueprint, bool nested) : blueprint_(blueprint), nested_(nested) {}

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }

  tile::Tile LoadOperand(const tile::Matrix& matrix) override;
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  std::unique_ptr<tile::Channel> Open(const tile::Stream& stream) override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  tile::Tile DotProducts(const tile::Tile& held, const tile::Matrix& block) const;
  tile::Tile WeightedSums(const tile::Tile& weights, const tile::Matrix& block) const;
  void Prefetch(const tile::Matrix& block, const tile::Expr& index) const;

  Blueprint blueprint_;
  bool nested_;
};

}  // namespace jitattn
