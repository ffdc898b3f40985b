#include "compiler/targets/amd/wmma/wmma_instruction.h"

#include "support/text.h"

namespace jitattn::amd {

using tile::Scalar;

MatrixInstruction Wmma(const Chip& chip, DType left, DType right) {
  const int depth_in_a_lane = chip.rdna == 3 ? kWmmaSquare : kWmmaSquare / 2;
  MatrixInstruction wmma{.square = kWmmaSquare,
                         .sums = kWmmaSquare * kWmmaSquare / chip.lanes(),
                         .words = depth_in_a_lane * SizeOf(left) / gcn::kWordBytes,
                         .intrinsic = "wmma.f32.16x16x16."};
  if (IsFp8(left)) {
    wmma.intrinsic += Format("{}.{}", Fp8Name(left), Fp8Name(right));
    wmma.operand = {Scalar::kI32, wmma.words};
  } else {
    wmma.intrinsic += left == DType::kF16 ? "f16" : "bf16";
    wmma.operand = {left == DType::kF16 ? Scalar::kF16 : Scalar::kI16, depth_in_a_lane};
  }
  return wmma;
}

}  // namespace jitattn::amd
