#include "ir/problem/key.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>
#include <string_view>
#include <type_traits>

#include "ir/modifiers/modifiers.h"
#include "support/integers.h"

namespace jitattn {
namespace {

int64_t PowerOfTwo(int64_t value, int64_t least) {
  return std::min<int64_t>(std::bit_ceil<uint64_t>(std::max(value, least)), kMaxExtent);
}

// Query tiles are padded, so short lengths need fine steps. Past 1024 the padding is small.
int64_t QueryBucket(int64_t queries) {
  const int64_t ceiling = PowerOfTwo(queries, 1);
  if (queries <= 16 || queries > 1024) return ceiling;
  return RoundUp(queries, std::max<int64_t>(16, ceiling / 8));
}

int64_t WindowBucket(int64_t window) {
  return window == kNoLimit ? kNoLimit : PowerOfTwo(window, 32);
}

Attention Bucket(Attention key) {
  // Only the number of KV heads in the whole batch, and the size of a group, matter.
  key.batch = PowerOfTwo(key.batch * key.kv_heads, 1);
  key.heads = PowerOfTwo(key.group(), 1);
  key.kv_heads = 1;
  key.queries = QueryBucket(key.queries);
  key.keys = PowerOfTwo(key.keys, 64);
  key.window_left = WindowBucket(key.window_left);
  key.window_right = WindowBucket(key.window_right);
  // No value of a table or a number is part of it, so changing one compiles nothing.
  if (key.modifiers != nullptr) key.modifiers = key.modifiers->canonical;
  key.numbers = {};
  key.visible = 1;
  key.spread = {};
  if (key.signature.lists_keys()) key.listed_keys = PowerOfTwo(key.listed_keys, 64);
  key.q_offset.reset();
  key.shared_prefix = 0;
  return key;
}

// It has one kernel for all sizes.
Append Bucket(const Append& problem) { return {problem.signature}; }

Merge Bucket(const Merge& problem) {
  return {.signature = problem.signature,
          .batch = PowerOfTwo(problem.batch * problem.heads, 1),
          .rows = QueryBucket(problem.rows),
          .parts = problem.parts};
}

// As many submatrices of about the same size, all equal.
Matmul Bucket(const Matmul& problem) {
  constexpr int64_t kMostCounted = 16;
  Matmul key{problem.signature};
  for (const Dim dim : kDims) {
    const int64_t count = std::min(PowerOfTwo(problem.partition[dim].size(), 1), kMostCounted);
    const int64_t total = PowerOfTwo(problem.partition.Total(dim), count);
    key.partition[dim].assign(count, total / count);
  }
  return key;
}

template <typename Plain>
std::string_view BytesOf(const Plain& value) {
  static_assert(std::has_unique_object_representations_v<Plain>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

Problem KeyOf(const Problem& problem) {
  return Match(problem, [](const auto& each) { return Problem(Bucket(each)); });
}

Problem FixedKeyOf(const Problem& problem) {
  // More cannot change a ranking, and rounding up must not pass the limit on blocks.
  constexpr int64_t kMostHeads = 1 << 20;
  const Attention* attention = problem.attention();
  if (attention == nullptr) return KeyOf(problem);
  Attention key = Bucket(*attention);
  key.heads = attention->heads;
  key.kv_heads = attention->kv_heads;
  key.batch = std::min(PowerOfTwo(attention->batch, 1),
                       CeilDiv(kMostHeads, std::max<int64_t>(attention->heads, 1)));
  return key;
}

size_t Hash(const Problem& problem) {
  return Match(
      problem,
      [](const Attention& each) {
        return absl::HashOf(BytesOf(each.signature), each.causal, each.window_left, each.batch,
                            each.heads, each.queries, each.keys, each.modifiers,
                            each.modifiers != nullptr ? BytesOf(each.numbers) : "");
      },
      [](const Merge& each) {
        return absl::HashOf(BytesOf(each.signature), each.batch, each.heads, each.rows, each.parts);
      },
      [](const Append& each) {
        return absl::HashOf(BytesOf(each.signature), each.batch, each.heads, each.rows);
      },
      [](const Matmul& each) {
        return absl::HashOf(BytesOf(each.signature), each.m(), each.n(), each.k());
      });
}

}  // namespace jitattn
