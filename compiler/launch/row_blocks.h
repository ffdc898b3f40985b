// How work items are numbered. The host counts them with int64_t and the kernel finds its own with
// tile::Expr, so the two cannot disagree.
#pragma once

#include <optional>
#include <string>

#include "ir/problem/limits.h"

namespace jitattn {

// Blocks of `size` rows, numbered by slot, then head, then batch entry.
//
// A ragged batch is one entry. Its sequence s takes slots from s + (its first row / size), which
// leaves room for all its blocks and needs no lookup table. The spare slots find nothing to do.
template <typename Int>
struct RowBlocks {
  // `rows` are those of one head of a sequence, or of the whole batch if it is ragged.
  RowBlocks(const Int& batch, const Int& all_heads, const Int& rows, int block_rows,
            bool is_ragged = false, int heads_in_a_block = 1)
      : size(block_rows),
        ragged(is_ragged),
        slots(ragged ? rows / size + batch + 1 : (rows + (size - 1)) / size),
        heads((all_heads + (heads_in_a_block - 1)) / heads_in_a_block),
        entries(ragged ? Int(1) : batch) {}

  // For a ragged batch of which only sequences of up to `most_rows` have work, if `applies` is 1.
  // Each sequence then takes the same number of slots, and none is spent on a long one's rows.
  void KeepToShort(const Int& applies, const Int& batch, const Int& rows, const Int& most_rows) {
    row_weight = 1 - applies;
    sequence_weight = 1 + applies * ((most_rows - 1) / size);
    slots = FirstSlot(batch + 1, rows);
  }

  Int count() const { return slots * heads * entries; }

  Int SlotOf(const Int& index) const { return index % slots; }
  Int HeadOf(const Int& index) const { return index / slots % heads; }
  Int EntryOf(const Int& index) const { return index / slots / heads; }
  Int IndexOf(const Int& entry, const Int& head, const Int& slot) const {
    return (entry * heads + head) * slots + slot;
  }
  Int FirstSlot(const Int& sequence, const Int& first_row) const {
    return sequence * sequence_weight + first_row * row_weight / size;
  }

  int size;
  bool ragged;
  Int slots;
  Int heads;
  Int entries;
  Int sequence_weight = 1;
  Int row_weight = 1;
};

inline std::optional<std::string> WhyTooManyBlocks(int64_t blocks) {
  if (blocks <= kMaxExtent) return std::nullopt;
  return Format("it needs {} blocks and the limit is {}; split the batch", blocks, kMaxExtent);
}

}  // namespace jitattn
