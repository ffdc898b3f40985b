#pragma once

#include "compiler/targets/nvidia/tcgen05/blackwell_ptx.h"
#include "compiler/targets/nvidia/tcgen05/tensor_memory.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// An exchange through slots of tensor memory. Each strip has these mbarriers:
//
//   full     for each slot   its product is over
//   posted   for each slot   the consumers have said what to scale the sums by
//   given    for each slot   they have left it, and any correctors have scaled the sums
//   added                    the product of the last left side is over
//
// Consumers wait for `added` before they give again, so none of its phases goes unseen.
class TensorExchange final : public tile::Exchange {
 public:
  // `strip` says whose products the multiplier is starting. Thread 0 sets up the mbarriers, so the
  // block must synchronise before any use.
  TensorExchange(int index, const Tcgen05Plan& plan, const PipeThread& thread, TensorMemory& memory,
                 const int& strip);

  void Open() override;
  void Add(const tile::Matrix& left, const tile::Matrix& right) override;
  void Send() override;
  void MultiplyInto(const tile::Accumulator& sums, const tile::Matrix& right) override;

  tile::Tile Take() override;
  void Correct(const tile::Tile& factor) override;
  void Give(const std::optional<tile::Tile>& left) override;
  // Until all that this strip has given is in the sums.
  void AwaitAdded() const { AwaitAdded(thread_.warpgroup); }

  // The correctors know nothing of the work. They serve the strips in turn, until dismissed.
  void ServeCorrections() const;
  void DismissCorrectors();

 private:
  // The multiplier's place in one strip.
  struct Place {
    Cursor opened;
    Cursor used;
    tile::Variable has_terms{tile::Bool(false)};
  };

  tile::Expr Mbarrier(const tile::Expr& strip, const tile::Expr& index) const;
  tile::Expr Full(const tile::Expr& strip, const Cursor& slot) const;
  tile::Expr Given(const tile::Expr& strip, const Cursor& slot) const;
  tile::Expr Posted(const tile::Expr& strip) const;
  tile::Expr Added(const tile::Expr& strip) const;
  tile::Expr Column(const Cursor& slot) const;
  tile::Expr Factor(const tile::Expr& strip) const;

  void AwaitAdded(const tile::Expr& strip) const;
  void Issue(const ptx::TensorProduct& shape, const SharedTile& left, const SharedTile& right,
             int depth) const;
  void Rescale(int strip, const tile::Expr& factor) const;

  const int index_;
  const Tcgen05Plan& plan_;
  const PipeThread& thread_;
  const TensorMemory& memory_;
  const int& strip_;
  const int mbarriers_in_a_strip_ = 3 * plan_.depth + 1;
  const int first_mbarrier_;
  std::vector<Place> places_;
  // A consumer's or a corrector's slot, and its count of left sides.
  const Cursor taken_{plan_.depth};
  const Cursor left_sides_{1};
};

}  // namespace jitattn::nvidia
