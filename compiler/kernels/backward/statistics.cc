#include "compiler/kernels/backward/statistics.h"

#include <numbers>

#include "compiler/kernels/attention/sparsity.h"
#include "compiler/kernels/steps/block_walk.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/tile/math.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Tile;
using Values = std::span<const Expr>;

// Whether an LSE's rounding, which every weight of its row would inherit, could show in a gradient.
Expr IsCoarse(const Expr& lse, const AttentionSignature& signature) {
  const bool narrow = SizeOf(signature.operands[Operand::kQ].dtype) < 4;
  return (Abs(lse) > (narrow ? 1024.0F : 16.0F)) & (Abs(lse) < tile::kInfinity);
}

constexpr float kLog2e = std::numbers::log2e_v<float>;

Tile Weights(const Tile& scores, const Tile& shift, const Tile& minus_log2_sum, bool coarse_exp) {
  tile::Primitives& target = tile::Primitives::Current();
  if (!target.tiles().fuses_scale())
    return Exp(Fma(minus_log2_sum, std::numbers::ln2_v<float>, scores - shift), coarse_exp);
  // The sum rides on the multiplication that e^x would take in any case.
  return Tile::Map({scores - shift, minus_log2_sum},
                   [&target](Values x) { return target.Exp2(Fma(x[0], kLog2e, x[1])); });
}

// An LSE that is clearly above the recounted one is over more keys than this call has, as in ring
// attention. It then stands, unless it is too large to give any weight.
Expr TakesRecount(const Expr& given, const Expr& recounted, const AttentionSignature& signature) {
  constexpr float kRounding = 0x1p-21F;
  constexpr float kUseless = 0x1p20F;
  const Expr size = Abs(given);
  return IsCoarse(given, signature) & (recounted > -tile::kInfinity) &
         ((given - recounted <= size * kRounding) | (size > kUseless));
}

void WriteWarpsStatistics(const Arguments& arguments, const WorkItem& item, const RowState& rows) {
  Mark(phases::kStatistics);
  tile::TileKind& tiles = tile::Primitives::Current().tiles();
  const tile::Layout layout = tiles.ProductLayout(Axis::kColumn, arguments.signature().value_dim);
  const auto of_rows = [&](Operand operand) {
    return Gather(item.QueryRows(operand), layout.Without(Axis::kColumn));
  };
  const Expr head = item.HeadOf(0);
  const auto write = [&](Statistic which, const Tile& values) {
    Matrix to = item.sequence.Statistics(which, head).At(item.rows.begin, 0);
    to.column_axis = Axis::kColumn;
    tiles.Store(values, to.WithRows({0, item.rows.size()}));
  };

  std::optional<Tile> sink;
  if (arguments.Has(Operand::kSinks))
    sink = arguments.PerHead(Operand::kSinks, item.sequence.batch, head);
  const SoftmaxResult own = Finish(rows, sink);
  const Tile lse = of_rows(Operand::kLse);
  const Tile recounted = Tile::Map(
      {lse, own.lse()}, [&](Values x) { return TakesRecount(x[0], x[1], arguments.signature()); });
  // A row with no visible key would give inf - inf.
  Tile shift = Where(recounted, own.max, Replace(lse, -tile::kInfinity, tile::kInfinity));
  Tile log2_sum = Where(recounted, own.log_sum * kLog2e, 0.0F);
  if (ScalesLate()) {
    const Tile small = Tile::Map({shift}, [](Values x) {
      return (Abs(x[0]) <= kLargestFusedShift) | (x[0] == tile::kInfinity);
    });
    log2_sum = Where(small, shift * kLog2e + log2_sum, log2_sum);
    shift = Where(small, 0.0F, shift);
  }
  write(Statistic::kShift, shift);
  const Tile minus_log2_sum = 0.0F - log2_sum;
  write(Statistic::kMinusLog2Sum, minus_log2_sum);

  Tile deltas = tiles.RowDots(item.QueryRows(Operand::kDOut), item.QueryRows(Operand::kOut));
  if (arguments.Has(Operand::kDLse)) deltas = deltas - of_rows(Operand::kDLse);
  const auto unless_empty = [&](const Tile& tile) {
    return Tile::Map({tile, lse},
                     [](Values x) { return Select(x[1] == -tile::kInfinity, 0.0F, x[0]); });
  };
  write(Statistic::kMinusDelta, unless_empty(0.0F - deltas));
  if (!sink || !arguments.Has(Operand::kDSinks)) return;
  const Tile weights = Weights(*sink, shift, minus_log2_sum, /*coarse_exp=*/false);
  tiles.Store(unless_empty(0.0F - weights * deltas), item.QueryRows(Operand::kDSinks));
}

}  // namespace

bool ScalesLate() {
  return !std::holds_alternative<tile::SequentialTiles*>(
      tile::Primitives::Current().tiles().loop());
}

Expr NeedsRecount(const Arguments& arguments, const WorkItem& item) {
  const Matrix lses = item.QueryRows(Operand::kLse);
  return AnyAmong(lses.rows, [&](const Expr& row) {
    return IsCoarse(lses.Read(row, 0), arguments.signature());
  });
}

void WriteStatistics(const KernelContext& context,
                     const std::function<void(const RowVariables&)>& recount) {
  Mark(phases::kStatistics);
  tile::Primitives& target = context.target;
  const Arguments& arguments = context.arguments;
  const WorkItem item(arguments, target.BlockIndex(), context.blueprint);
  If(item.exists(), [&] {
    if (arguments.Has(Operand::kBlockMap))
      Sparsity(arguments, item, context.mask.rest).WriteRowSpans();
    const RowVariables rows(target.tiles().ProductLayout(Axis::kStream, context.blueprint.block_k));
    target.ForEachWarp(item.BusyWarps(), [&] { rows.Start(); });
    If(NeedsRecount(arguments, item), [&] { recount(rows); });
    target.ForEachWarp(item.BusyWarps(),
                       [&] { WriteWarpsStatistics(arguments, item, rows.Get()); });
  });
}

Tile Reweigh(const Scaled& scaled, const RowStatistics& statistics, bool coarse_exp) {
  if (!ScalesLate()) {
    const Tile shift = statistics.of(Statistic::kShift);
    return Weights(scaled.scores, shift, statistics.of(Statistic::kMinusLog2Sum), coarse_exp);
  }
  const Tile gain = scaled.fused_gain.value_or(1.0F);
  // A shift comes off the rounded score, as it did in the forward pass.
  const Tile lowered = scaled.scores.When(statistics.any_is_shifted(), [&](const Tile& scores) {
    return Tile::Map(
        {scores, statistics.of(Statistic::kShift), gain, Tile(1.0F) / gain},
        [](Values x) { return Select(x[1] == 0.0F, x[0], (x[0] * x[2] - x[1]) * x[3]); });
  });
  return Tile::MapInPairs(
      {lowered, gain * kLog2e, statistics.of(Statistic::kMinusLog2Sum)},
      [](Values x) { return tile::Primitives::Current().Exp2(Fma(x[0], x[1], x[2])); });
}

}  // namespace jitattn::kernels
