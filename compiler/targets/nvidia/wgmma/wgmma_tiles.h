#pragma once

#include <vector>

#include "compiler/targets/nvidia/fragment_loads.h"
#include "compiler/targets/nvidia/wgmma/mailbox.h"
#include "compiler/targets/nvidia/wgmma/tma_pipes.h"

namespace jitattn::nvidia {

// Tiles for wgmma: each consumer warpgroup holds 64 rows, and multiplies without waiting.
class WgmmaTiles final : public tile::PipelinedTiles {
 public:
  WgmmaTiles(const WgmmaPlan& plan, const WgmmaThread& thread);

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override;
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return plan_.sum_chunk >= plan_.result.width; }
  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override {
    return LoadFragments(matrix, layout);
  }
  // The result leaves through the held operand's buffer, so store it before releasing that.
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;

  void Specialize(std::span<const Role> roles) override;
  tile::Expr Agree(const std::function<tile::Expr()>& choose) override;
  tile::Pipe& PipeFor(std::string_view name) override;
  void TakeTurn() override;
  void PassTurn() override;

  tile::Tile AsOperand(const tile::Tile& weights) override;
  tile::PendingTile Multiply(const tile::Matrix& left, const tile::Matrix& right) override;
  tile::PendingTile Mma(const tile::Tile& left, const tile::Matrix& right,
                        const std::optional<tile::Tile>& addend) override;
  tile::PendingTile Product(const tile::Matrix& left, const tile::Matrix& right,
                            const tile::Tile& addend) override;

 private:
  void Play(const Role& role);
  // For an output that has no tensor map. Each warp copies out its own rows.
  void StoreByWarps(const tile::Tile& tile, const tile::Matrix& matrix) const;
  // Commits what has been issued, and returns the wait for it.
  std::function<tile::Registers()> Commit(const tile::Registers& sums);
  // Issues left x (`columns` of the result from `first`) + sums.
  std::function<tile::Registers()> Issue(const tile::Registers& left, const tile::Matrix& right,
                                         int first, int columns, tile::Registers sums);
  void SyncConsumer() const;
  void EndBasicBlock() const;
  tile::Expr IdleMbarrier() const;

  const WgmmaPlan plan_;
  const WgmmaThread thread_;
  std::vector<std::unique_ptr<tile::Pipe>> pipes_;  // One for each of the plan's rings.
  int committed_ = 0;
  std::optional<Mailbox> mailbox_;
  int producer_threads_ = 0;  // Of the role that is being emitted, and zero for a consumer.
};

}  // namespace jitattn::nvidia
