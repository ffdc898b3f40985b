// How the tensor cores' instructions spread a tile over a warp. mma.sync and wgmma agree on it.
#pragma once

#include "compiler/contract/blueprint.h"
#include "compiler/targets/nvidia/shared_tile.h"
#include "compiler/tile/tile.h"

namespace jitattn::nvidia {

inline constexpr int kFragment = 16;  // Rows, and 16-bit columns, of a left operand's fragment.

// f32 sums. layout.h draws it.
tile::Layout AccumulatorLayout(const Blueprint& blueprint, tile::Axis axis, int extent);

// A left operand has four registers for each fragment, along the depth first. An accumulator is
// rounded and packed: its lanes already hold the right elements, though for fp8 in another order.
tile::Registers OperandRegisters(const tile::Tile& left, DType dtype);

// Rounds an accumulator to the buffer's 8- or 16-bit dtype, into this warp's rows from `first_row`.
void StoreAccumulator(const tile::Tile& tile, const SharedTile& to, const tile::Expr& first_row,
                      bool converts_fp8, const tile::Expr& first_column = 0);

}  // namespace jitattn::nvidia
