#pragma once

#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/shared_tile.h"

namespace jitattn::nvidia {

inline constexpr int kStepBytes = 32;  // Of the depth, in one instruction.

// How a product finds a SharedTile, from the row and the byte given.
ptx::Descriptor Descriptor(const SharedTile& shared, int row, int byte);
// For step `k` of a product's depth, which runs along either its rows or its columns.
ptx::Descriptor DescriptorAt(const SharedTile& shared, bool rows_are_depth, int k);

}  // namespace jitattn::nvidia
