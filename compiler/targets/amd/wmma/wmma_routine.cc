#include "compiler/targets/amd/wmma/wmma_routine.h"

#include "compiler/targets/amd/wmma/wmma_instruction.h"

namespace jitattn::amd {

std::optional<std::string> WmmaRoutine::WhyNoInstruction(const Needs& needs,
                                                         const Blueprint& blueprint) const {
  if (needs.wide_range)
    return "it multiplies no f32, which this mix of dtypes needs; give the inputs one dtype";
  if (needs.product_dtype() == DType::kF32) return "it multiplies no f32";
  if (blueprint.square != kWmmaSquare) return "it takes tile=16";
  return std::nullopt;
}

}  // namespace jitattn::amd
