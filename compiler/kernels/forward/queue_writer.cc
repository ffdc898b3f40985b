#include "compiler/kernels/forward/queue_writer.h"

#include "compiler/kernels/attention/regions.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;

// In keys. It counts those within the band, whatever else a mask may hide.
Expr CostOf(const KernelContext& context, const Expr& index) {
  constexpr int kStartAndEnd = 128;
  const int size = context.blueprint.block_k;
  const WorkItem item(context.arguments, index, context.blueprint);
  const Regions regions(attn::Input::kScore, context.mask, context.arguments, item,
                        context.target.tiles().ProductLayout(tile::Axis::kStream, size));
  const tile::Range keys = BlocksOver(regions.KeysSeenByAny(item.QueriesOf(item.rows)), size);
  const Expr walked = (keys.size() + (size - 1)) / size * size;
  return Cast(Select(item.exists(), walked + kStartAndEnd, 0), tile::Scalar::kF32);
}

}  // namespace

void WriteQueueOr(const KernelContext& context, const std::function<void()>& attend) {
  if (context.blueprint.queue == 0) return attend();
  const Arguments& arguments = context.arguments;
  const auto write = [&] {
    Mark(phases::kQueue);
    const WorkQueue queue = QueueOf(arguments, context.blueprint);
    const auto [memory, workers, measurers] = arguments.ReadQueue();
    If(measurers > 0,
       [&] { queue.Measure(measurers, [&](const Expr& item) { return CostOf(context, item); }); });
    If(arguments.InPhase(Phase::kQueue), [&] { queue.Sort(workers); });
  };
  If(arguments.InPhase(Phase::kMain), attend, write);
}

}  // namespace jitattn::kernels
