#include "ir/problem/kernel_fit.h"

#include "ir/modifiers/modifiers.h"

namespace jitattn {
namespace {

// Erases what one kernel can vary, and the operands' types. Whatever is left must match, so a new
// field is compared without being listed.
Attention FeaturesOf(Attention problem) {
  problem.signature.operands = {};
  problem.signature.aligned = problem.signature.v_in_k = false;
  problem.batch = problem.heads = problem.kv_heads = problem.queries = problem.keys = 0;
  problem.page_size = problem.listed_keys = problem.shared_prefix = 0;
  problem.q_offset.reset();
  for (int64_t* side : {&problem.window_left, &problem.window_right}) {
    if (*side != kNoLimit) *side = 0;
  }
  if (problem.modifiers != nullptr) problem.modifiers = problem.modifiers->canonical;
  problem.numbers = {};
  problem.visible = 1;
  problem.spread = {};
  return problem;
}

bool Implies(LayoutClass known, LayoutClass assumed) {
  return assumed == known || assumed == LayoutClass::kStrided ||
         (assumed == LayoutClass::kRows && known == LayoutClass::kDense);
}

}  // namespace

bool KernelFits(const Attention& compiled_for, const Attention& problem,
                absl::FunctionRef<bool(Operand, LayoutClass)> has_layout) {
  if (FeaturesOf(problem) != FeaturesOf(compiled_for)) return false;
  if (compiled_for.signature.v_in_k && !problem.signature.v_in_k) return false;
  if (compiled_for.signature.aligned && !problem.signature.aligned) return false;
  return std::ranges::all_of(kOperands, [&](Operand operand) {
    const TensorType assumed = compiled_for[operand];
    return problem[operand].dtype == assumed.dtype &&
           (!assumed || has_layout(operand, assumed.layout));
  });
}

bool KernelFits(const Problem& compiled_for, const Problem& problem) {
  const Attention* attention = problem.attention();
  if (attention == nullptr || compiled_for.attention() == nullptr)
    return problem.signature() == compiled_for.signature();
  return KernelFits(*compiled_for.attention(), *attention,
                    [&](Operand operand, LayoutClass assumed) {
                      return Implies((*attention)[operand].layout, assumed);
                    });
}

}  // namespace jitattn
