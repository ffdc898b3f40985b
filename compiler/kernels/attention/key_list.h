#pragma once

#include "compiler/kernels/attention/sequence.h"

namespace jitattn::kernels {

// One query's row of key_indices. Its entries are *slots*, which a work item walks in place of
// keys.
//
// A slot without a key stands for the last key that is listed, so no other key is ever read.
class KeyList {
 public:
  // A whole warp must ask. It reads nothing unless the query `exists`.
  KeyList(const Arguments& arguments, const Sequence& sequence, const tile::Expr& kv_head,
          const tile::Expr& query, const tile::Expr& exists);

  // Up to the last slot that has a key.
  const tile::Expr& size() const { return size_; }
  // These two take a slot or a vector of them, in a list that is not empty.
  tile::Expr KeyAt(const tile::Expr& slot) const;
  tile::Expr Has(const tile::Expr& slot) const { return (slot < size_) & IsKey(Entry(slot)); }
  // Whether each of these slots, and if `to_the_end` each later one, is -1 or a key with a page.
  // A whole warp must ask.
  tile::Expr IsSound(const tile::Range& slots, const tile::Expr& to_the_end) const;
  // Whether a slot before size() may lack a key, among those that IsSound was asked about.
  tile::Expr may_have_gaps() const { return has_gaps_ ? has_gaps_->Get() : tile::Bool(true); }

 private:
  tile::Expr Entry(const tile::Expr& slot) const;
  tile::Expr IsKey(const tile::Expr& entry) const {
    return (entry >= 0) & (entry < sequence_.key_count);
  }

  Sequence sequence_;
  tile::Matrix row_;
  tile::Expr room_;
  tile::Expr size_;
  tile::Expr last_key_;
  std::optional<tile::Variable> has_gaps_;  // Where lanes are threads.
};

}  // namespace jitattn::kernels
