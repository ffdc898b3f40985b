#pragma once

#include "compiler/kernels/attention/offsets.h"

namespace jitattn::kernels {

// Where one sequence of the batch lies: in its own batch entry, end to end with others, or in
// pages.
//
// Whatever the offsets, lengths and page table hold, it stays within the tensors. In a ragged
// batch, one more sequence, with no keys, takes the tokens past the last offsets.
class Sequence {
 public:
  Sequence() = default;
  // In a ragged batch, `own` has the tokens of the keys if it is `of_keys`, or else of the queries.
  Sequence(const Arguments& arguments, const Claim& own, bool of_keys);

  // One head's rows, from the sequence's first.
  tile::Matrix Rows(Operand operand, const tile::Expr& head) const;
  tile::Matrix Statistics(Statistic which, const tile::Expr& head) const;
  // Which row of a map serves this query, and that of the block map.
  tile::Expr RowInAMap(const tile::Expr& query) const;
  tile::Matrix MapRow(const tile::Expr& head, const tile::Expr& query) const;

  // Its queries or its keys, as if all the batch's lay end to end.
  struct Side {
    tile::Expr first;  // This and the next are i64s.
    tile::Expr of_the_batch;
    tile::Expr count;
    tile::Expr place;  // Among the sequences.
  };
  Side SideOf(bool keys) const;

  // What sums start from: NaN if the sequence's offsets or length are bad, or a page of these keys
  // is, and otherwise 0. A whole warp must ask.
  tile::Expr FirstSum(const tile::Range& keys) const;
  // Whether the key's page, if it has one, is in the pool.
  tile::Expr HasPageFor(const tile::Expr& key) const;

  // The key on its first query's diagonal.
  tile::Expr q_offset() const { return given_offset_.value_or(key_count - query_count); }

  // Drops the keys that prefix_out has taken in, if they are its own and all its queries see them.
  // A whole warp must ask.
  void PassPrefix();
  tile::Expr has_passed_prefix = tile::Bool(false);

  // Whether it is the one that takes the tokens past the last offsets.
  const tile::Expr& is_padding() const { return padding_; }

  tile::Expr batch;
  tile::Expr query_count;
  tile::Expr key_count;
  tile::Expr key_room;  // Its keys, and those past its length.

 private:
  tile::Matrix Pages(Operand operand, const tile::Expr& head) const;
  // -1 for one that is not in the pool.
  tile::Expr PageAt(const tile::Expr& sequence, const tile::Expr& entry) const;
  tile::Expr HasPagesFor(const tile::Range& keys) const;

  const Arguments* arguments_ = nullptr;
  bool of_keys_ = false;
  Claim queries_;
  Claim keys_;
  std::optional<tile::Expr> given_offset_;
  tile::Expr first_entry_ = 0;  // Of its row of the page table.
  tile::Expr padding_ = tile::Bool(false);
  tile::Expr fits_ = tile::Bool(true);  // Its length is in range, and the tables cover it.
};

}  // namespace jitattn::kernels
