#include "compiler/kernels/forward/forward_steps.h"

#include <cmath>

#include "compiler/kernels/attention/dropout.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/tile/math.h"
#include "ir/dialect/terms.h"
#include "support/integers.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Tile;
using Values = std::span<const Expr>;

// Only the part that reads a shared prefix has pages and no lengths.
Expr SumsOffset(const Arguments& arguments) {
  const bool is_prefix = arguments.Has(Operand::kPageTable) && !arguments.Has(Operand::kKvLengths);
  return is_prefix ? arguments.prefix.sums_offset : 0;
}

}  // namespace

bool ToleratesRoughTanh(const AttentionSignature& signature) {
  return (signature.operands[Operand::kQ].dtype == DType::kBF16 || signature.fast) &&
         signature.operands[Operand::kOut].dtype != DType::kF32 &&
         !signature.operands[Operand::kLse];
}

ForwardSteps::ForwardSteps(const KernelContext& context, const Share& share)
    : context_(context),
      tiles_(context.target.tiles()),
      share_(share),
      item_(WorkItem(context.arguments, share.item, context.blueprint).WithKeysFound()),
      scores_(tiles_.ProductLayout(Axis::kStream, context.blueprint.block_k)),
      regions_(context.module.score(), context.mask, context.arguments, item_, scores_),
      seen_(regions_.KeysSeenByAny(item_.QueriesOf(item_.rows))),
      split_(context.arguments, context.blueprint, share,
             BlocksOver(seen_, context.blueprint.block_k)),
      keys_{seen_.begin, split_.blocks().end},
      score_scale_(item_.packed() ? std::nullopt : std::optional(ScoreScale())),
      rows_(scores_),
      output_(tiles_.NewAccumulator(Axis::kColumn, context.arguments.signature().value_dim)) {}

Tile ForwardSteps::ScoreScale() const {
  return item_.ByHead(scores_, [&](const Expr& head) { return item_.ScoreScale(head); });
}

Expr ForwardSteps::OutputScale(const WorkItem& item, const Expr& head) const {
  return item.OutputScale(head) * (1 / tiles_.weight_gain());
}

Expr ForwardSteps::Sink(const Expr& head) const {
  return context_.arguments.PerHead(Operand::kSinks, item_.sequence.batch, head);
}

BlockWalk ForwardSteps::Walk(int foresight) const {
  return regions_.Walk(split_.blocks(), context_.blueprint.block_k, foresight);
}

// A thread takes runs of items. Finding a ragged batch's next one would take a search.
std::vector<tile::Matrix> ForwardSteps::TouchedNext() const {
  if (context_.target.lanes_per_value() == 1) return {};
  const Arguments& arguments = context_.arguments;
  const AttentionSignature& signature = arguments.signature();
  std::vector<tile::Matrix> soon = {item_.QueryRows(Operand::kOut)};
  if (signature.IsRagged(Operand::kQ)) return soon;
  const Expr last = ItemsOf<Expr>(arguments, signature, context_.blueprint).count() - 1;
  const WorkItem next(arguments, Min(share_.item + 1, last), context_.blueprint);
  soon.push_back(next.QueryRows(Operand::kQ));
  if (signature.IsPaged(Operand::kK) || signature.lists_keys()) return soon;
  // Those of the same head are in cache already.
  const Expr first_keys =
      Select(item_.rows.begin == 0, Min(next.key_count(), context_.blueprint.block_k), 0);
  for (const Operand operand : {Operand::kK, Operand::kV})
    soon.push_back(next.KeyRows(operand, {0, first_keys}));
  return soon;
}

KeyBlock ForwardSteps::VisiblePart(const KeyBlock& block) const {
  return banded() ? regions_.VisiblePart(block) : block;
}

// A bad page spoils the rows near those that read it too, and so all the rows of a short sequence.
// Checking a long one's whole table for each item would take quadratic time.
tile::Range ForwardSteps::KeysToVouchFor() const {
  constexpr int kReach = 1024;
  const tile::Range own = item_.QueriesOf(item_.rows);
  const tile::Range keys = regions_.KeysSeenByAny(
      tile::Range{own.begin - kReach, own.end + kReach}.Intersect({0, item_.sequence.query_count}));
  const Expr& part = share_.rank;
  const Expr end = Select(part == split_.parts() - 1, keys.end, split_.blocks().end);
  const Expr has_rows = item_.WarpRows().size() > 0;
  return {Select(part == 0, keys.begin, split_.blocks().begin), Select(has_rows, end, 0)};
}

Expr ForwardSteps::FirstSum() const {
  if (!item_.list) return item_.sequence.FirstSum(KeysToVouchFor());
  // The host has refused all that is bad.
  if (context_.target.lanes_per_value() > 1) return 0.0F;
  const Expr sum = item_.sequence.FirstSum({0, 0});
  const Expr has_rows = item_.WarpRows().size() > 0;
  const tile::Range slots{split_.blocks().begin, Select(has_rows, split_.blocks().end, 0)};
  return Select(item_.list->IsSound(slots, has_rows & (share_.rank == split_.parts() - 1)), sum,
                NAN);
}

void ForwardSteps::Start() const {
  Mark(phases::kSetUp);
  regions_.Start();
  rows_.Start(FirstSum());
  output_.Fill(0.0F);
}

Scaled ForwardSteps::Scale(const Tile& products, const KeyBlock& block) const {
  const Tile scale = score_scale_ ? *score_scale_ : ScoreScale();
  // Only the rounding of a narrow output hides that of the fused form.
  const bool fuses = tiles_.fuses_scale() &&
                     context_.arguments.signature().operands[Operand::kOut].dtype != DType::kF32;
  if (fuses && IsOnlySoftcap(context_.module.score())) return Cap(products, scale);
  if (!fuses || !context_.module.score().Is(attn::Input::kScore)) {
    return {regions_.Modify(products * scale, block),
            fuses ? std::optional<Tile>(1.0F) : std::nullopt};
  }
  return ScaledLate(products, scale);
}

// The scale joins the division by the cap, and the multiplication by the cap is left to the
// softmax.
Scaled ForwardSteps::Cap(const Tile& products, const Tile& scale) const {
  // Each factor is yet to be multiplied by a constant, and must stay finite.
  constexpr float kLargest = 0x1p126F;
  const Arguments& arguments = context_.arguments;
  const Expr cap = Min(arguments.Scalar(FindScalarArg("softcap") - kScalarArgs.data()), kLargest);
  const Tile factor = Tile::Map({scale}, [inverse = 1.0F / cap](Values x) {
    return Min(kLargest, Max(-kLargest, x[0] * inverse));
  });
  const bool rough = context_.blueprint.rough_tanh != 0;
  const auto tanh = [&](Values x) {
    if (rough) return context_.target.RoughTanh(x[0] * x[1]);
    return TakesShortTanh(arguments.signature()) ? ShortTanh(x[0], x[1]) : Tanh(x[0] * x[1]);
  };
  return {Tile::Map({products, factor}, tanh), cap, rough};
}

SoftmaxStep ForwardSteps::Weigh(const Tile& products, const KeyBlock& block, bool rescales,
                                const std::function<void(const Tile&)>& announce) const {
  const AttentionSignature& signature = context_.arguments.signature();
  Mark(phases::kScore);
  const auto [scores, fused_gain, rough_tanh] = Scale(products, block);
  const SoftmaxOptions options{
      .coarse_exp = signature.fast,
      .ignored_growth = context_.blueprint.defer != 0 ? std::log(tiles_.weight_headroom()) : 0,
      .fused_gain = fused_gain,
      .rough_tanh = rough_tanh,
      .weight_gain = tiles_.applies_gain() ? 1 : tiles_.weight_gain(),
      .in_order = context_.blueprint.ordered != 0,
      .by_polynomial = context_.blueprint.poly,
      .coarse_polynomial = ToleratesRoughTanh(signature),
      .announce = announce};
  const Tile masked = regions_.Mask(scores, block);
  const bool rarely = rescales && options.ignored_growth > 0 && fused_gain && !rough_tanh;
  const auto rescale = [&](const Tile& correction) {
    Mark(phases::kRescale);
    output_.Scale(correction);
  };
  SoftmaxStep step = rarely ? UpdateRarely(rows_.Get(), masked, options, rescale)
                            : Update(rows_.Get(), masked, options);
  rows_.Set(step.rows);
  if (signature.dropout) {
    step.weights =
        Dropped(step.weights, context_.arguments, item_, block.first).Replacing(step.weights);
  }
  if (rescales && !rarely) Rescale(step);
  return step;
}

void ForwardSteps::Rescale(const SoftmaxStep& step) const {
  Mark(phases::kRescale);
  const Expr needed = context_.blueprint.defer != 0
                          ? Any(Tile::Map({step.correction}, [](Values x) { return x[0] != 1.0F; }))
                          : tile::Bool(true);
  If(needed, [&] { output_.Scale(step.correction); });
}

void ForwardSteps::TakeInPrefix() const {
  const auto read = [&](const tile::Matrix& matrix, const Tile& like) {
    const bool has_columns = like.layout().Has(matrix.column_axis);
    const Tile columns =
        has_columns ? Tile::Coordinates(like.layout(), matrix.column_axis) : Expr(0);
    return Tile::Map(like.layout(), like.sweep(),
                     {Tile::Coordinates(like.layout(), Axis::kRow), columns}, [=](Values at) {
                       const Expr element = matrix.Read(Min(at[0], matrix.rows.end - 1),
                                                        Min(at[1], matrix.columns.end - 1));
                       return Splat(element, tile::Primitives::Current().lanes_per_value());
                     });
  };
  const RowState rows = rows_.Get();
  const tile::Matrix maxima = item_.QueryRows(Operand::kPrefixLse);
  const Expr& offset = context_.arguments.prefix.sums_offset;
  const Tile sums = Where(offset == 0, 1.0F, read(SumsBeside(maxima, offset), rows.max));
  const SoftmaxStep step = Resume(rows, {read(maxima, rows.max), sums});
  rows_.Set(step.rows);
  output_.Scale(step.correction);
  output_.Add(read(item_.QueryRows(Operand::kPrefixOut), output_.Read()) *
              (step.weights * tiles_.weight_gain()));
}

void ForwardSteps::Write() const {
  Mark(phases::kEpilogue);
  if (context_.arguments.Has(Operand::kPrefixOut))
    If(item_.sequence.has_passed_prefix & (share_.rank == 0), [&] { TakeInPrefix(); });
  If(split_.parts() == 1, [&] { WriteResult(); }, [&] { WritePart(); });
}

// A queue's item cannot be worked out again from the block's index, so its head, entry and rows
// would each hold a register through the loop. Hiding its number from the optimiser leaves only
// that one.
WorkItem ForwardSteps::ItemAfresh() const {
  const Blueprint& blueprint = context_.blueprint;
  const bool is_costly = context_.arguments.Has(Operand::kQOffsets);
  if (blueprint.queue == 0 || blueprint.persistent != 0 || is_costly) return item_;
  return {context_.arguments, context_.target.ExchangeLanes(share_.item, 0), blueprint};
}

void ForwardSteps::WriteResult() const {
  const Arguments& arguments = context_.arguments;
  const WorkItem item = ItemAfresh();
  std::optional<Tile> sink;
  if (arguments.Has(Operand::kSinks))
    sink = item.ByHead(scores_, [&](const Expr& head) { return Sink(head); });
  const SoftmaxResult result = Finish(rows_.Get(), sink);
  const Tile sums = output_.Read();
  const Tile scale =
      item.ByHead(scores_, [&](const Expr& head) { return OutputScale(item, head); });
  const Tile output = (sums * (result.normalizer * scale)).Replacing(sums);
  tiles_.Store(output, item.QueryRows(Operand::kOut));
  if (!arguments.Has(Operand::kLse)) return;
  WriteLse(result, item.QueryRows(Operand::kLse), SumsOffset(arguments),
           [&](const Tile& values, const tile::Matrix& to) { tiles_.Store(values, to); });
}

void ForwardSteps::WritePart() const {
  const tile::Matrix partials =
      split_.Partials(share_.rank, item_.HeadInBlock(), item_.rows.size());
  tiles_.Store(output_.Read(), partials);
  const RowState rows = rows_.Get();
  tiles_.Store(rows.max, KeySplit::Beside(partials, 0));
  tiles_.Store(rows.sum.Reduce(Axis::kStream, tile::Reduction::kSum),
               KeySplit::Beside(partials, 1));
}

void ForwardSteps::JoinRow() const {
  Mark(phases::kJoin);
  tile::Primitives& target = context_.target;
  const Arguments& arguments = context_.arguments;
  const auto part_of = [&](const Expr& part, const Expr& head_in_block, const Expr& row) -> Part {
    const tile::Matrix partials = split_.Partials(part, head_in_block, 1).At(row, 0);
    const Expr max = KeySplit::Beside(partials, 0).Read(0, 0);
    return {max, KeySplit::Beside(partials, 1).Read(0, 0), partials};
  };
  if (target.lanes_per_value() == 1) {
    const int run = JoinedRun(context_.blueprint);
    const int runs = CeilDiv<int>(arguments.signature().value_dim, run);
    const int warps = target.launch_shape().threads / target.warp_lanes();
    const Expr tasks = Select(split_.parts() > 1, item_.rows.size() * runs, 0);
    return tile::For({share_.rank * warps + target.WarpIndex(), tasks}, share_.sharers * warps,
                     [&](const Expr& task) {
                       const Expr row = task / runs;
                       JoinPartsInAWarp(
                           split_.parts(), [&](const Expr& part) { return part_of(part, 0, row); },
                           Destination(item_, row), task % runs * run, run);
                     });
  }
  const Expr head_in_block =
      context_.blueprint.groups() > 1 ? share_.rank / arguments.split.rows : 0;
  const Expr row = share_.rank - head_in_block * arguments.split.rows;
  const auto for_each_part = [&](const PartVisitor& visit) {
    tile::For({0, split_.parts()}, 1,
              [&](const Expr& part) { visit(part_of(part, head_in_block, row)); });
  };
  If((split_.parts() > 1) & (row < item_.rows.size()) & (head_in_block < item_.BusyWarps()),
     [&] { JoinParts(for_each_part, Destination(item_.ForHead(head_in_block), row)); });
}

JoinedRow ForwardSteps::Destination(const WorkItem& item, const Expr& row) const {
  const Arguments& arguments = context_.arguments;
  const Expr head = item.HeadOf(item.rows.begin + row);
  JoinedRow to{.output = item.QueryRows(Operand::kOut).Row(row),
               .scale = OutputScale(item, head),
               .sums_offset = SumsOffset(arguments)};
  if (arguments.Has(Operand::kLse)) to.lse = item.QueryRows(Operand::kLse).Row(row);
  if (arguments.Has(Operand::kSinks)) to.sink = Sink(head);
  return to;
}

}  // namespace jitattn::kernels
