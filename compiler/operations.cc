#include "compiler/operations.h"

#include "compiler/kernels/append/append.h"
#include "compiler/kernels/attention/map_writer.h"
#include "compiler/kernels/backward/backward.h"
#include "compiler/kernels/forward/forward.h"
#include "compiler/kernels/forward/queue_writer.h"
#include "compiler/kernels/matmul/matmul.h"
#include "compiler/kernels/merge/merge.h"
#include "compiler/kernels/steps/phases.h"

namespace jitattn {
namespace {

void EmitAttention(const kernels::KernelContext& context) {
  const kernels::Arguments& arguments = context.arguments;
  const auto attend = [&] {
    if (arguments.signature().backward) return EmitBackward(context);
    WriteQueueOr(context, [&] { EmitForward(context); });
  };
  if (!arguments.Has(Operand::kBlockMap)) return attend();
  If(
      arguments.InPhase(Phase::kKeyRanges), [&] { WriteKeyRanges(context); },
      [&] { If(arguments.InPhase(Phase::kMap), [&] { WriteBlockMap(context); }, attend); });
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
