// Which blocks of scores the masks hide or show whole, beyond what their limits say.
#pragma once

#include "compiler/kernels/attention/evaluator.h"
#include "compiler/kernels/attention/map_row.h"
#include "compiler/kernels/attention/range_tree.h"
#include "compiler/launch/mask_map.h"
#include "ir/term/intervals.h"
#include "ir/term/mask_bounds.h"

namespace jitattn::kernels {

// A block of one sequence's scores. It has heads and queries, but perhaps no keys.
struct Extent {
  tile::Range heads;
  tile::Range queries;
  tile::Range keys;
};

// The inputs of attn::BlockTests.
Bindings CornersOf(const Extent& block);

class Sparsity {
 public:
  // It takes the block map's word, if there is one, in place of interval analysis.
  Sparsity(const Arguments& arguments, const WorkItem& item, const attn::Term& mask);

  // Whether any block could ever be skipped.
  bool skips() const { return mapped_ || has_tensors_ || !tests_.may.Is(attn::Bool(true)); }
  // By the term alone.
  Sight Of(const Extent& block) const;
  // By the mask map: whether any of the block's squares may have any of these MaskMarks.
  tile::Expr HasMark(const Extent& block, int marks) const;
  // By both.
  tile::Expr MayShow(const Extent& block) const;
  // The block's keys, less whole hidden squares at either end.
  tile::Range Trimmed(const Extent& block) const;
  // The keys of a whole work item, less long runs at either end that the block map hides.
  tile::Range Reach(const Extent& item) const;
  // For an item that is not transposed. A transposed one's Reach reads this, in a later launch.
  void WriteRowSpans() const;

 private:
  void ForEachRow(const tile::Range& heads, const tile::Range& queries,
                  const std::function<void(const MapRow&)>& visit) const;
  tile::Range SpanOfRows(const tile::Range& heads, const tile::Range& queries) const;

  const Arguments& arguments_;
  const WorkItem& item_;
  const bool mapped_;
  const bool has_tensors_;
  const bool by_head_;
  const attn::BlockTests tests_;
  const Evaluator evaluate_;
};

}  // namespace jitattn::kernels
