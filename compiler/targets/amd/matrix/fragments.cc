#include "compiler/targets/amd/matrix/fragments.h"

#include "compiler/targets/amd/mfma/mfma_instruction.h"
#include "compiler/targets/amd/wmma/wmma_instruction.h"

namespace jitattn::amd {

using tile::Expr;
using tile::Registers;

Fragments::Fragments(const Chip& on, int side)
    : chip(on),
      square(side),
      groups(on.lanes() / side),
      adjacent_rows(on.cdna > 0    ? 4
                    : on.rdna == 3 ? 1
                                   : 8),
      repeated(on.rdna == 3) {}

Registers Fragments::AsOperand(const Registers& own) const {
  if (!repeated) return own;
  tile::Primitives& target = tile::Primitives::Current();
  const Expr is_first = target.LaneIndex() < square;
  Registers operand(2 * own.size());
  for (size_t i = 0; i < own.size(); ++i) {
    const Expr other = target.ExchangeLanes(own[i], square);
    const size_t at = i + i / gcn::kChunkWords * gcn::kChunkWords;
    operand[at] = Select(is_first, own[i], other);
    operand[at + gcn::kChunkWords] = Select(is_first, other, own[i]);
  }
  return operand;
}

MatrixInstruction Fragments::Instruction(DType left, DType right, int words_in_all) const {
  return chip.rdna > 0 ? Wmma(chip, left, right) : Mfma(chip, square, left, right, words_in_all);
}

}  // namespace jitattn::amd
