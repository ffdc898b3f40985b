#pragma once

#include <deque>

#include "compiler/targets/nvidia/fragment_loads.h"
#include "compiler/targets/nvidia/pipes/traffic.h"
#include "compiler/targets/nvidia/tcgen05/tensor_exchange.h"

namespace jitattn::nvidia {

// Tiles for tcgen05: the sums stay in tensor memory, and each consumer thread has a row of them.
class Tcgen05Tiles final : public tile::DelegatedTiles {
 public:
  Tcgen05Tiles(const Tcgen05Plan& plan, const PipeThread& thread);

  tile::Layout ProductLayout(tile::Axis axis, int extent) const override {
    return RowLayout(plan_.blueprint, axis, extent);
  }
  bool pads_blocks() const override { return true; }
  bool fuses_scale() const override { return true; }
  // Weights are at most 1 and e4m3 reaches 448, so this keeps 8 more binades of small ones.
  float weight_gain() const override { return plan_.fp8 ? 256 : 1; }
  bool applies_gain() const override { return false; }

  tile::Tile Load(const tile::Matrix& matrix, const tile::Layout& layout) override {
    return LoadFragments(matrix, layout);
  }
  // With no outbox the result leaves through the held operand's buffer, so release that afterwards.
  void Store(const tile::Tile& tile, const tile::Matrix& matrix) override;
  tile::Tile RowDots(const tile::Matrix& left, const tile::Matrix& right) override;
  tile::Accumulator NewAccumulator(tile::Axis axis, int extent) const override;

  void Specialize(std::span<const Role> roles) override;
  tile::Expr Agree(const std::function<tile::Expr()>& choose) override {
    return traffic_.Agree(choose);
  }
  tile::Pipe& PipeFor(std::string_view name) override { return traffic_.PipeFor(name); }

  tile::Exchange& exchange(int index) override { return exchanges_.at(index); }
  bool runs_ahead() const override { return plan_.depth > 1; }
  void ForEachStrip(const std::function<void()>& body) override;

 private:
  class Sums;

  void Play(const Role& role);
  void Release(const tile::Expr& mbarrier) const;
  void SyncStrip() const;

  const Tcgen05Plan plan_;
  const PipeThread thread_;
  Traffic traffic_{plan_, thread_, [this](const tile::Expr& mbarrier) { Release(mbarrier); }};
  TensorMemory memory_{plan_, thread_};
  std::deque<TensorExchange> exchanges_;
  // Of the code that is being emitted.
  bool is_multiplier_ = false;
  int strip_ = 0;
};

}  // namespace jitattn::nvidia
