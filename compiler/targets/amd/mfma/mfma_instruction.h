#pragma once

#include "compiler/targets/amd/matrix/matrix_instruction.h"

namespace jitattn::amd {

// The deepest that the chip has, of those whose operands' words divide `words_in_all`.
MatrixInstruction Mfma(const Chip& chip, int square, DType left, DType right, int words_in_all);

}  // namespace jitattn::amd
