#include "compiler/kernels/backward/dq_relay.h"
#include "compiler/kernels/backward/loops.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Tile;

class SequentialLoop {
 public:
  // Loads what the item holds.
  SequentialLoop(const Pass& pass, tile::SequentialTiles& tiles, Sums sums, const Expr& first_sum,
                 const SequentialDq* relay = nullptr)
      : tiles_(tiles), sums_(std::move(sums)), relay_(relay) {
    ForEachWarp(pass, [&] {
      pass.MarkHolding();
      scorer_ = tiles_.LoadOperand(pass.Scorer());
      if (sums_.of_values) sums_.of_values->Fill(first_sum);
      if (!sums_.of_scores) return;
      tiles_.Settle();
      valuer_ = tiles_.LoadOperand(pass.Valuer());
      sums_.of_scores->Fill(first_sum);
    });
    if (relay_ != nullptr) relay_->Hold();
  }

  void Walk(const Pass& pass, const Expr& member) const {
    Mark(phases::kSetUp);
    const HeadSteps steps = pass.StepsFor(member);
    const Blueprint& blueprint = pass.context().blueprint;
    const bool banded = pass.context().banded;
    const BlockWalk walk = steps.regions().Walk(BlocksOver(steps.keys(), blueprint.block_k),
                                                blueprint.block_k, std::max(blueprint.stages, 1));
    tile::Stream stream = walk.StreamOf({pass.Scored(steps), pass.Valued(steps)}, /*nested=*/false);
    stream.summed = {kOverColumns | (sums_.of_scores ? kOverRows : 0),
                     (sums_.of_scores ? kOverColumns : 0) | (sums_.of_values ? kOverRows : 0)};
    tiles_.Settle();
    pass.MarkStreaming();
    const std::unique_ptr<tile::Channel> channel = tiles_.Open(stream);
    ForEachWarp(pass, [&] { steps.Start(); });
    walk.ForEach([&](const Expr& first) {
      pass.MarkStreaming();
      const std::vector<Matrix> walked = channel->Acquire(first);
      ForEachWarp(pass, [&] {
        Mark(phases::kMask);
        const KeyBlock whole{first, walked[0].rows};
        const KeyBlock block = banded ? steps.regions().VisiblePart(whole) : whole;
        const auto add = [&] {
          Add(steps, walked[0].WithRows(block.keys), walked[1].WithRows(block.keys), block);
        };
        If(banded ? block.keys.begin < block.keys.end : tile::Bool(true), add, [&] {
          if (relay_ != nullptr) relay_->Give(std::nullopt);
        });
      });
      if (relay_ != nullptr) relay_->Add(steps, first);
    });
    ForEachWarp(pass, [&] { steps.Finish(); });
  }

  void Write(const Pass& pass) const {
    ForEachWarp(pass, [&] { pass.Afresh().Write(sums_); });
  }

 private:
  static void ForEachWarp(const Pass& pass, const std::function<void()>& body) {
    pass.context().target.ForEachWarp(pass.item().BusyWarps(), body);
  }

  void Add(const HeadSteps& steps, const Matrix& scored, const Matrix& valued,
           const KeyBlock& block) const {
    Mark(phases::kQK);
    const Tile products = tiles_.Multiply(*scorer_, scored).Await();
    if (sums_.recounted)
      return sums_.recounted->Set(steps.Recount(sums_.recounted->Get(), products, block));
    const RowStatistics statistics = steps.Statistics(block);
    const HeadSteps::Weighed weighed = steps.Weigh(products, block, statistics);
    if (sums_.of_values)
      tiles_.MultiplyInto(*sums_.of_values, steps.ForValues(weighed, block), valued).Await();
    if (!sums_.of_scores) return;
    Mark(phases::kDP);
    const Tile of_weights = tiles_.Multiply(*valuer_, valued).Await();
    const Tile gradient = steps.ForScores(weighed, of_weights, block, statistics);
    tiles_.MultiplyInto(*sums_.of_scores, gradient, scored).Await();
    if (relay_ != nullptr) relay_->Give(gradient);
  }

  tile::SequentialTiles& tiles_;
  const Sums sums_;
  const SequentialDq* relay_;
  std::optional<Tile> scorer_;
  std::optional<Tile> valuer_;
};

}  // namespace

void RunPass(const KernelContext& context, const Wanted& wanted, tile::SequentialTiles& tiles) {
  const auto run = [&](const Pass& pass, const SequentialDq* relay) {
    const WorkItem& item = pass.item();
    If(item.room.begin < item.room.end, [&] {
      const Expr first_sum = item.sequence.FirstSum({0, 0});
      pass.FillUnusedKeys(first_sum);
      If(item.exists(), [&] {
        const SequentialLoop loop(pass, tiles, pass.NewSums(), first_sum, relay);
        tile::For({0, pass.members()}, 1,
                  [&](const Expr& member) { loop.Walk(pass.Afresh(), member); });
        loop.Write(pass);
      });
    });
    if (context.arguments.Has(Operand::kDBias)) tiles.Settle();
  };
  if (context.blueprint.relay == 0)
    return ForEachItem(context, wanted, [&](const Pass& pass) { run(pass, nullptr); });
  const Pass pass(context, wanted, TakeRelayedItem(context, tiles.relay()));
  const SequentialDq relay(pass, tiles.relay());
  run(pass, &relay);
  relay.Finish();
}

void RunStatistics(const KernelContext& context, tile::SequentialTiles& tiles) {
  WriteStatistics(context, [&](const RowVariables& rows) {
    const Pass pass(context, {}, context.target.BlockIndex());
    SequentialLoop(pass, tiles, {.recounted = rows}, 0.0F).Walk(pass, 0);
  });
}

}  // namespace jitattn::kernels
