#include "compiler/launch/attention_args.h"

#include <cmath>

#include "support/integers.h"

namespace jitattn {

void SetDims(const Attention& problem, AttentionKernelArgs& args) {
  const AttentionSignature& signature = problem.signature;
  const auto tokens = [&](Operand operand, int64_t length) {
    return std::min(length * (signature.IsRagged(operand) ? problem.batch : 1), kMaxExtent);
  };
  args.batch = problem.batch;
  args.heads = problem.heads;
  args.kv_heads = problem.kv_heads;
  args.group = Divisor(problem.group());
  args.queries = tokens(Operand::kQ, problem.queries);
  args.keys = tokens(Operand::kK, problem.keys);
  if (signature.IsPaged(Operand::kK)) {
    args.page_size = Divisor(problem.page_size);
    if (signature.has_uneven_keys()) args.keys = RoundUp(problem.keys, problem.page_size);
    args.pages = std::min(problem.batch * CeilDiv(problem.keys, problem.page_size), kMaxExtent);
  }
  args.covered_queries = problem.queries;
  args.covered_keys = problem.keys;
  // That of a bias which all sequences and heads share, as most callers' do.
  const bool one_row = problem[Operand::kBias].layout == LayoutClass::kSharedRow;
  args.d_bias_extents = {1, 1, one_row ? 1 : args.covered_queries, args.covered_keys};
  args.window_left = problem.window_left;
  args.window_right = problem.window_right;
  args.scale = 1 / std::sqrt(std::max<double>(signature.head_dim, 1));
  args.out_gain = 1;
  args.numbers = problem.numbers;
  args.listed_keys = problem.listed_keys;
  args.q_offset = problem.q_offset.value_or(0);
}

std::array<int64_t, 4> Extents(const AttentionSignature& signature, const AttentionKernelArgs& args,
                               Operand operand) {
  using enum OperandInfo::Shape;
  const int64_t batch = signature.IsRagged(operand) ? 1 : args.batch;
  const int64_t columns =
      StoredWidth(signature.operands[operand].dtype, signature.Columns(operand));
  switch (Info(operand).shape) {
    case kQueryRows:
    case kPerQuery:
      return {batch, args.heads, args.queries, columns};
    case kKeyLists:
      return {batch, args.kv_heads, args.queries, args.listed_keys};
    case kKeyRows:
    case kPerKey:
      if (signature.IsPaged(operand))
        return {args.pages, args.kv_heads, args.page_size.value, columns};
      return {batch, args.kv_heads, args.keys, columns};
    case kScores:
      if (IsGradient(operand)) {
        const auto [entries, heads, queries, keys] = args.d_bias_extents;
        return {entries, heads, queries, keys};
      }
      return {batch, args.heads, args.covered_queries, args.covered_keys};
    case kPerSequence:
      return {batch, 1, 1, 1};
    case kOffsets:
      return {batch + 1, 1, 1, 1};
    case kPages:
      return {batch, CeilDiv(args.keys, std::max(args.page_size.value, 1)), 1, 1};
    case kPerKvHead:
      return {batch, args.kv_heads, 1, 1};
    case kPerHead:
    case kMap:  // See MapExtents.
      break;
  }
  return {batch, args.heads, 1, 1};
}

}  // namespace jitattn
