#include "compiler/kernels/backward/dq_relay.h"
#include "compiler/kernels/backward/loops.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::PendingSum;
using tile::PendingTile;
using tile::Tile;
using Role = tile::PipelinedTiles::Role;

class PipelinedLoop {
 public:
  PipelinedLoop(const Pass& pass, tile::PipelinedTiles& tiles) : pass_(pass), tiles_(tiles) {
    if (pass.wanted().transposed && pass.context().blueprint.relay != 0)
      relay_.emplace(pass, tiles.relay());
  }

  void Produce() const {
    const Wanted& wanted = pass_.wanted();
    pass_.MarkHolding();
    scorer_.Send(pass_.Scorer());
    if (wanted.of_scores) valuer_.Send(pass_.Valuer());
    ForEachBlock(/*consumes=*/false, [&](const HeadSteps& steps, const Expr& first) {
      pass_.MarkStreaming();
      const Matrix scored = Block(pass_.Scored(steps), first);
      wanted.transposed ? scored_.SendWith(scored, steps.StatisticsOf({first, scored.rows}))
                        : scored_.Send(scored);
      if (wanted.of_scores || wanted.of_values) valued_.Send(Block(pass_.Valued(steps), first));
    });
  }

  void Consume(const Sums& sums, const Expr& first_sum) const {
    pass_.MarkHolding();
    Held held{.scorer = scorer_.Acquire(pass_.Scorer())};
    if (sums.of_values) sums.of_values->Fill(first_sum);
    if (sums.of_scores) {
      held.valuer = valuer_.Acquire(pass_.Valuer());
      sums.of_scores->Fill(first_sum);
    }
    ForEachBlock(/*consumes=*/true,
                 [&](const HeadSteps& steps, const Expr& first) { Add(steps, held, sums, first); });
    pass_.Write(sums);
    scorer_.Release();
    if (sums.of_scores) valuer_.Release();
  }

 private:
  struct Held {
    Matrix scorer;
    Matrix valuer;
  };

  Matrix Block(const Matrix& rows, const Expr& first) const {
    return BlockOf(rows, first, pass_.context().blueprint.block_k);
  }

  void ForEachBlock(bool consumes, const PipelinedDq::Visit& visit) const {
    if (relay_) {
      return relay_->ForEachStep([&](const HeadSteps& steps, const Expr& first) {
        If(relay_->HasWork(steps, first), [&] {
          if (consumes) steps.Start();
          visit(steps, first);
        });
      });
    }
    tile::For({0, pass_.members()}, 1, [&](const Expr& member) {
      Mark(phases::kSetUp);
      const HeadSteps steps = pass_.StepsFor(member);
      const int size = pass_.context().blueprint.block_k;
      const BlockWalk walk = steps.regions().Walk(BlocksOver(steps.keys(), size), size, 1);
      if (consumes) steps.Start();
      walk.ForEach([&](const Expr& first) { visit(steps, first); });
      if (consumes) steps.Finish();
    });
  }

  RowStatistics Statistics(const HeadSteps& steps, const Matrix& scored,
                           const KeyBlock& block) const {
    if (!pass_.wanted().transposed) return steps.Statistics(block);
    return {[&](Statistic which) {
              return scored_.Numbers(scored, static_cast<int>(which), steps.layout());
            },
            [&] { return scored_.AnyNumber(scored, static_cast<int>(Statistic::kShift)); }};
  }

  // The exponentials run beside dO . v, and the relay's additions beside the product for dK.
  void Add(const HeadSteps& steps, const Held& held, const Sums& sums, const Expr& first) const {
    pass_.MarkStreaming();
    const Matrix scored = scored_.Acquire(Block(pass_.Scored(steps), first));
    const KeyBlock block{first, scored.rows};
    Mark(phases::kQK);
    PendingTile scores = tiles_.Multiply(held.scorer, scored);
    if (sums.recounted) {
      const Tile products = std::move(scores).Await();
      scored_.Release();
      return sums.recounted->Set(steps.Recount(sums.recounted->Get(), products, block));
    }
    pass_.MarkStreaming();
    const Matrix valued = valued_.Acquire(Block(pass_.Valued(steps), first));
    Mark(phases::kDP);
    std::optional<PendingTile> of_weights;
    if (sums.of_scores) of_weights = tiles_.Multiply(held.valuer, valued);

    Mark(phases::kQK);
    const RowStatistics statistics = Statistics(steps, scored, block);
    const HeadSteps::Weighed weighed = steps.Weigh(std::move(scores).Await(), block, statistics);
    // Beside two more tiles, the weights fit only once they are rounded.
    std::optional<Tile> for_values;
    if (sums.of_values && weighed.sloped_weights)
      for_values = tiles_.AsOperand(steps.ForValues(weighed, block));
    std::optional<Tile> for_scores;
    if (of_weights) {
      Mark(phases::kDP);
      const Tile gradient =
          steps.ForScores(weighed, std::move(*of_weights).Await(), block, statistics);
      for_scores = tiles_.AsOperand(relay_ ? relay_->WithoutAbsentKeys(gradient) : gradient);
    }

    std::optional<PendingSum> of_values;
    if (sums.of_values) {
      if (!for_values) for_values = steps.ForValues(weighed, block);
      of_values = tiles_.MultiplyInto(*sums.of_values, *for_values, valued);
    }
    Mark(phases::kDQ);
    std::optional<PendingTile> of_queries;
    if (relay_) of_queries = tiles_.relay().Multiply(*for_scores, held.scorer);
    Mark(phases::kDV);
    if (of_values) std::move(*of_values).Await();
    valued_.Release();

    if (for_scores) {
      Mark(pass_.wanted().transposed ? phases::kDK : phases::kDQ);
      PendingSum of_scores = tiles_.MultiplyInto(*sums.of_scores, *for_scores, scored);
      if (of_queries) tiles_.relay().Add(std::move(*of_queries).Await());
      std::move(of_scores).Await();
    }
    scored_.Release();
  }

  const Pass& pass_;
  tile::PipelinedTiles& tiles_;
  tile::Pipe& scorer_ = tiles_.PipeFor(Name(Operand::kQ));
  tile::Pipe& valuer_ = tiles_.PipeFor(Name(Operand::kDOut));
  tile::Pipe& scored_ = tiles_.PipeFor(Name(Operand::kK));
  tile::Pipe& valued_ = tiles_.PipeFor(Name(Operand::kV));
  std::optional<PipelinedDq> relay_;
};

}  // namespace

void RunPass(const KernelContext& context, const Wanted& wanted, tile::PipelinedTiles& tiles) {
  const bool relays = context.blueprint.relay != 0;
  const Expr ticket = relays ? TakeRelayedItem(context, tiles.relay()) : 0;
  const auto each_item = [&](const std::function<void(const Pass&)>& body) {
    relays ? body({context, wanted, ticket}) : ForEachItem(context, wanted, body);
  };
  if (wanted.transposed && context.arguments.signature().has_uneven_keys()) {
    each_item([](const Pass& pass) {
      const WorkItem& item = pass.item();
      If(Max(item.rows.end, item.room.begin) < item.room.end,
         [&] { pass.FillUnusedKeys(item.sequence.FirstSum({0, 0})); });
    });
  }
  const auto produce = [&](const Pass& pass) {
    If(pass.item().exists(), [&] { PipelinedLoop(pass, tiles).Produce(); });
  };
  const auto consume = [&](const Pass& pass) {
    If(pass.item().exists(), [&] {
      const Expr first_sum = pass.item().sequence.FirstSum({0, 0});
      PipelinedLoop(pass, tiles).Consume(pass.NewSums(), first_sum);
    });
  };
  std::vector<Role> roles = {{Role::Kind::kVotingProducer, [&] { each_item(produce); }},
                             {Role::Kind::kConsumer, [&] { each_item(consume); }}};
  if (relays) {
    const Expr sound = Pass(context, wanted, ticket).item().sequence.FirstSum({0, 0}) == 0.0F;
    roles.push_back({Role::Kind::kUsher, [&, sound] {
                       PipelinedDq(Pass(context, wanted, ticket), tiles.relay()).Usher(sound);
                     }});
  }
  tiles.Specialize(roles);
}

void RunStatistics(const KernelContext& context, tile::PipelinedTiles& tiles) {
  const auto produce = [&] {
    const Pass pass(context, {}, context.target.BlockIndex());
    If(pass.item().exists(), [&] {
      If(NeedsRecount(context.arguments, pass.item()),
         [&] { PipelinedLoop(pass, tiles).Produce(); });
    });
  };
  const auto consume = [&] {
    WriteStatistics(context, [&](const RowVariables& rows) {
      const Pass pass(context, {}, context.target.BlockIndex());
      PipelinedLoop(pass, tiles).Consume({.recounted = rows}, 0.0F);
    });
  };
  tiles.Specialize(
      std::array{Role{Role::Kind::kVotingProducer, produce}, Role{Role::Kind::kConsumer, consume}});
}

}  // namespace jitattn::kernels
