#include "compiler/operations.h"

#include "compiler/kernels/append/append.h"
#include "compiler/kernels/attention/map_writer.h"
#include "compiler/kernels/backward/backward.h"
#include "compiler/kernels/forward/forward.h"
#include "compiler/kernels/forward/queue_writer.h"
#include "compiler/kernels/masks/sunk_proof.h"
#include "compiler/kernels/masks/survey.h"
#include "compiler/kernels/matmul/matmul.h"
#include "compiler/kernels/merge/merge.h"
#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/mask_map.h"

namespace jitattn {
namespace {

void EmitAttention(const kernels::KernelContext& context) {
  const kernels::Arguments& arguments = context.arguments;
  std::vector<std::pair<Phase, void (*)(const kernels::KernelContext&)>> preludes;
  if (arguments.Has(Operand::kBlockMap))
    preludes = {{Phase::kKeyRanges, kernels::WriteKeyRanges},
                {Phase::kMap, kernels::WriteBlockMap}};
  if (TakesMaskMap(arguments.signature()))
    preludes.emplace_back(Phase::kMaskMap, kernels::WriteMaskMap);
  if (TakesSunkProof(arguments.signature())) {
    preludes.emplace_back(Phase::kMagnitudes, kernels::WriteMagnitudes);
    preludes.emplace_back(Phase::kSunkProof, kernels::HideSunkSquares);
  }
  const std::function<void(size_t)> choose = [&](size_t i) {
    if (i < preludes.size()) {
      return If(
          arguments.InPhase(preludes[i].first), [&] { preludes[i].second(context); },
          [&] { choose(i + 1); });
    }
    if (arguments.signature().backward) return EmitBackward(context);
    WriteQueueOr(context, [&] { EmitForward(context); });
  };
  choose(0);
}

}  // namespace

Needs NeedsOf(const Signature& signature, const Blueprint& blueprint) {
  return Match(
      signature,
      [&](const AttentionSignature& types) {
        return types.backward ? kernels::BackwardNeeds(types, blueprint)
                              : kernels::ForwardNeeds(types, blueprint);
      },
      [](const MergeSignature&) { return kernels::MergeNeeds(); },
      [](const AppendSignature&) { return kernels::AppendNeeds(); },
      [&](const MatmulSignature& types) { return kernels::MatmulNeeds(types, blueprint); });
}

std::string KernelName(const Signature& signature, const Blueprint& blueprint) {
  const std::string_view routine = Name(blueprint.routine);
  return Match(
      signature,
      [&](const AttentionSignature& types) {
        const DType q = types.operands[Operand::kQ].dtype;
        const DType k = types.operands[Operand::kK].dtype;
        return Format("jitattn_{}_{}_{}{}_d{}{}", types.backward ? "backward" : "forward", routine,
                      Name(q), k != q ? Format("_{}", Name(k)) : "", types.head_dim,
                      types.value_dim != types.head_dim ? Format("_dv{}", types.value_dim) : "");
      },
      [&](const MergeSignature& types) {
        return Format("jitattn_merge_{}_{}_d{}", routine, Name(types.parts), types.value_dim);
      },
      [&](const AppendSignature& types) {
        return Format("jitattn_append_{}_{}_d{}", routine, Name(types.dtypes[appended::kKPages]),
                      types.head_dim);
      },
      [&](const MatmulSignature& types) {
        return Format("jitattn_matmul_{}_{}", routine, Name(types[kFactorA].dtype));
      });
}

void EmitKernel(const Module& module, const Blueprint& blueprint, tile::Primitives& target) {
  tile::Mark(kernels::phases::kSetUp);
  Match(
      module.signature(),
      [&](const AttentionSignature&) { EmitAttention({module, blueprint, target}); },
      [&](const MergeSignature& types) { kernels::EmitMerge(types, target); },
      [&](const AppendSignature& types) { kernels::EmitAppend(types, target); },
      [&](const MatmulSignature& types) { kernels::EmitMatmul(types, blueprint, target); });
}

}  // namespace jitattn
