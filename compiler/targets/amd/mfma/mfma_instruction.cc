#include "compiler/targets/amd/mfma/mfma_instruction.h"

#include "support/text.h"

namespace jitattn::amd {

using tile::Scalar;

MatrixInstruction Mfma(const Chip& chip, int square, DType left, DType right, int words_in_all) {
  const int widest = IsFp8(left) ? 8 : 4;
  const int words = left == DType::kF32                            ? 1
                    : chip.cdna >= 4 && words_in_all % widest == 0 ? widest
                                                                   : 2;
  const int depth = words * gcn::kWordBytes / SizeOf(left) * chip.lanes() / square;
  const std::string shape = Format("f32.{0}x{0}x{1}", square, depth);
  MatrixInstruction mfma{.square = square,
                         .sums = square * square / chip.lanes(),
                         .words = words,
                         .operand = {Scalar::kI32, words},
                         .controls = {0, 0, 0}};
  if (left == DType::kF32) {
    mfma.intrinsic = Format("mfma.{}f32", shape);
    mfma.operand = tile::kF32;
  } else if (!IsFp8(left)) {
    const bool half = left == DType::kF16;
    mfma.intrinsic = words == 2 ? Format("mfma.{}{}", shape, half ? "f16" : "bf16.1k")
                                : Format("mfma.{}.{}", shape, half ? "f16" : "bf16");
    mfma.operand = {half ? Scalar::kF16 : words == 2 ? Scalar::kI16 : Scalar::kBF16, 2 * words};
  } else if (words == 2) {
    mfma.intrinsic = Format("mfma.{}.{}.{}", shape, Fp8Name(left), Fp8Name(right));
    mfma.operand = tile::kI64;
  } else {
    // With scales of zero, LLVM picks the form that has none.
    mfma.intrinsic = Format("mfma.scale.{}.f8f6f4", shape);
    mfma.controls = {left == chip.e5m2 ? 1 : 0, right == chip.e5m2 ? 1 : 0, 0, 0, 0, 0};
  }
  return mfma;
}

}  // namespace jitattn::amd
