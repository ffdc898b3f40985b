#include "compiler/targets/amd/mfma/mfma_routine.h"

namespace jitattn::amd {

std::optional<std::string> MfmaRoutine::WhyNoInstruction(const Needs& needs,
                                                         const Blueprint& blueprint) const {
  const DType left = needs.product_dtype();
  if (left == DType::kF32) return "it multiplies no f32";
  if (needs.tiny_factors && chip().cdna == 2 && left == DType::kF16)
    return "this chip's f16 products would flush small factors to zero";
  if (blueprint.square != 16 && blueprint.square != 32) return "it takes tile=16 or tile=32";
  return std::nullopt;
}

}  // namespace jitattn::amd
