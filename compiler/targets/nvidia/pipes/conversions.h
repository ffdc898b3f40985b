// What the producer's warpgroup does to a block of fp8, from one buffer to another.
#pragma once

#include "compiler/targets/nvidia/shared_tile.h"

namespace jitattn::nvidia {

// Each 16 rows come out in the order
//
//   0 1 8 9   2 3 10 11   4 5 12 13   6 7 14 15
//
// because each four are what one lane of an accumulator holds: the weights need no shuffle.
void Transpose(const SharedTile& from, const SharedTile& to, const Team& team);

void Widen(const SharedTile& from, const SharedTile& to, const Team& team);

}  // namespace jitattn::nvidia
