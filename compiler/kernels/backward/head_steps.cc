#include "compiler/kernels/backward/head_steps.h"

#include "compiler/kernels/attention/dropout.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Tile;
using Values = std::span<const Expr>;

// Only q_scale and out_scale differ within a group of heads.
bool ScalesSums(const Arguments& arguments) {
  return ScalesLate() && !arguments.Has(Operand::kQScale);
}

// A hidden score's slope may be anything.
Tile Sloped(const Tile& tile, const Tile& weights, const Tile& slope) {
  return Tile::Map({tile, weights, slope},
                   [](Values x) { return Select(x[1] == 0.0F, 0.0F, x[0] * x[2]); });
}

// For a key with all of a row's weight, dO . v and delta cancel, but a gain rounds them apart. Only
// f32 is fine enough for that to show.
Expr WithoutResidue(const Expr& excess, const Expr& delta, const Expr& weight) {
  constexpr float kRounding = 0x1p-14F;
  return Select((weight == 1.0F) & (Abs(excess) < Abs(delta) * kRounding), 0.0F, excess);
}

}  // namespace

HeadSteps::HeadSteps(const KernelContext& context, const attn::MaskBounds& mask,
                     const WorkItem& item, const Wanted& wanted)
    : context_(context),
      item_(item),
      wanted_(wanted),
      layout_(context.target.tiles().ProductLayout(Axis::kStream, context.blueprint.block_k)),
      regions_(item_.transposed() ? Transposed(context.module.score()) : context.module.score(),
               mask, arguments_, item_, layout_) {
  if (!wanted.of_scores) return;
  if (arguments_.Has(Operand::kDBias))
    d_bias_.emplace(arguments_, context.blueprint, item_, layout_);
  if (item_.transposed()) return;
  for (int i = 0; i < kStatistics; ++i) kept_.emplace_back(layout_.Without(Axis::kStream));
}

void HeadSteps::Start() const {
  Mark(phases::kSetUp);
  regions_.Start();
  if (d_bias_) d_bias_->Start();
  for (size_t i = 0; i < kept_.size(); ++i) {
    const Matrix all = item_.sequence.Statistics(static_cast<Statistic>(i), head_);
    kept_[i].Set(Gather(all.At(item_.rows.begin, 0).WithRows({0, item_.rows.size()}),
                        layout_.Without(Axis::kStream)));
  }
}

void HeadSteps::Finish() const {
  if (d_bias_) d_bias_->Finish();
}

Matrix HeadSteps::StatisticsOf(const KeyBlock& block) const {
  Matrix rows = item_.sequence.Statistics({}, head_).At(block.first, 0).WithRows(block.keys);
  rows.columns = {0, kStatistics};
  return rows;
}

RowStatistics HeadSteps::Statistics(const KeyBlock& block) const {
  const auto of = [this, block](Statistic which) {
    if (!item_.transposed()) return kept_[static_cast<int>(which)].Get();
    Matrix row = StatisticsOf(block).At(0, static_cast<int>(which)).Transposed();
    row.rows = {0, 1};
    row.row_axis = Axis::kRow;
    row.column_axis = Axis::kStream;
    return context_.target.tiles().Load(row, layout_.Only(Axis::kStream));
  };
  return {of, [of] {
            return Any(Tile::Map({of(Statistic::kShift)}, [](Values x) { return x[0] != 0.0F; }));
          }};
}

RowState HeadSteps::Recount(const RowState& rows, const Tile& products,
                            const KeyBlock& block) const {
  Mark(phases::kScore);
  const Tile logits = regions_.Mask(regions_.Modify(products * score_scale_, block), block);
  return Update(rows, logits, {arguments_.signature().fast}).rows;
}

HeadSteps::Weighed HeadSteps::Weigh(const Tile& products, const KeyBlock& block,
                                    const RowStatistics& statistics) const {
  Mark(phases::kScore);
  std::optional<Tile> slope;
  Scaled scaled{products};
  if (ScalesLate() && context_.module.score().Is(attn::Input::kScore)) {
    scaled = ScaledLate(products, score_scale_);
  } else {
    const Tile scores = products * score_scale_;
    if (wanted_.of_scores) slope = regions_.Slope(scores, block);
    scaled.scores = regions_.Modify(scores, block);
  }
  scaled.scores = regions_.Mask(scaled.scores, block);
  Mark(phases::kSoftmax);
  const Tile weights = Reweigh(scaled, statistics, arguments_.signature().fast);
  weights.Keep();
  if (!slope || d_bias_) return {.weights = weights, .slope = slope};
  return {.weights = weights, .sloped_weights = Sloped(weights, weights, *slope)};
}

Tile HeadSteps::ForValues(const Weighed& weighed, const KeyBlock& block) const {
  const Tile kept = AfterDropout(weighed.weights, block);
  Mark(phases::kDV);
  return arguments_.Has(Operand::kOutScale) ? kept * output_scale_ : kept;
}

Tile HeadSteps::ForScores(const Weighed& weighed, const Tile& products, const KeyBlock& block,
                          const RowStatistics& statistics) const {
  const Tile of_weights = AfterDropout(products, block);
  Mark(phases::kDS);
  const bool is_fine = arguments_.signature().operands[Operand::kQ].dtype == DType::kF32;
  std::vector<Tile> terms = {of_weights, weighed.sloped_weights.value_or(weighed.weights),
                             statistics.of(Statistic::kMinusDelta)};
  if (is_fine) terms.push_back(weighed.weights);
  Tile gradient = Tile::MapInPairs(terms, [gain = output_scale_, is_fine](Values x) {
    const Expr excess = Fma(x[0], gain, x[2]);
    return (is_fine ? WithoutResidue(excess, x[2], x[3]) : excess) * x[1];
  });
  if (d_bias_) d_bias_->Add(gradient, block);
  if (weighed.slope) gradient = Sloped(gradient, weighed.weights, *weighed.slope);
  Mark(item_.transposed() ? phases::kDK : phases::kDQ);
  return (ScalesSums(arguments_) ? gradient : gradient * score_scale_).Replacing(weighed.weights);
}

Tile HeadSteps::AfterDropout(const Tile& tile, const KeyBlock& block) const {
  return arguments_.signature().dropout ? Dropped(tile, arguments_, item_, block.first) : tile;
}

Tile FinishedOfScores(const Tile& sums, const Arguments& arguments, const WorkItem& item) {
  return ScalesSums(arguments) ? sums * item.ScoreScale(0) : sums;
}

Tile FinishedOfValues(const Tile& sums, const Arguments& arguments, const WorkItem& item) {
  return (sums * (arguments.Has(Operand::kOutScale) ? 1.0F : item.OutputScale(0))).Replacing(sums);
}

}  // namespace jitattn::kernels
