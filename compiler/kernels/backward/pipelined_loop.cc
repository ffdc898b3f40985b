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
using Role = tile::SpecializedTiles::Role;

// What the loops with a producer have in common.
class PipedLoop {
 public:
  PipedLoop(const Pass& pass, tile::SpecializedTiles& tiles)
      : pass_(pass),
        scorer_(tiles.PipeFor(Name(Operand::kQ))),
        valuer_(tiles.PipeFor(Name(Operand::kDOut))),
        scored_(tiles.PipeFor(Name(Operand::kK))),
        valued_(tiles.PipeFor(Name(Operand::kV))) {}
  virtual ~PipedLoop() = default;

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

 protected:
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

  const Pass& pass_;
  tile::Pipe& scorer_;
  tile::Pipe& valuer_;
  tile::Pipe& scored_;
  tile::Pipe& valued_;
  std::optional<PipelinedDq> relay_;

 private:
  // A consumer's work on one block.
  virtual void Add(const HeadSteps& steps, const Held& held, const Sums& sums,
                   const Expr& first) const = 0;
};

class PipelinedLoop final : public PipedLoop {
 public:
  PipelinedLoop(const Pass& pass, tile::PipelinedTiles& tiles)
      : PipedLoop(pass, tiles), tiles_(tiles) {
    if (pass.wanted().transposed && pass.context().blueprint.relay != 0)
      relay_.emplace(pass, tiles.relay());
  }

 private:
  // The exponentials run beside dO . v, and the relay's additions beside the product for dK.
  void Add(const HeadSteps& steps, const Held& held, const Sums& sums,
           const Expr& first) const override {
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

  tile::PipelinedTiles& tiles_;
};

class DelegatedLoop final : public PipedLoop {
 public:
  DelegatedLoop(const Pass& pass, tile::DelegatedTiles& tiles)
      : PipedLoop(pass, tiles), tiles_(tiles) {}

  // It adds each block to the sums as it starts the next.
  void Multiply(const Sums& sums) const {
    pass_.MarkHolding();
    Held held{.scorer = scorer_.Acquire(pass_.Scorer())};
    if (sums.of_scores) held.valuer = valuer_.Acquire(pass_.Valuer());
    const Behind behind;
    ForEachBlock(/*consumes=*/false, [&](const HeadSteps& steps, const Expr& first) {
      pass_.MarkStreaming();
      const Matrix scored = scored_.Acquire(Block(pass_.Scored(steps), first));
      const Matrix valued =
          streams_both() ? valued_.Acquire(Block(pass_.Valued(steps), first)) : Matrix();
      const auto start = [&] {
        Mark(phases::kQK);
        scores_.Multiply(held.scorer, scored);
        Mark(phases::kDP);
        if (sums.of_scores) of_weights_.Multiply(held.valuer, valued);
      };
      if (tiles_.runs_ahead()) tiles_.ForEachStrip(start);
      Finish(behind, sums, tiles_.runs_ahead() ? nullptr : std::function(start));
      behind.any.Set(tile::Bool(true));
      behind.scored.Set(scored.data);
      behind.valued.Set(valued.data);
    });
    Finish(behind, sums, nullptr);
    scorer_.Release();
    if (sums.of_scores) valuer_.Release();
  }

 private:
  // The block that the consumers work on.
  struct Behind {
    tile::Variable any{tile::Bool(false)};
    tile::Variable scored{0};
    tile::Variable valued{0};
  };

  bool streams_both() const { return pass_.wanted().of_scores || pass_.wanted().of_values; }

  // Runs `then` for each strip as soon as that has room.
  void Finish(const Behind& behind, const Sums& sums, const std::function<void()>& then) const {
    tiles_.ForEachStrip([&] {
      If(behind.any.Get(), [&] {
        Mark(phases::kDV);
        if (sums.of_values) {
          scores_.MultiplyInto(*sums.of_values,
                               {.data = behind.valued.Get(), .name = Name(Operand::kV)});
        }
        Mark(pass_.wanted().transposed ? phases::kDK : phases::kDQ);
        if (sums.of_scores) {
          of_weights_.MultiplyInto(*sums.of_scores,
                                   {.data = behind.scored.Get(), .name = Name(Operand::kK)});
        }
      });
      if (then) then();
    });
    If(behind.any.Get(), [&] {
      scored_.Release();
      if (streams_both()) valued_.Release();
    });
  }

  void Add(const HeadSteps& steps, const Held& /*held*/, const Sums& sums,
           const Expr& first) const override {
    pass_.MarkStreaming();
    Matrix scored = Block(pass_.Scored(steps), first);
    // Its numbers stay until the last left side has been given.
    if (pass_.wanted().transposed) scored = scored_.Acquire(scored);
    const KeyBlock block{first, scored.rows};
    Mark(phases::kQK);
    const Tile products = scores_.Take();
    if (!sums.of_values) scores_.Give(std::nullopt);
    if (sums.recounted)
      return sums.recounted->Set(steps.Recount(sums.recounted->Get(), products, block));

    const RowStatistics statistics = Statistics(steps, scored, block);
    const HeadSteps::Weighed weighed = steps.Weigh(products, block, statistics);
    if (sums.of_values) scores_.Give(steps.ForValues(weighed, block));
    if (!sums.of_scores) return;
    Mark(phases::kDP);
    const Tile of_weights = of_weights_.Take();
    of_weights_.Give(steps.ForScores(weighed, of_weights, block, statistics));
  }

  tile::DelegatedTiles& tiles_;
  tile::Exchange& scores_ = tiles_.exchange(0);
  tile::Exchange& of_weights_ = tiles_.exchange(1);
};

using ForEachPass = std::function<void(const std::function<void(const Pass&)>&)>;

// The body of a role that does this for each item that exists.
std::function<void()> ForEachThatExists(const ForEachPass& each_item,
                                        const std::function<void(const Pass&)>& body) {
  return [&each_item, body] {
    each_item([&](const Pass& pass) { If(pass.item().exists(), [&] { body(pass); }); });
  };
}

void FillUnusedKeys(const KernelContext& context, const Wanted& wanted,
                    const ForEachPass& each_item) {
  if (!wanted.transposed || !context.arguments.signature().has_uneven_keys()) return;
  each_item([](const Pass& pass) {
    const WorkItem& item = pass.item();
    If(Max(item.rows.end, item.room.begin) < item.room.end,
       [&] { pass.FillUnusedKeys(item.sequence.FirstSum({0, 0})); });
  });
}

// The producer and the consumers.
template <typename Loop>
std::vector<Role> RolesOfAPass(const ForEachPass& each_item, auto& tiles) {
  const auto produce = [&](const Pass& pass) { Loop(pass, tiles).Produce(); };
  const auto consume = [&](const Pass& pass) {
    const Expr first_sum = pass.item().sequence.FirstSum({0, 0});
    Loop(pass, tiles).Consume(pass.NewSums(), first_sum);
  };
  return {{Role::Kind::kVotingProducer, ForEachThatExists(each_item, produce)},
          {Role::Kind::kConsumer, ForEachThatExists(each_item, consume)}};
}

// The body of a role that helps the consumers to recount.
std::function<void()> IfRecounting(const KernelContext& context,
                                   const std::function<void(const Pass&)>& body) {
  return [&context, body] {
    const Pass pass(context, {}, context.target.BlockIndex());
    If(pass.item().exists(),
       [&] { If(NeedsRecount(context.arguments, pass.item()), [&] { body(pass); }); });
  };
}

template <typename Loop>
std::vector<Role> RolesOfStatistics(const KernelContext& context, auto& tiles) {
  const auto produce = [&](const Pass& pass) { Loop(pass, tiles).Produce(); };
  const auto consume = [&] {
    WriteStatistics(context, [&](const RowVariables& rows) {
      const Pass pass(context, {}, context.target.BlockIndex());
      Loop(pass, tiles).Consume({.recounted = rows}, 0.0F);
    });
  };
  return {{Role::Kind::kVotingProducer, IfRecounting(context, produce)},
          {Role::Kind::kConsumer, consume}};
}

}  // namespace

void RunPass(const KernelContext& context, const Wanted& wanted, tile::PipelinedTiles& tiles) {
  const bool relays = context.blueprint.relay != 0;
  const Expr ticket = relays ? TakeRelayedItem(context, tiles.relay()) : 0;
  const ForEachPass each_item = [&](const std::function<void(const Pass&)>& body) {
    relays ? body({context, wanted, ticket}) : ForEachItem(context, wanted, body);
  };
  FillUnusedKeys(context, wanted, each_item);
  std::vector<Role> roles = RolesOfAPass<PipelinedLoop>(each_item, tiles);
  if (relays) {
    const Expr sound = Pass(context, wanted, ticket).item().sequence.FirstSum({0, 0}) == 0.0F;
    roles.push_back({Role::Kind::kUsher, [&, sound] {
                       PipelinedDq(Pass(context, wanted, ticket), tiles.relay()).Usher(sound);
                     }});
  }
  tiles.Specialize(roles);
}

void RunPass(const KernelContext& context, const Wanted& wanted, tile::DelegatedTiles& tiles) {
  const ForEachPass each_item = [&](const std::function<void(const Pass&)>& body) {
    ForEachItem(context, wanted, body);
  };
  FillUnusedKeys(context, wanted, each_item);
  const auto multiply = [&](const Pass& pass) {
    DelegatedLoop(pass, tiles).Multiply(pass.NewSums());
  };
  std::vector<Role> roles = RolesOfAPass<DelegatedLoop>(each_item, tiles);
  roles.push_back({Role::Kind::kMultiplier, ForEachThatExists(each_item, multiply)});
  tiles.Specialize(roles);
}

void RunStatistics(const KernelContext& context, tile::PipelinedTiles& tiles) {
  tiles.Specialize(RolesOfStatistics<PipelinedLoop>(context, tiles));
}

void RunStatistics(const KernelContext& context, tile::DelegatedTiles& tiles) {
  const auto multiply = [&](const Pass& pass) { DelegatedLoop(pass, tiles).Multiply({}); };
  std::vector<Role> roles = RolesOfStatistics<DelegatedLoop>(context, tiles);
  roles.push_back({Role::Kind::kMultiplier, IfRecounting(context, multiply)});
  tiles.Specialize(roles);
}

}  // namespace jitattn::kernels
