#include "compiler/kernels/backward/pass.h"

#include "compiler/kernels/steps/phases.h"

namespace jitattn::kernels {

using tile::Axis;
using tile::Expr;

Pass::Pass(const KernelContext& context, const Wanted& wanted, const Expr& index)
    : context_{context.module,
               context.blueprint,
               context.target,
               {context.arguments.signature(), context.target, /*afresh=*/true},
               context.mask},
      wanted_(wanted),
      mask_(wanted.transposed ? Transposed(context.mask) : context.mask),
      index_(index),
      item_(context_.arguments, index, context.blueprint, wanted.transposed) {}

void Pass::MarkHolding() const { Mark(wanted_.transposed ? phases::kLoadKV : phases::kLoadQDOut); }
void Pass::MarkStreaming() const {
  Mark(wanted_.transposed ? phases::kLoadQDOut : phases::kLoadKV);
}

void Pass::FillUnusedKeys(const Expr& first_sum) const {
  if (!wanted_.transposed || !context_.arguments.signature().has_uneven_keys()) return;
  const tile::Range unused{Max(item_.rows.end, item_.room.begin), item_.room.end};
  for (const Operand operand : {Operand::kDK, Operand::kDV}) {
    if (!(operand == Operand::kDK ? wanted_.of_scores : wanted_.of_values)) continue;
    const tile::Matrix gradient = item_.QueryRows(operand);
    For(unused.RelativeTo(item_.rows.begin), 1, [&](const Expr& row) {
      context_.target.Spread(*gradient.columns.end.known(), gradient.contiguous_rows(),
                             [&](const Expr& column, int lanes) {
                               gradient.Write(row, column, Splat(first_sum, lanes));
                             });
    });
  }
}

Sums Pass::NewSums() const {
  const AttentionSignature& signature = context_.arguments.signature();
  const tile::TileKind& tiles = context_.target.tiles();
  Sums sums;
  if (wanted_.of_scores)
    sums.of_scores.emplace(tiles.NewAccumulator(Axis::kDepth, signature.head_dim));
  if (wanted_.of_values)
    sums.of_values.emplace(tiles.NewAccumulator(Axis::kColumn, signature.value_dim));
  return sums;
}

void Pass::Write(const Sums& sums) const {
  Mark(phases::kEpilogue);
  tile::TileKind& tiles = context_.target.tiles();
  if (sums.of_scores) {
    tiles.Store(FinishedOfScores(sums.of_scores->Read(), context_.arguments, item_),
                item_.QueryRows(Side(Operand::kDQ, Operand::kDK)));
  }
  if (sums.of_values) {
    tiles.Store(FinishedOfValues(sums.of_values->Read(), context_.arguments, item_),
                item_.QueryRows(Operand::kDV));
  }
}

void ForEachItem(const KernelContext& context, const Wanted& wanted,
                 const std::function<void(const Pass&)>& body) {
  const auto run = [&](const Expr& index) { body({context, wanted, index}); };
  if (!wanted.of_scores || !context.arguments.Has(Operand::kDBias))
    return run(context.target.BlockIndex());
  ForEachItemOfDBias(context, wanted.transposed, run);
}

}  // namespace jitattn::kernels
