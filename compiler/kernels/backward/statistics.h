// What the backward pass needs to know of each row, which its first launch finds.
//
// A weight is e^(score - shift) / 2^log2_sum. For most rows the shift is the LSE, and the sum is 1.
// But an f32 LSE of -1e9 has no room for the log of its sum, so a row with a large one is
// *recounted*: its keys are walked again, for its maximum and its sum as separate numbers.
//
// A loop that *scales late* keeps a small LSE in log2_sum, with a shift of 0. A weight then takes
// one multiply-add and one exponential.
#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/kernels/attention/work_item.h"
#include "compiler/kernels/steps/softmax.h"

namespace jitattn::kernels {

bool ScalesLate();

// The same in every warp of the block.
tile::Expr NeedsRecount(const Arguments& arguments, const WorkItem& item);
// `recount` folds every key of this block's rows into the variables.
void WriteStatistics(const KernelContext& context,
                     const std::function<void(const RowVariables&)>& recount);

// Those of the queries in a tile of scores, which are read only when they are asked for.
struct RowStatistics {
  std::function<tile::Tile(Statistic)> of;
  std::function<tile::Expr()> any_is_shifted;
};

tile::Tile Reweigh(const Scaled& scaled, const RowStatistics& statistics, bool coarse_exp);

}  // namespace jitattn::kernels
