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

// Zero in all but these rows of the block.
Tile OnlyIn(const Range& rows, const Tile& gradient, const Blueprint& blueprint) {
  return gradient.When(rows.size() < blueprint.block_q, [rows](const Tile& all) {
    return Tile::Map(
        {all, Tile::Coordinates(all.layout(), Axis::kRow)}, [rows](std::span<const Expr> x) {
          const Expr has_begun = rows.begin.known() == 0 ? tile::Bool(true) : x[1] >= rows.begin;
          return Select(has_begun & (x[1] < rows.end), x[0], 0.0F);
        });
  });
}

// A band only moves forward with the keys.
Range KeysSeen(const Pass& pass) {
  const WorkItem& item = pass.item();
  if (!pass.context().banded) return {0, item.rows.size()};
  const HeadSteps steps = pass.StepsFor(0);
  const auto count_while = [&](const std::function<Expr(const Range&)>& holds) {
    return tile::LastWhere(Max(item.rows.size(), 0), [&](const Expr& count) {
      const Expr end = item.rows.begin + count;
      return holds(steps.regions().KeysSeenByAny({end - 1, end}));
    });
  };
  return {count_while([](const Range& queries) { return queries.end <= 0; }),
          count_while([&](const Range& queries) { return queries.begin < item.key_count(); })};
}

}  // namespace

void ClearRelay(const KernelContext& context) {
  Mark(phases::kClearDQ);
  constexpr int kLanes = 4;
  tile::Primitives& target = context.target;
  const Arguments::Relay relay = context.arguments.ReadRelay();
  tile::For({target.BlockIndex(), relay.chunks}, relay.clearers, [&](const Expr& chunk) {
    target.Spread(kRelayChunkWords / kLanes, /*adjacent=*/false, [&](const Expr& index, int) {
      const Expr word = Cast(chunk, tile::Scalar::kI64) * kRelayChunkWords + index * kLanes;
      Store(Splat(Expr(0), kLanes), Advance(relay.counters, word * tile::kI32.bytes()),
            kLanes * tile::kI32.bytes());
    });
  });
}

void WriteRelayedDQ(const KernelContext& context, tile::SequentialTiles& tiles) {
  Mark(phases::kEpilogue);
  const Arguments& arguments = context.arguments;
  const WorkItem item(arguments, context.target.BlockIndex(), context.blueprint);
  If(item.exists(), [&] {
    const Matrix totals = Totals(arguments, item).At(item.rows.begin, 0);
    const Matrix to = item.QueryRows(Operand::kDQ);
    const Expr first_sum = item.sequence.FirstSum({0, 0});
    // Where lanes are threads, row by row would leave most of them waiting.
    if (context.target.lanes_per_value() == 1) {
      const tile::Layout layout = tiles.ProductLayout(Axis::kDepth, to.MostColumns());
      return tiles.Store(tiles.Load(totals.WithRows(to.rows), layout) + first_sum, to);
    }
    For(to.rows, 1, [&](const Expr& row) {
      context.target.Spread(arguments.signature().head_dim, to.contiguous_rows(),
                            [&](const Expr& column, int lanes) {
                              to.Write(row, column, totals.Read(row, column, lanes) + first_sum);
                            });
    });
  });
}

void WriteRelayedDQ(const KernelContext& context, tile::PipelinedTiles& tiles) {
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

Expr TakeRelayedItem(const KernelContext& context, tile::Relay& relay) {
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

SequentialDq::SequentialDq(const Pass& pass, tile::SequentialRelay& relay)
    : pass_(pass),
      relay_(relay),
      seen_(KeysSeen(pass)),
      sound_(pass.item().sequence.FirstSum({0, 0}) == 0.0F) {}

void SequentialDq::Hold() const {
  pass_.MarkHolding();
  relay_.Hold(pass_.Scorer().WithRows(seen_));
}

void SequentialDq::Give(const std::optional<Tile>& gradient) const {
  Mark(phases::kDQ);
  relay_.Give(gradient ? std::optional(OnlyIn(seen_, *gradient, pass_.context().blueprint))
                       : std::nullopt);
}

void SequentialDq::AwaitCount(const Expr& count) const {
  If(pass_.item().rows.begin > 0,
     [&] { relay_.AwaitCount(CounterOf(pass_.context().arguments, pass_.index() - 1), count); });
}

void SequentialDq::Add(const HeadSteps& steps, const Expr& first_query) const {
  Mark(phases::kDQ);
  const Arguments& arguments = pass_.context().arguments;
  const int size = pass_.context().blueprint.block_k;
  const Expr blocks = (pass_.item().key_count() + (size - 1)) / size;
  const Expr count =
      arguments.group.Remainder(steps.item().HeadOf(0)) * blocks + first_query / size + 1;
  const Matrix totals = Totals(arguments, steps.item())
                            .WithRows({steps.keys().begin, Select(sound_, steps.keys().end, 0)});
  relay_.AddTo(BlockOf(totals, first_query, size), [&] { AwaitCount(count); });
  relay_.PublishCount(CounterOf(arguments, pass_.index()), count);
}

void SequentialDq::Finish() const {
  Mark(phases::kDQ);
  If(pass_.item().exists(), [&] { AwaitCount(INT32_MAX); });
  relay_.PublishCount(CounterOf(pass_.context().arguments, pass_.index()), INT32_MAX);
}

void PipelinedDq::ForEachStep(const Visit& visit) const {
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

Expr PipelinedDq::HasWork(const HeadSteps& steps, const Expr& first) const {
  return steps.regions().MaySee(
      {first, Min(first + pass_.context().blueprint.block_k, steps.keys().end)});
}

Tile PipelinedDq::WithoutAbsentKeys(const Tile& gradient) const {
  return OnlyIn({0, pass_.item().rows.size()}, gradient, pass_.context().blueprint);
}

void PipelinedDq::Usher(const Expr& sound) const {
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
      If(HasWork(steps, first), [&] { relay_.Admit(BlockOf(totals, first, blueprint.block_k)); });
      relay_.PublishCount(own, count);
    });
  });
  // With bad offsets, the next item may wait for steps that this one never took.
  relay_.PublishCount(own, INT32_MAX);
}

}  // namespace jitattn::kernels
