#pragma once

#include "compiler/tile/matrix.h"

namespace jitattn::nvidia {

// Reads a tile in an accumulator's layout straight from global memory. Where the tile overhangs the
// matrix, it holds other rows of it, or zeros.
tile::Tile LoadFragments(const tile::Matrix& matrix, const tile::Layout& layout);

}  // namespace jitattn::nvidia
