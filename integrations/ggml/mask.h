// Finds the shape in ggml's dense mask, so that jitattn skips what it hides.
#ifndef JITATTN_INTEGRATIONS_GGML_MASK_H_
#define JITATTN_INTEGRATIONS_GGML_MASK_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "node.h"

namespace jitattn::ggml {

struct Range {
  int64_t first = 0, count = 0;
  int64_t end() const { return first + count; }
};

// The part of a node that one call computes.
struct Piece {
  Range slices, queries, keys;
  bool causal = false;           // The last query sees the last key.
  int64_t window = 0;            // If not 0, the most keys that a query sees.
  std::vector<int32_t> lengths;  // How many of `keys` each slice has.
  // The row of k and v for the first key, if the others follow it. Otherwise see Verdict::pages.
  std::optional<int64_t> first_cell;
};

struct Verdict {
  static constexpr int64_t kBlock = 32;

  std::vector<Piece> pieces;
  std::vector<int32_t> pages;  // [slices, keys]: the node's cells, with real ones for padding.

  // These three come with one piece, which has every slice and query. Keys count from its first.
  bool needs_values = false;          // The mask must be added to the scores.
  std::vector<uint8_t> shown_blocks;  // [slices, queries / kBlock, keys / kBlock], or empty
  std::vector<int32_t> listed_keys;   // [slices, queries, n], or empty
};

// Reads all of the node's mask and cells. The verdict serves any node with the same mask, cells,
// slices, queries and keys, and as many rows in k.
Verdict Judge(const Node& node);

constexpr int64_t Blocks(int64_t count) { return (count + Verdict::kBlock - 1) / Verdict::kBlock; }

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_MASK_H_
