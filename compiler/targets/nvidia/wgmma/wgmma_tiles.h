#pragma once

#include <vector>

#include "compiler/targets/nvidia/fragment_loads.h"
#include "compiler/targets/nvidia/pipes/traffic.h"
#include "compiler/targets/nvidia/wgmma/wgmma_relay.h"

namespace jitattn::nvidia {

// Tiles for wgmma: each consumer warpgroup holds 64 rows, and multiplies without waiting. Two
// slices hold the same rows. Each has half the columns of every product, and they pool left sides.
class WgmmaTiles final : public tile::PipelinedTiles {
 public:
  WgmmaTiles(const WgmmaPlan& plan, const PipeThread& thread);

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return plan_.sum_chunk >= plan_.results[0].width; }
  tile::Expr StripOf(const tile::Expr& warp) const override;
  std::vector<tile::Registers> FromEachSlice(const tile::Registers& values) override;
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override {
    return LoadFragments(matrix, layout);
  }
  // With no outbox the result leaves through the held operand's buffer, so release that afterwards.
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;

  void Specialize(std::span<const Role> roles) override;
  tile::Expr Agree(const std::function<tile::Expr()>& choose) override {
    return traffic_.Agree(choose);
  }
  tile::Pipe& PipeFor(std::string_view name) override { return traffic_.PipeFor(name); }
  tile::PipelinedRelay& relay() override { return relay_.value(); }
  void TakeTurn() override;
  void PassTurn() override;

  tile::Tile AsOperand(const tile::Tile& weights) override;
  tile::PendingTile Multiply(const tile::Matrix& left, const tile::Matrix& right) override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  // Each warp copies out its own rows.
  void StoreByWarps(const tile::Tile& tile, const tile::Matrix& matrix) const;
  // The warps that read the same buffers of held operands.
  void SyncStrip() const;
  // Issues left x (`columns` of the result from `first`) + sums.
  Products::Wait Issue(const tile::Registers& left, const tile::Matrix& right, int first,
                       int columns, const tile::Registers& sums);

  const WgmmaPlan plan_;
  const PipeThread thread_;
  Traffic traffic_{plan_, thread_, ArriveAsAWarp};
  Products products_{plan_, thread_};
  std::optional<WgmmaRelay> relay_;
  const Cursor row_exchange_{2};
};

}  // namespace jitattn::nvidia
