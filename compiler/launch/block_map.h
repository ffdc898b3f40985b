// How a block map is laid out, and the trees of ranges that go with it. All take memory in
// proportion to the tokens, whatever the sequences' lengths turn out to be.
//
// A row of the map serves kMapBlock queries. It starts with the span of keys that they may see, and
// its words then share that span out, 16 squares to a word. A square is kMapBlock keys wide unless
// the span is too long for that.
#pragma once

#include "compiler/launch/attention_args.h"

namespace jitattn {

enum MapHeader : uint8_t {
  kSpanBegin,
  kSpanEnd,
  kSquareBits,  // A square is 2 to this power keys wide.
  kMapHeaderWords,
};
inline constexpr int kSquaresInAWord = kKeysInAMapWord / kMapBlock;

// A ragged batch is one entry, in which sequence s has rows from s + (its first query / kMapBlock).
int64_t RowsInAMap(const AttentionSignature& signature, const AttentionKernelArgs& args);
// Batch entries and heads that the mask cannot tell apart share one.
std::array<int64_t, 4> MapExtents(const Attention& problem, const AttentionKernelArgs& args);
// For a map that is stored without gaps.
std::array<int64_t, 4> MapStrides(const std::array<int64_t, 4>& extents);
// Enough for that, and for the map of any call with no longer lengths.
int64_t MostMapWords(const Attention& problem, const AttentionKernelArgs& args);

// The words that cover some keys, of which there is at least one.
template <typename Int>
Int WordsOver(const Int& keys, const Int& square_bits) {
  return ((keys - 1) >> square_bits) / kSquaresInAWord + 1;
}

// A tree's nodes each hold the least and the greatest value of something over a run of tokens. The
// runs of each level are 16 times as long as those of the level below, and a level is named by the
// log2 of that length.
inline constexpr int kSquareLevel = 5;
inline constexpr int kLevelStep = 4;
inline constexpr int kWordLevel = kSquareLevel + kLevelStep;
inline constexpr int kTopLevel = kWordLevel + 2 * kLevelStep;
static_assert(1 << kSquareLevel == kMapBlock && 1 << kWordLevel == kKeysInAMapWord);
inline constexpr int kRangeBytes = 2 * sizeof(int64_t);

// Where a sequence's nodes start among those of a level. It has some only if it is longer than one
// run, so this leaves room for them all.
template <typename Int>
Int FirstNode(const Int& first_token, const Int& level) {
  return (first_token >> level) * 2;
}
// Where a level starts in a tree, which leaves room for those above it.
template <typename Int>
Int LevelStart(const Int& tokens, const Int& level) {
  return FirstNode(tokens, level) / 8;
}
template <typename Int>
Int NodesInATree(const Int& tokens, const Int& lowest_level) {
  return LevelStart(tokens, lowest_level) + FirstNode(tokens, lowest_level);
}

// Pages may have room for far more keys than they hold, so their trees are coarser.
inline int LowestKeyLevel(const AttentionSignature& signature) {
  return signature.IsPaged(Operand::kK) ? kWordLevel : kSquareLevel;
}

// Of the trees over what the mask reads for each key, from which the map is built. It is 0 where
// they would save nothing.
size_t KeyRangesBytes(const Attention& problem, const AttentionKernelArgs& args);
// Of the trees over the rows' spans, by which the backward pass finds the queries that see a key.
size_t RowSpansBytes(const Attention& problem, const AttentionKernelArgs& args);

}  // namespace jitattn
