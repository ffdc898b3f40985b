#pragma once

#include <bit>

#include "compiler/contract/needs.h"
#include "compiler/targets/cpu/microkernel.h"

namespace jitattn {

// What the dot routine's two products agree on.
struct DotPlan {
  // The held rows that a microkernel takes, so that it has registers for two vectors of each.
  int strip() const { return std::min(blueprint.warp_rows(), std::max(blueprint.lanes / 2, 4)); }
  // Whether a stream is read as words, each a pair of bf16. Parting those into their even and odd
  // columns takes half the work of widening them in order.
  bool ReadsWords(const ElementFormat& format, int width) const {
    return format == DType::kBF16 && width % (2 * blueprint.lanes) == 0;
  }
  // The first of the rows to take in place of these, in a block with this range. After a few even
  // steps a core fetches the next ones too, and past a page's end those are wasted. A Gray code
  // takes no two equal steps in a row.
  tile::Expr Visited(const tile::Step& rows, const tile::Range& range) const {
    const bool is_free = blueprint.ordered == 0 && std::has_single_bit<unsigned>(blueprint.block_k);
    if (!paged || !is_free) return rows.first;
    const tile::Expr turn = rows.first / rows.count;
    return Select(range.size() == blueprint.block_k, (turn ^ turn >> 1) * rows.count, rows.first);
  }

  Blueprint blueprint;
  MultiplyAdd multiply_add;
  bool paged = false;
};

}  // namespace jitattn
