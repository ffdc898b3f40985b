// The even batch that stands for an uneven one.
#pragma once

#include <optional>

#include "ir/problem/attention.h"

namespace jitattn {

// What a call's tensors can hold, as in AttentionKernelArgs.
struct Room {
  int64_t sequences;
  int64_t queries;
  int64_t keys;
};

// max_seqlen_q and max_seqlen_k. Zero for none.
struct Hints {
  int64_t queries = 0;
  int64_t keys = 0;
};

// Of all the sequences of a batch.
struct Lengths {
  int64_t sequences = 0;
  int64_t queries = 0;
  int64_t longest_queries = 0;
  int64_t keys = 0;
  int64_t longest_keys = 0;
  double pairs = 0;  // Of a query and a key in the same sequence.
};

// Sets the batch, the queries, the keys and the spread. Hints come first, because a plan or a call
// on a GPU has nothing else and should find the same key. The room is the last resort.
void SetSizes(Attention& problem, const Room& room, const Hints& hints,
              const std::optional<Lengths>& lengths);

Spread SpreadOf(const Attention& problem, const Room& room, const Lengths& lengths);

}  // namespace jitattn
