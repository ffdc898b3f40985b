#include "compiler/legality.h"

#include "compiler/launch/launches.h"
#include "compiler/operations.h"

namespace jitattn {
namespace {

std::optional<std::string> WhyNotInvariant(const Attention& problem, const Blueprint& blueprint,
                                           const Target& target) {
  if (blueprint.defer != 0) return "batch_invariant takes no defer";
  if (blueprint.fp8 != 0) return "batch_invariant takes no fp8";
  if (blueprint.rough_tanh != 0) return "batch_invariant takes no tanh";
  if (blueprint.poly != 0) return "batch_invariant takes no poly";
  const Blueprint fixed = BatchInvariant(problem.signature, target);
  if (blueprint.routine == fixed.routine && blueprint.slices != fixed.slices)
    return Format("batch_invariant takes slices={}", fixed.slices);
  const bool adds_alike = blueprint.routine == fixed.routine || blueprint.ordered != 0;
  if (adds_alike && blueprint.block_k == fixed.block_k && blueprint.square == fixed.square &&
      blueprint.pairs == fixed.pairs && blueprint.split == 0) {
    return std::nullopt;
  }
  return Format("batch_invariant takes routine={},bk={}{}{} and no split", Name(fixed.routine),
                fixed.block_k, fixed.square != 0 ? Format(",tile={}", fixed.square) : "",
                fixed.pairs + blueprint.pairs > 0 ? Format(",pairs={}", fixed.pairs) : "");
}

}  // namespace

std::optional<std::string> WhyIllegal(const Problem& problem, const Blueprint& blueprint,
                                      const Target& target) {
  if (const Attention* attention = problem.attention(); attention && attention->batch_invariant) {
    if (auto why = WhyNotInvariant(*attention, blueprint, target)) return why;
  }
  if (const Attention* attention = problem.attention();
      attention && (*attention)[Operand::kDBias] && blueprint.relay != 0) {
    return "a relay cannot find the gradient of a bias; drop relay=1";
  }
  if (const Attention* attention = problem.attention();
      attention && blueprint.poly != 0 && (*attention)[Operand::kOut].dtype == DType::kF32) {
    return "an f32 output takes no poly";
  }
  if (auto why = target.WhyIllegal(NeedsOf(problem.signature(), blueprint), blueprint)) return why;
  if (blueprint.relay != 0 && blueprint.fused == 0) return "relay takes fused=1";
  return WhyNotTheseSizes(problem, blueprint);
}

void RequireLegal(const std::optional<std::string>& why_not, const Blueprint& blueprint,
                  const Target& target) {
  if (why_not)
    Refuse("blueprint {} is illegal on {}: {}", ToText(blueprint), target.name(), *why_not);
}

void RequireLegal(const Problem& problem, const Blueprint& blueprint, const Target& target) {
  RequireLegal(WhyIllegal(problem, blueprint, target), blueprint, target);
}

Blueprint BatchInvariant(const AttentionSignature& signature, const Target& target) {
  // The most demanding call with these dtypes and dims.
  AttentionSignature worst{.head_dim = signature.head_dim, .value_dim = signature.value_dim};
  for (const Operand operand :
       {Operand::kQ, Operand::kK, Operand::kV, Operand::kKTokenScales, Operand::kVTokenScales}) {
    worst.operands[operand] = {signature.operands[operand].dtype};
  }
  worst.operands[Operand::kPageTable] = {DType::kI32};
  worst.operands[Operand::kBias] = {DType::kF32};
  worst.operands[Operand::kOut] = {DType::kF16, LayoutClass::kRows};
  const std::vector<Blueprint> choices = target.SmallestBlueprints();
  return *std::find_if(choices.begin(), choices.end() - 1, [&](const Blueprint& blueprint) {
    return !target.WhyIllegal(NeedsOf(worst, blueprint), blueprint);
  });
}

}  // namespace jitattn
