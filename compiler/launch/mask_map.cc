#include "compiler/launch/mask_map.h"

#include "compiler/launch/block_map.h"
#include "ir/modifiers/modifiers.h"
#include "support/integers.h"

namespace jitattn {
namespace {

bool Varies(const Attention& problem, const AttentionKernelArgs& args, Operand operand, int dim) {
  return problem[operand] && args.tensors[operand].strides[dim] != 0;
}

}  // namespace

MaskMapShape::MaskMapShape(const Attention& problem, const AttentionKernelArgs& args) {
  const AttentionSignature& signature = problem.signature;
  if (!TakesMaskMap(signature) || args.covered_keys < kMapBlock) return;
  const auto either_varies = [&](int dim) {
    return Varies(problem, args, Operand::kMask, dim) || Varies(problem, args, Operand::kBias, dim);
  };
  // Only the keys within a query's limits are surveyed.
  const bool limits_differ = signature.has_uneven_keys() || problem[Operand::kDiagonal] ||
                             (problem.modifiers != nullptr &&
                              problem.modifiers->bounds.band.DependsOn(Use(attn::Input::kBatch)));
  const bool ragged = signature.IsRagged(Operand::kQ);
  entries = !ragged && (limits_differ || either_varies(0)) ? args.batch : 1;
  heads = either_varies(1) ? args.heads : 1;
  rows = RowsInAMap(signature, args);
  columns = CeilDiv(args.covered_keys, kKeysInACell);
  if (1.0 * entries * heads * rows * columns > args.masks.most_cells) *this = {};
}

bool IsWorthAMaskMap(const Attention& problem, const AttentionKernelArgs& args,
                     const Blueprint& blueprint) {
  // About 50 microseconds of a CPU's core.
  constexpr double kLeastCpuFlops = 4e6;
  // A GPU's launch takes as long as a few blocks of keys.
  constexpr int kLeastGpuKeys = 256;
  // One row shows that a bias is dense, which is much of it if it has few.
  constexpr int kLeastRowsOfAHead = 16;
  if (args.masks.at_any_size != 0) return true;
  // Whether a hidden NaN in V reached a row would depend on the rows beside it.
  if (problem.batch_invariant) return false;
  if (Varies(problem, args, Operand::kBias, 1) && problem.queries < kLeastRowsOfAHead) return false;
  if (blueprint.lanes == 1) return problem.keys > kLeastGpuKeys;
  const double pairs = 1.0 * problem.batch * problem.heads *
                       RoundUp(problem.queries, blueprint.lanes) * problem.keys;
  return problem.keys > kMapBlock &&
         2 * pairs * (problem.signature.head_dim + problem.signature.value_dim) >= kLeastCpuFlops;
}

bool IsWorthASunkProof(const Attention& problem, const AttentionKernelArgs& args) {
  // The proof reads all of K and V, which is most of what a call with few queries does.
  constexpr int kLeastRowsForAKey = 64;
  const double most_rows =
      1.0 * args.batch * args.heads * std::max(args.covered_queries, args.covered_keys);
  if (most_rows / kMeasuredRows > kMaxExtent / 2.0) return false;
  // A score modifier may give any number, and a mask modifier may hide all but the sunk keys.
  return TakesSunkProof(problem.signature) && problem.modifiers == nullptr &&
         (args.masks.at_any_size != 0 || problem.queries * problem.group() >= kLeastRowsForAKey);
}

}  // namespace jitattn
