#include "compiler/launch/block_map.h"

#include <algorithm>

#include "ir/modifiers/modifiers.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// The words that the rows of one entry and head share. They keep squares kMapBlock wide over spans
// of 65,536 keys, and over all the keys of a sequence with few queries.
int64_t WordBudget(const AttentionSignature& signature, const AttentionKernelArgs& args) {
  constexpr int kWordsForAToken = 4;
  const int64_t words = CeilDiv(args.keys, kKeysInAMapWord);
  const bool joins_keys = signature.IsRagged(Operand::kQ) && !signature.IsRagged(Operand::kK);
  return kWordsForAToken * (args.queries + words * (joins_keys ? args.batch : 1));
}

int64_t TreeBytes(int64_t tokens, int64_t lowest_level, int ranges) {
  return NodesInATree(tokens, lowest_level) * ranges * kRangeBytes;
}

}  // namespace

int64_t RowsInAMap(const AttentionSignature& signature, const AttentionKernelArgs& args) {
  return signature.IsRagged(Operand::kQ) ? args.queries / kMapBlock + args.batch
                                         : CeilDiv(args.queries, kMapBlock);
}

std::array<int64_t, 4> MapExtents(const Attention& problem, const AttentionKernelArgs& args) {
  const attn::Term& mapped = problem.modifiers->bounds.rest;
  const bool ragged = problem.signature.IsRagged(Operand::kQ);
  const bool by_batch = mapped.DependsOn(Use(attn::Input::kBatch)) ||
                        problem.signature.has_uneven_keys() || problem[Operand::kDiagonal];
  const int64_t rows = RowsInAMap(problem.signature, args);
  const int64_t words =
      std::min<int64_t>(CeilDiv(args.keys, kKeysInAMapWord),
                        CeilDiv(WordBudget(problem.signature, args), std::max<int64_t>(rows, 1)));
  return {by_batch && !ragged ? args.batch : 1,
          mapped.DependsOn(Use(attn::Input::kHead)) ? args.heads : 1, rows,
          kMapHeaderWords + words};
}

std::array<int64_t, 4> MapStrides(const std::array<int64_t, 4>& extents) {
  const auto [batch, heads, rows, words] = extents;
  return {batch > 1 ? heads * rows * words : 0, heads > 1 ? rows * words : 0, words, 1};
}

int64_t MostMapWords(const Attention& problem, const AttentionKernelArgs& args) {
  const auto [batch, heads, rows, words] = MapExtents(problem, args);
  return batch * heads *
         (rows * kMapHeaderWords + std::min(rows * CeilDiv(args.keys, kKeysInAMapWord),
                                            rows + WordBudget(problem.signature, args)));
}

size_t KeyRangesBytes(const Attention& problem, const AttentionKernelArgs& args) {
  const AttentionSignature& signature = problem.signature;
  const attn::Term& mapped = problem.modifiers->bounds.rest;
  if (args.queries <= kMapBlock || args.keys <= kKeysInAMapWord ||
      !mapped.DependsOn(attn::kUsesTable) || !mapped.DependsOn(Use(attn::Input::kKey))) {
    return 0;
  }
  const auto [entries, heads, rows, words] = MapExtents(problem, args);
  const int64_t sequences = signature.IsRagged(Operand::kK)   ? 1
                            : signature.IsRagged(Operand::kQ) ? args.batch
                                                              : entries;
  return heads *
         TreeBytes(sequences * args.keys, LowestKeyLevel(signature), attn::kMostRangedParts);
}

size_t RowSpansBytes(const Attention& problem, const AttentionKernelArgs& args) {
  if (!problem.signature.backward) return 0;
  const int64_t sequences = problem.signature.IsRagged(Operand::kQ) ? 1 : args.batch;
  return args.heads * TreeBytes(sequences * args.queries, kWordLevel, 1);
}

}  // namespace jitattn
