#pragma once

#include "compiler/targets/cpu/dot/address_channel.h"
#include "compiler/targets/cpu/dot/dot_plan.h"

namespace jitattn {

// For each held row, the sum of a block's rows, each times its weight. It
// takes half of a warp's work on the block.
tile::Tile WeightedSums(const DotPlan& plan, const tile::Tile& weights, const tile::Matrix& block,
                        const tile::Layout& layout, const AddressChannel& channel);

}  // namespace jitattn
