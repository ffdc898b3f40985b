#include "compiler/kernels/forward/piped_item.h"

namespace jitattn::kernels {

using tile::Expr;

PipedItem::PipedItem(const KernelContext& context, tile::SpecializedTiles& tiles,
                     const Share& share)
    : blueprint_(context.blueprint),
      steps_(context, share),
      q_(tiles.PipeFor(Name(Operand::kQ))),
      k_(tiles.PipeFor(Name(Operand::kK))),
      v_(tiles.PipeFor(Name(Operand::kV))) {}

// In the order of use. K goes first, while the last item's result may still hold Q's buffer.
void PipedItem::Produce() const {
  const BlockWalk walk = steps_.Walk(1);
  const tile::Range& blocks = walk.range();
  Mark(phases::kLoadKV);
  If(blocks.begin < blocks.end, [&] { k_.Send(Block(Operand::kK, blocks.begin)); });
  Mark(phases::kLoadQ);
  q_.Send(steps_.item().QueryRows(Operand::kQ));
  walk.ForEach([&](const Expr& key) {
    Mark(phases::kLoadKV);
    const Expr next = walk.After(key);
    If(next < blocks.end, [&] { k_.Send(Block(Operand::kK, next)); }, [&] { k_.Flush(); });
    v_.Send(Block(Operand::kV, key));
  });
  v_.Flush();
}

tile::Matrix PipedItem::Block(Operand operand, const Expr& key) const {
  return BlockOf(steps_.item().KeyRows(operand, steps_.keys()), key, blueprint_.block_k);
}

void PipedItem::Write() const {
  if (blueprint_.outbox != 0) q_.Release();
  steps_.Write();
  if (blueprint_.outbox == 0) q_.Release();
}

void RunRoles(const KernelContext& context, tile::SpecializedTiles& tiles,
              std::vector<Role> roles) {
  roles.insert(roles.begin(), {context.sparse ? Role::Kind::kVotingProducer : Role::Kind::kProducer,
                               ForEachItem(context, tiles, &PipedItem::Produce)});
  const auto join = [&] {
    ForEachShare(context.arguments, context.blueprint, context.banded,
                 [&](const Share& share) { ForwardSteps(context, share).JoinRow(); });
  };
  If(context.blueprint.split != 0 ? context.arguments.split.joining != 0 : tile::Bool(false), join,
     [&] { tiles.Specialize(roles); });
}

}  // namespace jitattn::kernels
