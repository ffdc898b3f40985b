// Interval analysis: from a mask over one element, two conditions over a whole block.
//
//   mask   q / 64 == kv / 64
//   may    q / 64 <= last_kv / 64 && kv / 64 <= last_q / 64     If false, every element is hidden.
//   must   last_q / 64 <= kv / 64 && last_kv / 64 <= q / 64     If true, none is.
//
// They are terms too, so kernels and the host evaluate the same analysis.
#pragma once

#include "ir/term/term.h"

namespace jitattn::attn {

struct BlockTests {
  Term may;
  Term must;
};

// A part of a mask that looks up a table by the query alone, or by the key alone. Its range over a
// block cannot be worked out from the block's corners, but it can be measured.
struct RangedPart {
  Term term;
  // These stand for its least and its greatest value, which are both NaN if any value is.
  Term low;
  Term high;
};
inline constexpr int kMostRangedParts = 4;  // For each of the two inputs.
std::vector<RangedPart> RangedParts(const Term& mask, Input input);

// The block runs from (kHead, kQuery, kKey) to (kLastHead, kLastQuery, kLastKey), inclusive. If
// `ranged`, whoever evaluates the tests must supply the ends of each of the RangedParts.
BlockTests TestsOverBlock(const Term& mask, bool ranged = false);

}  // namespace jitattn::attn
