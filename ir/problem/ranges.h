// Many problems in one text: "b=1..64,h=32,hkv=8,sq=1,sk=1..32768,d=128,dtype=bf16".
#pragma once

#include <vector>

#include "ir/problem/problem.h"
#include "support/text.h"

namespace jitattn {

inline constexpr size_t kMostKeysInARange = 20'000;
// A range of heads is walked one by one, since only some counts divide others.
inline constexpr int64_t kMostHeadsInARange = 1024;

// Gives a problem the key that one context would, on one target.
struct Keying {
  bool fixed = false;  // JITATTN_TUNE=fixed
  int row_alignment = 1;

  Problem operator()(Problem problem) const;
};

struct ProblemRange {
  // They differ only in their sizes, and their KV heads need not divide their heads.
  Problem least;
  Problem most;
  bool is_range = false;  // Otherwise the text was that of one problem.
  // The text left these out, so they equal the queries and the heads throughout.
  bool keys_follow = false;
  bool kv_heads_follow = false;
};

bool IsRange(const Field& field);

// Takes whatever ParseProblem does, and LEAST..MOST for a size.
ProblemRange ParseRange(std::vector<Field> given);

// For each key that a call within the range can have, a problem with that key's largest sizes in
// the range. Refuses a range with too many keys.
std::vector<Problem> OneOfEachKey(const ProblemRange& range, const Keying& keying);

}  // namespace jitattn
