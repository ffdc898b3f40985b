#pragma once

#include <optional>

#include "compiler/targets/cpu/dot/address_channel.h"
#include "compiler/targets/cpu/dot/dot_plan.h"

namespace jitattn {

// Tiles for a few held rows and long streams, where reading the streams is most of the work.
//
// Lanes run along the streams' columns, which are widened straight from where they lie, and each
// step prefetches its share of the next block. Each warp has its own plane of the streams' tensors:
// where the planes' rows are interleaved, as in pages, a block then reads memory in order.
class DotTiles final : public tile::SequentialTiles {
 public:
  DotTiles(const Needs& needs, const Blueprint& blueprint, bool native_pairs);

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
  DotPlan plan_;
  const Blueprint& blueprint_ = plan_.blueprint;
  ElementFormat first_stream_;
  const AddressChannel* channel_ = nullptr;  // The last that was opened.
};

}  // namespace jitattn
