#include "compiler/kernels/attention/sequence.h"

#include <cmath>

namespace jitattn::kernels {

using tile::Expr;
using tile::Matrix;

Sequence::Sequence(const Arguments& arguments, const Claim& own, bool of_keys)
    : batch(own.sequence),
      query_count(arguments.queries),
      key_count(arguments.keys),
      arguments_(&arguments),
      of_keys_(of_keys) {
  if (arguments.Has(of_keys ? Operand::kKOffsets : Operand::kQOffsets)) {
    padding_ = own.sequence >= arguments.batch;
    batch = Min(own.sequence, arguments.batch - 1);
  }
  if (arguments.Has(Operand::kQOffsets)) {
    queries_ = of_keys ? Offsets(arguments, Operand::kQOffsets).Of(own.sequence) : own;
    query_count = queries_.tokens.size();
  }
  if (arguments.Has(Operand::kKOffsets)) {
    keys_ = of_keys ? own : Offsets(arguments, Operand::kKOffsets).Of(own.sequence);
    key_count = keys_.tokens.size();
  }
  key_room = key_count;
  if (arguments.Has(Operand::kKvLengths)) {
    key_count = arguments.CheckedIndex(Operand::kKvLengths, key_room, batch);
    fits_ = key_count >= 0;
  }
  if (arguments.Has(Operand::kPageTable))
    fits_ = fits_ & ((arguments.pages > 0) | (key_count == 0));
  if (arguments.Has(Operand::kMask) || arguments.Has(Operand::kBias)) {
    fits_ =
        fits_ & (query_count <= arguments.covered_queries) & (key_count <= arguments.covered_keys);
  }
  if (arguments.Has(Operand::kDiagonal)) {
    const Expr given = arguments.Diagonal(batch);
    const Expr in_range = (given >= -kMaxExtent) & (given <= kMaxExtent - query_count);
    fits_ = fits_ & in_range;
    given_offset_ = Select(in_range, Cast(given, tile::Scalar::kI32), 0);
  }
  key_count = Select(fits_ & Not(padding_), key_count, 0);
}

void Sequence::PassPrefix() {
  const Expr& keys = arguments_->prefix.keys;
  const Expr& owner = arguments_->prefix.owner;
  const Expr entries = arguments_->page_size.Quotient(keys);
  has_passed_prefix = (key_count > 0) & (key_count - query_count + 1 >= keys);
  // On a GPU, the caller's word is all that the host had.
  if (tile::Primitives::Current().lanes_per_value() == 1) {
    const auto differs = [&](const Expr& entry) {
      return Select(PageAt(batch, entry) != PageAt(owner, entry), 1, 0);
    };
    has_passed_prefix = has_passed_prefix & (SumOver({0, entries}, differs) == 0);
  }
  first_entry_ = Select(has_passed_prefix, entries, 0);
  key_count = key_count - Select(has_passed_prefix, keys, 0);
}

Expr Sequence::FirstSum(const tile::Range& keys) const {
  // Where lanes are not threads, this is the host, which has refused all that is bad.
  if (tile::Primitives::Current().lanes_per_value() > 1) return 0.0F;
  if (!arguments_->signature().may_be_uneven() && !arguments_->Has(Operand::kPageTable) &&
      !given_offset_) {
    return 0.0F;
  }
  const auto upheld = [&](bool of_keys) {
    const Operand offsets = of_keys ? Operand::kKOffsets : Operand::kQOffsets;
    return arguments_->Has(offsets)
               ? Offsets(*arguments_, offsets).Uphold(of_keys ? keys_ : queries_)
               : tile::Bool(true);
  };
  const Expr own = upheld(of_keys_);
  const Expr other = upheld(!of_keys_);
  return Select(own & (padding_ | (other & fits_ & HasPagesFor(keys))), 0.0F, NAN);
}

Expr Sequence::HasPagesFor(const tile::Range& keys) const {
  if (!arguments_->Has(Operand::kPageTable)) return tile::Bool(true);
  const Divider& size = arguments_->page_size;
  const tile::Range entries{size.Quotient(keys.begin),
                            Select(keys.begin < keys.end, size.Quotient(keys.end - 1) + 1, 0)};
  return SumOver(entries, [&](const Expr& entry) {
           return Select(PageAt(batch, first_entry_ + entry) < 0, 1, 0);
         }) == 0;
}

Expr Sequence::HasPageFor(const Expr& key) const {
  if (!arguments_->Has(Operand::kPageTable)) return tile::Bool(true);
  return PageAt(batch, arguments_->page_size.Quotient(key)) >= 0;
}

Expr Sequence::PageAt(const Expr& sequence, const Expr& entry) const {
  return arguments_->CheckedIndex(Operand::kPageTable, arguments_->pages - 1, sequence, entry);
}

Matrix Sequence::Rows(Operand operand, const Expr& head) const {
  const AttentionSignature& signature = arguments_->signature();
  if (signature.IsPaged(operand)) return Pages(operand, head);
  if (!signature.IsRagged(operand)) return arguments_->Head(operand, batch, head);
  return arguments_->Head(operand, 0, head)
      .At((FollowsKeys(operand) ? keys_ : queries_).tokens.begin, 0);
}

Matrix Sequence::Statistics(Statistic which, const Expr& head) const {
  Matrix all = arguments_->Statistics(batch, head);
  all.row_stride = int64_t{kStatistics};
  all.column_stride = int64_t{1};
  return all.At(arguments_->Has(Operand::kQOffsets) ? queries_.tokens.begin : 0,
                static_cast<int>(which));
}

Expr Sequence::RowInAMap(const Expr& query) const {
  const Expr first =
      arguments_->Has(Operand::kQOffsets) ? batch + queries_.tokens.begin / kMapBlock : 0;
  return first + query / kMapBlock;
}

Matrix Sequence::MapRow(const Expr& head, const Expr& query) const {
  return arguments_->Head(Operand::kBlockMap, batch, head).Row(RowInAMap(query));
}

Sequence::Side Sequence::SideOf(bool keys) const {
  const Expr room = Cast(keys ? arguments_->keys : arguments_->queries, tile::Scalar::kI64);
  const Expr& count = keys ? key_count : query_count;
  const Expr place = Select(padding_, arguments_->batch, batch);
  if (!arguments_->Has(keys ? Operand::kKOffsets : Operand::kQOffsets))
    return {batch * room, arguments_->batch * room, count, place};
  return {Cast((keys ? keys_ : queries_).tokens.begin, tile::Scalar::kI64), room, count, place};
}

Matrix Sequence::Pages(Operand operand, const Expr& head) const {
  Matrix pages = arguments_->Head(operand, 0, head);
  pages.row_offset = [&arguments = *arguments_, operand, batch = batch, first_entry = first_entry_,
                      last = key_count - 1](const Expr& row) {
    // The table's unused entries are never read.
    const Expr key = Min(row, last);
    const Expr page = arguments.Index(Operand::kPageTable, arguments.pages - 1, batch,
                                      first_entry + arguments.page_size.Quotient(key));
    return page * arguments.Stride(operand, 0) +
           arguments.page_size.Remainder(key) * arguments.Stride(operand, 2);
  };
  return pages;
}

}  // namespace jitattn::kernels
