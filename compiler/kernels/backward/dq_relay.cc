#include "compiler/kernels/backward/dq_relay.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"
#include "support/integers.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Range;
using tile::Tile;

// One head's, from the sequence's first query.
Matrix Totals(const Arguments& arguments, const WorkItem& item) {
  const int columns = RoundUp<int>(arguments.signature().head_dim, kRelayedColumns);
  const Sequence::Side queries = item.sequence.SideOf(/*keys=*/false);
  const Matrix all{.data = arguments.ReadRelay().totals,
                   .column_axis = Axis::kDepth,
                   .columns = {0, columns},
                   .row_stride = columns,
                   .column_stride = 1};
  const auto strips = RelayedStrips<Expr>(arguments, queries.of_the_batch);
  const Expr slot = strips.FirstSlot(queries.place, queries.first);
  return all.Row(strips.IndexOf(0, item.HeadOf(0), slot) * kRelayedRows);
}

Expr CounterOf(const Arguments& arguments, const Expr& index) {
  return Advance(arguments.ReadRelay().counters,
                 (Cast(index, tile::Scalar::kI64) + 1) * tile::kI32.bytes());
}

}  // namespace

void DqRelay::Clear(const KernelContext& context) {
  Mark(phases::kClearDQ);
  constexpr int kLanes = 4;
  tile::Primitives& target = context.target;
  const Arguments::Relay relay = context.arguments.ReadRelay();
  tile::For({target.BlockIndex(), relay.chunks}, target.BlockCount(), [&](const Expr& chunk) {
    target.Spread(kRelayChunkWords / kLanes, /*adjacent=*/false, [&](const Expr& index, int) {
      const Expr word = Cast(chunk, tile::Scalar::kI64) * kRelayChunkWords + index * kLanes;
      Store(Splat(Expr(0), kLanes), Advance(relay.counters, word * tile::kI32.bytes()),
            kLanes * tile::kI32.bytes());
    });
  });
}

void DqRelay::WriteDQ(const KernelContext& context, tile::PipelinedTiles& tiles) {
  const auto write = [&] {
    Mark(phases::kEpilogue);
    const Arguments& arguments = context.arguments;
    const WorkItem item(arguments, context.target.BlockIndex(), context.blueprint);
    If(item.exists(), [&] {
      const Tile totals = tiles.relay().Read(
          Totals(arguments, item).At(item.rows.begin, 0).WithRows({0, item.rows.size()}),
          tiles.ProductLayout(Axis::kDepth, arguments.signature().head_dim));
      tiles.Store(FinishedOfScores(totals + item.sequence.FirstSum({0, 0}), arguments, item),
                  item.QueryRows(Operand::kDQ));
    });
  };
  using Role = tile::PipelinedTiles::Role;
  tiles.Specialize(std::array{Role{Role::Kind::kConsumer, write}});
}

Expr DqRelay::TakeItem(const KernelContext& context, tile::Relay& relay) {
  const Arguments& arguments = context.arguments;
  const auto items = ItemsOf<Expr>(arguments, arguments.signature(), context.blueprint, true);
  const Arguments::Relay given = arguments.ReadRelay();
  const Expr ticket = relay.TakeTicket(given.counters);
  const Expr first_head = ticket / items.slots / given.section * given.section;
  const Expr heads = Min(given.section, items.heads * items.entries - first_head);
  const Expr rank = ticket - first_head * items.slots;
  // The heads count on through the batch.
  return items.IndexOf(0, first_head + rank % heads, rank / heads);
}

void DqRelay::ForEachStep(const Visit& visit) const {
  const int size = pass_.context().blueprint.block_k;
  const Range blocks = BlocksOver(pass_.StepsFor(0).keys(), size);
  const tile::Variable first(
      Select(blocks.begin < blocks.end, (blocks.end - 1) / size * size, -size));
  const tile::Variable member(0);
  tile::While([&] { return first.Get() >= Max(blocks.begin, 0); },
              [&] {
                visit(pass_.StepsFor(member.Get()), first.Get());
                const Expr is_last = member.Get() + 1 == pass_.members();
                member.Set(Select(is_last, 0, member.Get() + 1));
                first.Set(Select(is_last, first.Get() - size, first.Get()));
              });
}

Tile DqRelay::WithoutAbsentKeys(const Tile& gradient) const {
  const WorkItem& item = pass_.item();
  return gradient.When(item.rows.size() < pass_.context().blueprint.block_q, [&](const Tile& all) {
    return Tile::Map({all, item.RowsIn(all.layout())}, [&](std::span<const Expr> x) {
      return Select(x[1] < item.rows.end, x[0], 0.0F);
    });
  });
}

void DqRelay::Usher(const Expr& sound) const {
  Mark(phases::kDQ);
  const Arguments& arguments = pass_.context().arguments;
  const Blueprint& blueprint = pass_.context().blueprint;
  const WorkItem& item = pass_.item();
  const Expr own = CounterOf(arguments, pass_.index());
  If(item.exists(), [&] {
    const Range before{Max(item.rows.begin - blueprint.block_q, 0), item.rows.begin};
    const Range taken =
        BlocksOver(pass_.StepsFor(0).regions().KeysSeenByAny(before), blueprint.block_k);
    ForEachStep([&](const HeadSteps& steps, const Expr& first) {
      const Expr blocks_after = (item.key_count() - 1 - first) / blueprint.block_k;
      const Expr count =
          blocks_after * pass_.members() + arguments.group.Remainder(steps.item().HeadOf(0)) + 1;
      If((before.begin < before.end) & (first >= taken.begin) & (first < taken.end) &
             (taken.begin < taken.end),
         [&] { relay_.AwaitCount(CounterOf(arguments, pass_.index() - 1), count); });
      const Matrix totals =
          Totals(arguments, steps.item()).WithRows({0, Select(sound, steps.keys().end, 0)});
      relay_.Admit(BlockOf(totals, first, blueprint.block_k));
      relay_.PublishCount(own, count);
    });
  });
  // With bad offsets, the next item may wait for steps that this one never took.
  relay_.PublishCount(own, INT32_MAX);
}

}  // namespace jitattn::kernels
