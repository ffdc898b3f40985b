// Where a family's matrix instructions keep their operands and results.
//
// Lane l has row l % square of the left side, and that column of the right side and of the result.
// The lanes that share it belong to different *groups*, which take turns along the other axis.
#pragma once

#include "compiler/targets/amd/matrix/matrix_instruction.h"

namespace jitattn::amd {

struct Fragments {
  Fragments(const Chip& on, int side);

  // A lane's words of an operand, for each round of the groups along the depth.
  int words() const { return gcn::kChunkWords * (repeated ? groups : 1); }
  // Those, from the chunks that are this lane's own. Every lane must ask.
  tile::Registers AsOperand(const tile::Registers& own) const;
  // The deepest that the chip has, of those whose operands' words divide `words_in_all`.
  MatrixInstruction Instruction(DType left, DType right, int words_in_all) const;

  Chip chip;
  int square;
  int groups;
  int adjacent_rows;  // Of the result, which a group gets in one turn.
  bool repeated;      // Each group must hold the other groups' chunks of an operand too.
};

}  // namespace jitattn::amd
