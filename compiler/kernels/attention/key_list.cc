#include "compiler/kernels/attention/key_list.h"

#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Scalar;
using tile::Variable;

KeyList::KeyList(const Arguments& arguments, const Sequence& sequence, const Expr& kv_head,
                 const Expr& query, const Expr& exists)
    : sequence_(sequence),
      row_(sequence.Rows(Operand::kKeyIndices, kv_head).Row(query)),
      room_(Select(exists, arguments.listed_keys, 0)) {
  const Variable size(Select(sequence.key_count > 0, room_, 0));
  const Variable searching(size.Get() > 0);
  tile::While([&] { return searching.Get(); },
              [&] {
                const Expr end = size.Get();
                const auto [misses, tried] =
                    tile::Primitives::Current().CountMisses([&](const Expr& back) {
                      return (back >= end) | IsKey(Entry(Max(end - 1 - back, 0)));
                    });
                size.Set(end - misses);
                searching.Set(misses == tried);
              });
  size_ = size.Get();
  const Variable last_key(0);
  If(size_ > 0, [&] { last_key.Set(Cast(Entry(size_ - 1), Scalar::kI32)); });
  last_key_ = last_key.Get();
  if (tile::Primitives::Current().lanes_per_value() == 1) has_gaps_.emplace(tile::Bool(true));
}

Expr KeyList::Entry(const Expr& slot) const {
  const Expr inside = Min(Cast(slot, Scalar::kI32), room_ - 1);
  return tile::Emitter::Current().Gather(tile::StorageOf(row_.dtype), row_.data,
                                         inside * row_.column_stride);
}

Expr KeyList::KeyAt(const Expr& slot) const {
  const Expr entry = Entry(slot);
  return Select(IsKey(entry), Cast(entry, Scalar::kI32), last_key_);
}

Expr KeyList::IsSound(const tile::Range& slots, const Expr& to_the_end) const {
  const Variable gap(tile::Bool(false));
  const auto faults = [&](const Expr& slot) {
    const Expr entry = Entry(slot);
    gap.Set(gap.Get() | ((slot < size_) & Not(IsKey(entry))));
    const Variable sound(entry == -1);
    If(IsKey(entry), [&] { sound.Set(sequence_.HasPageFor(Cast(entry, Scalar::kI32))); });
    return Select(sound.Get(), 0, 1);
  };
  const Expr count = SumOver({slots.begin, Select(to_the_end, room_, slots.end)}, faults);
  if (has_gaps_) has_gaps_->Set(tile::Primitives::Current().AnyLane(gap.Get()));
  return count == 0;
}

}  // namespace jitattn::kernels
