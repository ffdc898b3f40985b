#pragma once

#include "compiler/kernels/attention/key_list.h"
#include "compiler/kernels/attention/sequence.h"
#include "compiler/launch/scheduler.h"

namespace jitattn::kernels {

// What one block works on: some rows of one sequence, and the memory that goes with them.
//
// A row is one query of one head. A *packed* item takes the heads that share a KV head in turn:
//
//   row     0  1  2  3  4  5
//   query   0  0  0  1  1  1
//   head    6  7  8  6  7  8      (KV head 2, in groups of 3)
//
// A *transposed* item's rows are the keys of one KV head, and it walks the queries. Its tiles, and
// the names below, still call its rows queries and what it walks keys.
class WorkItem {
 public:
  WorkItem(const Arguments& arguments, const tile::Expr& index, const Blueprint& blueprint,
           bool transposed = false);

  bool transposed() const { return transposed_; }
  // Of what it walks.
  tile::Expr key_count() const {
    if (list) return list->size();
    return transposed_ ? sequence.query_count : sequence.key_count;
  }
  // The same item, once it has read its list of keys or passed a shared prefix. A whole warp must
  // ask.
  WorkItem WithKeysFound() const;
  // A transposed item, as it walks this member of its group of query heads.
  WorkItem ForMember(const tile::Expr& member) const;
  bool packed() const { return blueprint_.pack != 0; }
  // Whether this index has any rows. A ragged batch has spare ones.
  tile::Expr exists() const;
  // Of the block's warps, those that have rows, and this one's.
  tile::Expr BusyWarps() const;
  tile::Range WarpRows() const;
  // Where each warp has a KV head of its own, this one's among them, and otherwise 0.
  tile::Expr HeadInBlock() const;
  // The same item, as that warp would see it.
  WorkItem ForHead(const tile::Expr& head_in_block) const;

  tile::Expr QueryOf(const tile::Expr& row) const;
  tile::Range QueriesOf(const tile::Range& some_rows) const;
  tile::Expr HeadOf(const tile::Expr& row) const;
  // Those of the whole block, or of this warp alone.
  tile::Range Heads(bool whole_block) const;
  // Each element's row, in the sequence.
  tile::Tile RowsIn(const tile::Layout& layout) const;
  // And its key, in a block that starts at `first`.
  tile::Tile KeysIn(const tile::Layout& layout, const tile::Expr& first) const;
  // `value(head)` for each row, with no work for each if they share one.
  tile::Tile ByHead(const tile::Layout& layout,
                    const std::function<tile::Expr(const tile::Expr&)>& value) const;

  // Rows count from this block's first.
  tile::Matrix QueryRows(Operand operand) const;
  // K or V, of which only `keys` may be read.
  tile::Matrix KeyRows(Operand operand, const tile::Range& keys) const;
  // A mask or a bias, whose columns count from `first_key`.
  tile::Matrix ScoreRows(Operand operand, const tile::Expr& first_key,
                         const tile::Range& columns) const;

  // What q . k and the normalised output are multiplied by.
  tile::Expr ScoreScale(const tile::Expr& head) const;
  tile::Expr OutputScale(const tile::Expr& head) const;

  Sequence sequence;
  std::optional<KeyList> list;  // With one, what the names here call keys are its slots.
  tile::Range rows;
  tile::Range room;  // The rows, and for a transposed item those past its sequence's length.

 private:
  tile::Expr KvHead() const { return kv_head_ + HeadInBlock(); }
  tile::Expr FirstHead() const { return packed() ? KvHead() * arguments_.group.value : head_; }
  tile::Expr Times(const tile::Expr& value, Operand scale, const tile::Expr& of_head) const;

  const Arguments& arguments_;
  const Blueprint& blueprint_;
  bool transposed_;
  tile::Expr head_;
  tile::Expr kv_head_;
};

// For a blueprint that has a queue.
WorkQueue QueueOf(const Arguments& arguments, const Blueprint& blueprint);

// Runs `body` on each share of the work items that falls to this block. `uneven` says that a head's
// items differ in length.
void ForEachShare(const Arguments& arguments, const Blueprint& blueprint, bool uneven,
                  const std::function<void(const Share&)>& body);

}  // namespace jitattn::kernels
