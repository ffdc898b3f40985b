#include "compiler/targets/amd/mfma/mfma_routine.h"

#include "compiler/targets/amd/matrix/multiplier.h"
#include "support/text.h"

namespace jitattn::amd {
namespace {

std::optional<std::string> WhyNotDirect(const Needs& needs, const MatrixPlan& plan) {
  if (plan.blueprint.stages != 2) return "direct=1 takes stages=2";
  const std::vector<MatrixNeed> streams = needs.swaps_sides ? needs.inputs() : needs.streams;
  for (size_t i = 0; i < streams.size(); ++i) {
    const MatrixNeed& stream = streams[i];
    const bool has_lines = stream.contiguous_rows() ||
                           (plan.streams_left_side && HasContiguousRows(Transposed(stream.layout)));
    if (!needs.aligned || !has_lines || stream.home == MatrixNeed::Home::kPages ||
        stream.format != plan.stream_dtypes[i % 2]) {
      return Format("direct=1 needs {} aligned, contiguous, unpaged and as it is multiplied",
                    stream.name);
    }
  }
  return std::nullopt;
}

std::optional<std::string> WhyNotStaggered(const Needs& needs, const MatrixPlan& plan) {
  const Blueprint& blueprint = plan.blueprint;
  if (blueprint.warps != 2 * kSimds || blueprint.stages != 2 || blueprint.slices != 1 ||
      blueprint.direct != 0) {
    return "stagger=1 takes warps=8, stages=2, and neither slices nor direct";
  }
  if (needs.paged() || plan.nested || plan.stored_bytes > 0)
    return "stagger=1 takes two streams that are neither paged nor decoded";
  return std::nullopt;
}

}  // namespace

std::vector<Knob> MfmaRoutine::knobs() const {
  std::vector<Knob> all = MatrixRoutine::knobs();
  all.insert(all.end(), {&Blueprint::direct, &Blueprint::stagger});
  if (chip().cdna >= 3) all.push_back(&Blueprint::xcd);
  return all;
}

std::optional<std::string> MfmaRoutine::WhyNoInstruction(const Needs& needs,
                                                         const Blueprint& blueprint) const {
  const DType left = needs.product_dtype();
  if (needs.tiny_factors && chip().cdna == 2 && left == DType::kF16)
    return "this chip's f16 products would flush small factors to zero";
  if (blueprint.square != 16 && blueprint.square != 32) return "it takes tile=16 or tile=32";
  // Another would round a sum differently.
  if (left == DType::kF32 && (blueprint.square != 16 || blueprint.slices > kChains))
    return Format("f32 takes tile=16, and at most {} slices", kChains);
  if (blueprint.xcd != 0 && blueprint.split + blueprint.queue > 0)
    return "xcd=1 takes neither a split nor a queue";
  const MatrixPlan plan(chip(), needs, blueprint);
  if (auto why = blueprint.direct != 0 ? WhyNotDirect(needs, plan) : std::nullopt) return why;
  return blueprint.stagger != 0 ? WhyNotStaggered(needs, plan) : std::nullopt;
}

}  // namespace jitattn::amd
