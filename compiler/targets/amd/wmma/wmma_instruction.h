// RDNA's matrix instructions, which are all 16 x 16 x 16. In a wave of 32, lane l has row l % 16 of
// the left side, and that column of the right side and of the result.
//
//              depth in a lane                     row of the result in register i
//   RDNA 3     all 16, the same in both halves     2 i + l / 16     (its ISA guide, section 7.9)
//   RDNA 4     8, and the other half has the rest  i + 8 (l / 16)   (its ISA guide, section 7.12.2)
//
// Both sides order the depth alike, so that order does not matter.
#pragma once

#include "compiler/targets/amd/matrix/matrix_instruction.h"

namespace jitattn::amd {

inline constexpr int kWmmaSquare = 16;

// Only RDNA 4 takes fp8.
MatrixInstruction Wmma(const Chip& chip, DType left, DType right);

}  // namespace jitattn::amd
