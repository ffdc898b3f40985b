// Each held row times each row of a block, summed over their columns.
#pragma once

#include "compiler/targets/cpu/dot/address_channel.h"
#include "compiler/targets/cpu/dot/dot_plan.h"

namespace jitattn {

// The held rows, as DotProducts wants them beside a stream of this format.
tile::Tile HoldRows(const DotPlan& plan, const tile::Matrix& matrix, const tile::Layout& layout,
                    const ElementFormat& streamed);

// The results for one held row lie side by side. Those for rows outside the block's range may be
// anything, so the kernel must hide them. It takes half of a warp's work on the block.
tile::Storage DotProducts(const DotPlan& plan, const tile::Tile& held, const tile::Matrix& block,
                          const AddressChannel& channel);

}  // namespace jitattn
