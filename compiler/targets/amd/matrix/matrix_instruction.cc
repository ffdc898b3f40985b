#include "compiler/targets/amd/matrix/matrix_instruction.h"

#include <algorithm>

namespace jitattn::amd {

using tile::Expr;

void MatrixInstruction::Accumulate(std::span<Expr> c, std::span<const Expr> a,
                                   std::span<const Expr> b) const {
  std::vector<Expr> operands = {Bitcast(gcn::Joined(a), operand), Bitcast(gcn::Joined(b), operand),
                                gcn::Joined(c)};
  operands.insert(operands.end(), controls.begin(), controls.end());
  std::ranges::copy(gcn::Parted(gcn::Call(intrinsic, {tile::Scalar::kF32, sums}, operands)),
                    c.begin());
}

}  // namespace jitattn::amd
