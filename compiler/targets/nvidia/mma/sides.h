// Brings each side of a product into the registers that mma.sync wants.
//
// A sum may take its terms in any order, so long as both sides agree, and a result's columns may
// lie anywhere that a Layout can say. So where a load does not give the instruction's own order,
// the other side or the result follows the load, and no value moves between lanes. With t a lane's
// place among its four:
//
//   right side          summed over   what follows it
//   f32                 rows          The stream's rows 2t and 2t + 1 are slots t and t + 4.
//   fp8, widened        columns       The held side has columns 4t to 4t + 3 of each 16.
//   fp8, widened or not rows          A square's even columns are one instruction's, and its odd
//                                     ones the other's.
#pragma once

#include "compiler/targets/nvidia/mma/arithmetic.h"

namespace jitattn::nvidia {

// A strip's rows, as a left side that stays in registers. Only the next two look inside.
tile::Registers Hold(const Arithmetic& arithmetic, const SharedTile& rows);
Side HeldSide(const Arithmetic& arithmetic, const tile::Registers& held, int strips);
// Undoes on a product whatever Hold did to the size of its rows.
tile::Registers Unscaled(const tile::Registers& held, int strips, tile::Registers product);

Side AccumulatorSide(const Arithmetic& arithmetic, const tile::Tile& tile, int strips);

// One strip of an f32 matrix, for a sum over a slice's columns. `row` is this lane's first.
Side FloatsFromGlobal(const Arithmetic& arithmetic, const tile::Matrix& matrix,
                      const tile::Expr& row, const tile::Expr& slice, bool is_left);

// Where a staged side has the axis that a product sums over.
enum class Depth : uint8_t {
  kColumns,
  kRows,
  kRowsOfAnAccumulator,  // The left side is an AccumulatorSide.
};

// `strips` strips from `first`, of a tile that several warps share.
Side StagedLeftSide(const SharedTile& tile, Depth depth, const tile::Expr& first, int strips);
// This slice's columns of the tile.
Side RightSide(const Arithmetic& arithmetic, const SharedTile& tile, Depth depth);

}  // namespace jitattn::nvidia
