// Reads a run of a row's elements in any format. Loading is apart from decoding, so that a ring can
// keep loads in flight.
//
// A run starts on a multiple of its length. In a block format, that length divides 16.
#pragma once

#include "compiler/tile/matrix.h"

namespace jitattn::tile {

// One stored integer or float for each element. Two narrow codes come in the same byte.
Expr LoadCodes(const Matrix& matrix, const Expr& row, const Expr& column, int count);
// What else the run needs, as it is stored: any scale, then any minimum, then any fifth bits.
Registers LoadFactors(const Matrix& matrix, const Expr& row, const Expr& column);
// To f32, with the best instructions that the current target has. It reads no memory.
Expr Decode(const Matrix& matrix, const Expr& codes, const Registers& factors, const Expr& column);

// The same in two steps, for SIMD lanes: a whole block's levels as bytes, and then f32 levels times
// a scale, plus any minimum.
Expr LoadBlockLevels(const Matrix& matrix, const Expr& row, const Expr& column);
Expr WithFactors(const Expr& levels, const Registers& factors);

// The levels that codes of four bits stand for, as f32.
Expr LevelsOf(const BlockFormat& format, const Expr& codes);

}  // namespace jitattn::tile
