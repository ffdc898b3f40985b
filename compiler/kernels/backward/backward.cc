// Each gradient has a pass that holds its rows and walks the other side, so no two blocks add to
// one sum, and the result is deterministic. With P the weights and dS = P (dO V^T - delta):
//
//   holds    walks    finds
//   Q, dO    K, V     dQ = dS K
//   K, V     Q, dO    dK = dS^T Q, and dV = P^T dO
//
// The second is the first transposed, and the same code. So is the walk that recounts a row's
// weights, for compiler/kernels/backward/statistics.h.
#include "compiler/kernels/backward/backward.h"

#include "compiler/kernels/attention/dropout.h"
#include "compiler/kernels/attention/needs.h"
#include "compiler/kernels/attention/regions.h"
#include "compiler/kernels/backward/d_bias.h"
#include "compiler/kernels/backward/statistics.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Range;
using tile::Stream;
using tile::Tile;
using tile::TileVariable;
using Values = std::span<const Expr>;

struct Wanted {
  bool transposed;
  bool of_scores;  // dQ or dK.
  bool of_values;
};

// What a pass keeps for as long as it holds its rows.
struct Held {
  std::optional<Tile> scorer;  // Q or K.
  std::optional<Tile> valuer;  // dO or V.
  std::optional<tile::Accumulator> of_scores;
  std::optional<tile::Accumulator> of_values;
  std::optional<RowVariables> recounted;  // In place of both.
};

// The steps for one query head.
class HeadSteps {
 public:
  HeadSteps(const KernelContext& context, const attn::MaskBounds& mask, const WorkItem& item,
            const Held& held)
      : arguments_(context.arguments),
        item_(item),
        held_(held),
        layout_(tiles_.ProductLayout(Axis::kStream, context.blueprint.block_k)),
        regions_(item_.transposed() ? Transposed(context.module.score()) : context.module.score(),
                 mask, arguments_, item_, layout_) {
    if (arguments_.Has(Operand::kDBias) && held.of_scores)
      d_bias_.emplace(arguments_, context.blueprint, item_, layout_);
    if (item_.transposed() || held.recounted) return;
    for (int i = 0; i < kStatistics; ++i) kept_.emplace_back(layout_.Without(Axis::kStream));
  }

  const WorkItem& item() const { return item_; }
  const Regions& regions() const { return regions_; }
  const std::optional<DBiasSteps>& d_bias() const { return d_bias_; }

  void Start() const {
    Mark(phases::kSetUp);
    regions_.Start();
    if (d_bias_) d_bias_->Start();
    for (size_t i = 0; i < kept_.size(); ++i) {
      const Matrix all = item_.sequence.Statistics(static_cast<Statistic>(i), head_);
      kept_[i].Set(Gather(all.At(item_.rows.begin, 0).WithRows({0, item_.rows.size()}),
                          layout_.Without(Axis::kStream)));
    }
  }

  // `scored` and `valued` are a block of what the pass walks.
  void Add(const Matrix& scored, const Matrix& valued, const KeyBlock& block) const {
    Mark(phases::kQK);
    const Tile scores = tiles_.Multiply(*held_.scorer, scored).Await() * score_scale_;
    Mark(phases::kScore);
    const std::optional<Tile> slope =
        held_.of_scores ? regions_.Slope(scores, block) : std::nullopt;
    const Tile logits = regions_.Mask(regions_.Modify(scores, block), block);
    const bool fast = arguments_.signature().fast;
    if (held_.recounted) {
      return held_.recounted->Set(Update(held_.recounted->Get(), logits, {fast}).rows);
    }
    Mark(phases::kSoftmax);
    const Tile shift = OfQueries(Statistic::kShift, block);
    const Tile weights = Reweigh(logits, shift, OfQueries(Statistic::kLog2Sum, block), fast);
    weights.Keep();
    if (held_.of_values) {
      const Tile kept = AfterDropout(weights, block);
      Mark(phases::kDV);
      Accumulate(*held_.of_values, arguments_.Has(Operand::kOutScale) ? kept * output_scale_ : kept,
                 valued);
    }
    if (!held_.of_scores) return;
    Mark(phases::kDP);
    const Tile of_weights = AfterDropout(tiles_.Multiply(*held_.valuer, valued).Await(), block);
    Mark(phases::kDS);
    Tile gradient =
        Tile::Map({of_weights, weights, OfQueries(Statistic::kDelta, block)},
                  [gain = output_scale_](Values x) { return Fma(x[0], gain, 0.0F - x[2]) * x[1]; });
    if (d_bias_) d_bias_->Add(gradient, block);
    if (slope) {
      // A hidden score's slope may be anything.
      gradient = Tile::Map({gradient, weights, *slope},
                           [](Values x) { return Select(x[1] == 0.0F, 0.0F, x[0] * x[2]); });
    }
    Mark(item_.transposed() ? phases::kDK : phases::kDQ);
    Accumulate(*held_.of_scores, (gradient * score_scale_).Replacing(weights), scored);
  }

 private:
  Tile OfQueries(Statistic which, const KeyBlock& block) const {
    if (!item_.transposed()) return kept_[static_cast<int>(which)].Get();
    Matrix row = item_.sequence.Statistics(which, head_)
                     .At(block.first, 0)
                     .WithRows(block.keys)
                     .Transposed();
    row.row_axis = Axis::kRow;
    row.column_axis = Axis::kStream;
    return Gather(row, layout_.Only(Axis::kStream));
  }

  Tile AfterDropout(const Tile& tile, const KeyBlock& block) const {
    return arguments_.signature().dropout ? Dropped(tile, arguments_, item_, block.first) : tile;
  }

  void Accumulate(const tile::Accumulator& sums, const Tile& left, const Matrix& right) const {
    tiles_.MultiplyInto(sums, left, right).Await();
  }

  const Arguments& arguments_;
  tile::TileKind& tiles_ = tile::Primitives::Current().tiles();
  const WorkItem item_;
  const Held& held_;
  const Expr head_ = item_.HeadOf(0);
  const Expr score_scale_ = item_.ScoreScale(head_);
  const Expr output_scale_ = item_.OutputScale(head_);
  const tile::Layout layout_;
  const Regions regions_;
  std::vector<TileVariable> kept_;
  std::optional<DBiasSteps> d_bias_;
};

class Pass {
 public:
  Pass(const KernelContext& context, const Wanted& wanted, const Expr& index, Held& held)
      : context_{context.module,
                 context.blueprint,
                 context.target,
                 {context.arguments.signature(), context.target, /*afresh=*/true},
                 context.mask},
        wanted_(wanted),
        mask_(wanted.transposed ? Transposed(context.mask) : context.mask),
        index_(index),
        item_(context_.arguments, index, context.blueprint, wanted.transposed),
        held_(held) {}

  void Run() {
    If(item_.room.begin < item_.room.end, [&] {
      const Expr first_sum = item_.sequence.FirstSum({0, 0});
      if (wanted_.transposed && wanted_.of_scores) FillUnusedKeys(Operand::kDK, first_sum);
      if (wanted_.of_values) FillUnusedKeys(Operand::kDV, first_sum);
      If(item_.exists(), [&] {
        Start(first_sum);
        tile::For({0, wanted_.transposed ? context_.arguments.group.value : 1}, 1,
                  [&](const Expr& member) { Afresh().Walk(member); });
        ForEachWarp([&] { Afresh().Write(); });
      });
    });
  }

  void Recount() {
    Start(0.0F);
    Walk(0);
  }

 private:
  // Each stage reads the arguments anew, so that the other stages' hold no registers.
  Pass Afresh() const { return {context_, wanted_, index_, held_}; }

  Operand Side(Operand of_queries, Operand of_keys) const {
    return wanted_.transposed ? of_keys : of_queries;
  }
  void ForEachWarp(const std::function<void()>& body) const {
    context_.target.ForEachWarp(item_.BusyWarps(), body);
  }

  void Start(const Expr& first_sum) {
    const AttentionSignature& signature = context_.arguments.signature();
    if (wanted_.of_scores)
      held_.of_scores.emplace(tiles_.NewAccumulator(Axis::kDepth, signature.head_dim));
    if (wanted_.of_values)
      held_.of_values.emplace(tiles_.NewAccumulator(Axis::kColumn, signature.value_dim));
    ForEachWarp([&] {
      Mark(wanted_.transposed ? phases::kLoadKV : phases::kLoadQDOut);
      held_.scorer = tiles_.LoadOperand(item_.QueryRows(Side(Operand::kQ, Operand::kK)));
      if (wanted_.of_values) held_.of_values->Fill(first_sum);
      if (!wanted_.of_scores) return;
      tiles_.Settle();
      held_.valuer = tiles_.LoadOperand(item_.QueryRows(Side(Operand::kDOut, Operand::kV)));
      held_.of_scores->Fill(first_sum);
    });
  }

  void Walk(const Expr& member) const {
    Mark(phases::kSetUp);
    const HeadSteps steps(context_, mask_, item_.ForMember(member), held_);
    const Blueprint& blueprint = context_.blueprint;
    const Regions& regions = steps.regions();
    const Range seen = regions.KeysSeenByAny(item_.rows);
    const BlockWalk walk = regions.Walk(BlocksOver(seen, blueprint.block_k), blueprint.block_k,
                                        std::max(blueprint.stages, 1));
    Stream stream = walk.StreamOf({steps.item().KeyRows(Side(Operand::kK, Operand::kQ), seen),
                                   steps.item().KeyRows(Side(Operand::kV, Operand::kDOut), seen)},
                                  /*nested=*/false);
    stream.summed = {kOverColumns | (wanted_.of_scores ? kOverRows : 0),
                     (wanted_.of_scores ? kOverColumns : 0) | (wanted_.of_values ? kOverRows : 0)};
    tiles_.Settle();
    Mark(wanted_.transposed ? phases::kLoadQDOut : phases::kLoadKV);
    const std::unique_ptr<tile::Channel> channel = tiles_.Open(stream);
    ForEachWarp([&] { steps.Start(); });
    walk.ForEach([&](const Expr& first) {
      Mark(wanted_.transposed ? phases::kLoadQDOut : phases::kLoadKV);
      const std::vector<Matrix> walked = channel->Acquire(first);
      ForEachWarp([&] {
        Mark(phases::kMask);
        const KeyBlock whole{first, walked[0].rows};
        const KeyBlock block = context_.banded ? regions.VisiblePart(whole) : whole;
        If(context_.banded ? block.keys.begin < block.keys.end : tile::Bool(true), [&] {
          steps.Add(walked[0].WithRows(block.keys), walked[1].WithRows(block.keys), block);
        });
      });
    });
    if (steps.d_bias()) ForEachWarp([&] { steps.d_bias()->Finish(); });
  }

  void Write() const {
    Mark(phases::kEpilogue);
    if (wanted_.of_scores)
      tiles_.Store(held_.of_scores->Read(), item_.QueryRows(Side(Operand::kDQ, Operand::kDK)));
    if (!wanted_.of_values) return;
    const Tile sums = held_.of_values->Read();
    // Only out_scale differs within a group, and the steps have then applied it all.
    const Expr gain = context_.arguments.Has(Operand::kOutScale) ? 1.0F : item_.OutputScale(0);
    tiles_.Store((sums * gain).Replacing(sums), item_.QueryRows(Operand::kDV));
  }

  void FillUnusedKeys(Operand operand, const Expr& value) const {
    if (!context_.arguments.signature().has_uneven_keys()) return;
    const Matrix gradient = item_.QueryRows(operand);
    For(Range{Max(item_.rows.end, item_.room.begin), item_.room.end}.RelativeTo(item_.rows.begin),
        1, [&](const Expr& row) {
          context_.target.Spread(*gradient.columns.end.known(), gradient.contiguous_rows(),
                                 [&](const Expr& column, int lanes) {
                                   gradient.Write(row, column, Splat(value, lanes));
                                 });
        });
  }

  const KernelContext context_;
  tile::SequentialTiles& tiles_ = *std::get<tile::SequentialTiles*>(context_.target.tiles().loop());
  const Wanted wanted_;
  const attn::MaskBounds mask_;
  const Expr index_;
  const WorkItem item_;
  Held& held_;
};

}  // namespace

Needs BackwardNeeds(const AttentionSignature& signature, const Blueprint& blueprint) {
  const bool fused = blueprint.fused != 0;
  const int d = signature.head_dim;
  const int dv = signature.value_dim;
  Needs needs = CommonNeeds(signature);
  needs.operation = "the backward pass";
  // The transposed passes swap these two lists, whose widths and dtypes are the same.
  needs.held = {NeedOf(signature, Operand::kQ), NeedOf(signature, Operand::kDOut)};
  needs.streams = {NeedOf(signature, Operand::kK, kOverColumns | kOverRows),
                   NeedOf(signature, Operand::kV, kOverColumns | (fused ? kOverRows : 0))};
  needs.results = {NeedOf(signature, Operand::kDQ), NeedOf(signature, Operand::kDK),
                   NeedOf(signature, Operand::kDV)};
  needs.sums = fused ? std::vector{d, dv} : std::vector{std::max(d, dv)};
  needs.intermediates = 3;  // The weights, their gradient, and that of the scores.
  needs.tiny_factors = true;
  needs.knobs = {&Blueprint::fused, &Blueprint::slices};
  return needs;
}

void EmitBackward(const KernelContext& context) {
  const bool fused = context.blueprint.fused != 0;
  const auto in = [&](Phase phase, const Wanted& wanted, const std::function<void()>& otherwise) {
    Mark(phases::kSetUp);
    Held held;
    const auto run = [&] {
      if (!wanted.of_scores || !context.arguments.Has(Operand::kDBias))
        return Pass(context, wanted, context.target.BlockIndex(), held).Run();
      ForEachItemOfDBias(context, wanted.transposed, [&](const Expr& index) {
        Pass(context, wanted, index, held).Run();
        std::get<tile::SequentialTiles*>(context.target.tiles().loop())->Settle();
      });
    };
    If(context.arguments.InPhase(phase), run, otherwise);
  };
  const auto recount = [&](const RowVariables& rows) {
    Held held{.recounted = rows};
    Pass(context, {}, context.target.BlockIndex(), held).Recount();
  };
  const auto prepare = [&] {
    const Arguments& arguments = context.arguments;
    const auto statistics = [&] { WriteStatistics(context, recount); };
    if (!arguments.Has(Operand::kDBias)) return statistics();
    If(
        arguments.InPhase(Phase::kClear), [&] { ClearDBias(arguments, context.target); },
        [&] {
          If(
              arguments.InPhase(Phase::kSum), [&] { SumDBias(arguments, context.target); },
              statistics);
        });
  };
  in(Phase::kMain, {.transposed = false, .of_scores = true}, [&] {
    in(Phase::kKeys, {.transposed = true, .of_scores = true, .of_values = fused}, [&] {
      fused ? prepare() : in(Phase::kValues, {.transposed = true, .of_values = true}, prepare);
    });
  });
}

}  // namespace jitattn::kernels
