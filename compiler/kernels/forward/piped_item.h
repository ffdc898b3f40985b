// What the forward loops with a producer have in common.
#pragma once

#include "compiler/kernels/forward/forward_steps.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {

// One work item, whose Q, K and V come through pipes.
class PipedItem {
 public:
  PipedItem(const KernelContext& context, tile::SpecializedTiles& tiles, const Share& share);

  tile::Expr has_work() const { return steps_.has_work(); }
  void Produce() const;

 protected:
  tile::Matrix Block(Operand operand, const tile::Expr& key) const;
  // For a consumer, which releases Q as early as it can.
  void Write() const;

  const Blueprint& blueprint_;
  const ForwardSteps steps_;
  tile::Pipe& q_;
  tile::Pipe& k_;
  tile::Pipe& v_;
};

using Role = tile::SpecializedTiles::Role;

// The body of a role that does this part of each item.
template <typename Item, typename Tiles>
std::function<void()> ForEachItem(const KernelContext& context, Tiles& tiles,
                                  void (Item::*part)() const) {
  return [&, part] {
    Mark(phases::kSetUp);
    ForEachShare(context.arguments, context.blueprint, context.banded, [&](const Share& share) {
      const Item item(context, tiles, share);
      If(item.has_work(), [&] { (item.*part)(); });
    });
  };
}

// Runs the producer and these, unless the launch is the one that joins parts.
void RunRoles(const KernelContext& context, tile::SpecializedTiles& tiles, std::vector<Role> roles);

}  // namespace jitattn::kernels
