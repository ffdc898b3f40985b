// The loops that order the forward steps.
#include "compiler/kernels/forward/forward.h"

#include "compiler/kernels/attention/needs.h"
#include "compiler/kernels/forward/delegated_loop.h"
#include "compiler/kernels/forward/piped_item.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::PendingSum;
using tile::PendingTile;
using tile::Tile;

// Every warp fetches, and finishes each block of keys before it begins the next.
void RunSequentially(const KernelContext& context, const ForwardSteps& steps,
                     tile::SequentialTiles& tiles) {
  Mark(phases::kSetUp);
  const WorkItem& item = steps.item();
  const auto for_each_warp = [&](const std::function<void()>& body) {
    context.target.ForEachWarp(item.BusyWarps(), body);
  };
  const BlockWalk walk = steps.Walk(std::max(context.blueprint.stages, 1));
  tile::Stream stream = walk.StreamOf(
      {item.KeyRows(Operand::kK, steps.keys()), item.KeyRows(Operand::kV, steps.keys())},
      context.arguments.signature().v_in_k);
  stream.afterwards = [soon = steps.TouchedNext()] { return soon; };
  Mark(phases::kLoadKV);
  const std::unique_ptr<tile::Channel> channel = tiles.Open(stream);

  std::optional<Tile> query;
  for_each_warp([&] {
    Mark(phases::kLoadQ);
    query = tiles.LoadOperand(item.QueryRows(Operand::kQ));
    steps.Start();
  });
  walk.ForEach([&](const Expr& first_key) {
    Mark(phases::kLoadKV);
    const std::vector<Matrix> kv = channel->Acquire(first_key);
    for_each_warp([&] {
      Mark(phases::kMask);
      const KeyBlock block = steps.VisiblePart({first_key, kv[0].rows});
      If(steps.banded() ? block.keys.begin < block.keys.end : tile::Bool(true), [&] {
        Mark(phases::kQK);
        const bool defers = context.blueprint.defer != 0;
        const SoftmaxStep step = steps.Weigh(
            tiles.Multiply(*query, kv[0].WithRows(block.keys)).Await(), block, /*rescales=*/defers);
        Mark(phases::kPV);
        tiles
            .MultiplyInto(steps.output(), step.weights, kv[1].WithRows(block.keys),
                          defers ? std::nullopt : std::optional(step.correction))
            .Await();
      });
    });
  });
  if (context.blueprint.stagger != 0) tiles.Settle();
  for_each_warp([&] { steps.Write(); });
}

// A consumer's products run while it does a softmax.
class Overlapped : PipedItem {
 public:
  Overlapped(const KernelContext& context, tile::PipelinedTiles& tiles, const Share& share)
      : PipedItem(context, tiles, share), tiles_(tiles) {}
  using PipedItem::has_work;

  void Consume() const {
    const BlockWalk walk = steps_.Walk(1);
    Mark(phases::kLoadQ);
    const Matrix query = q_.Acquire(steps_.item().QueryRows(Operand::kQ));
    steps_.Start();
    if (blueprint_.overlap != 0) {
      If(walk.range().begin < walk.range().end, [&] { OneBlockAhead(query, walk); });
    } else {
      InOrder(query, walk);
    }
    Write();
  }

 private:
  PendingTile Score(const Matrix& query, const Expr& key) const {
    Mark(phases::kLoadKV);
    const Matrix keys = k_.Acquire(Block(Operand::kK, key));
    Mark(phases::kQK);
    tiles_.TakeTurn();
    return tiles_.Multiply(query, keys);
  }

  SoftmaxStep Weigh(PendingTile scores, const Expr& key) const {
    Mark(phases::kQK);
    const Tile products = std::move(scores).Await();
    k_.Release();
    return steps_.Weigh(products, {key, Block(Operand::kK, key).rows});
  }

  PendingSum Accumulate(const Tile& weights, const Expr& key) const {
    Mark(phases::kLoadKV);
    const Matrix values = v_.Acquire(Block(Operand::kV, key));
    Mark(phases::kPV);
    return tiles_.MultiplyInto(steps_.output(), weights, values);
  }

  void Collect(PendingSum sums) const {
    Mark(phases::kPV);
    std::move(sums).Await();
    v_.Release();
  }

  SoftmaxStep WeighAlone(const Matrix& query, const Expr& key) const {
    PendingTile scores = Score(query, key);
    tiles_.PassTurn();
    return Weigh(std::move(scores), key);
  }

  void InOrder(const Matrix& query, const BlockWalk& walk) const {
    walk.ForEach([&](const Expr& key) {
      const SoftmaxStep step = WeighAlone(query, key);
      steps_.Rescale(step);
      Collect(Accumulate(step.weights, key));
    });
  }

  // Each block's softmax runs while the tensor cores multiply the block before it by V.
  void OneBlockAhead(const Matrix& query, const BlockWalk& walk) const {
    const tile::TileVariable weights(
        tiles_.AsOperand(WeighAlone(query, walk.range().begin).weights));
    const Expr last = walk.ForEachButFirst([&](const Expr& key, const Expr& previous) {
      PendingTile scores = Score(query, key);
      PendingSum sums = Accumulate(weights.Get(), previous);
      tiles_.PassTurn();
      const SoftmaxStep step = Weigh(std::move(scores), key);
      Collect(std::move(sums));
      steps_.Rescale(step);
      weights.Set(tiles_.AsOperand(step.weights));
    });
    Collect(Accumulate(weights.Get(), last));
  }

  tile::PipelinedTiles& tiles_;
};

void Run(const KernelContext& context, tile::PipelinedTiles& tiles) {
  RunRoles(context, tiles,
           {{Role::Kind::kConsumer, ForEachItem(context, tiles, &Overlapped::Consume)}});
}

void Run(const KernelContext& context, tile::DelegatedTiles& tiles) {
  RunDelegated(context, tiles);
}

void Run(const KernelContext& context, tile::SequentialTiles& tiles) {
  ForEachShare(context.arguments, context.blueprint, context.banded, [&](const Share& share) {
    const ForwardSteps steps(context, share);
    const auto walk = [&] { RunSequentially(context, steps, tiles); };
    If(share.joins, [&] { steps.JoinRow(); }, [&] { If(steps.has_work(), walk); });
  });
}

}  // namespace

Needs ForwardNeeds(const AttentionSignature& signature, const Blueprint& blueprint) {
  Needs needs = CommonNeeds(signature);
  needs.operation = "the forward pass";
  needs.held = {NeedOf(signature, Operand::kQ)};
  needs.streams = {NeedOf(signature, Operand::kK, kOverColumns),
                   NeedOf(signature, Operand::kV, kOverRows)};
  needs.results = {NeedOf(signature, Operand::kOut)};
  if (blueprint.pack != 0) needs.held[0].home = needs.results[0].home = MatrixNeed::Home::kPages;
  needs.nested = signature.v_in_k;
  needs.sums = {signature.value_dim};
  needs.intermediates = 1;  // The scores, which become the weights.
  needs.knobs = {&Blueprint::pack,       &Blueprint::split,   &Blueprint::slices,
                 &Blueprint::defer,      &Blueprint::overlap, &Blueprint::turns,
                 &Blueprint::persistent, &Blueprint::queue,   &Blueprint::outbox,
                 &Blueprint::stagger,    &Blueprint::xcd,     &Blueprint::correct};
  // A wider output takes no fused scale, and so none of the polynomial's exponents.
  if (signature.operands[Operand::kOut].dtype != DType::kF32)
    needs.knobs.push_back(&Blueprint::poly);
  if (ToleratesRoughTanh(signature)) needs.knobs.push_back(&Blueprint::rough_tanh);
  return needs;
}

void EmitForward(const KernelContext& context) {
  Match(context.target.tiles().loop(), [&](auto* tiles) { Run(context, *tiles); });
}

}  // namespace jitattn::kernels
