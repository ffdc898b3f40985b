#include "compiler/kernels/attention/work_item.h"

#include "compiler/launch/attention_grid.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Range;
using tile::Tile;

namespace {

Axis ColumnAxis(Operand operand) {
  return Info(operand).width == OperandInfo::Width::kHeadDim ? Axis::kDepth : Axis::kColumn;
}

}  // namespace

WorkQueue QueueOf(const Arguments& arguments, const Blueprint& blueprint) {
  return {arguments.ReadQueue().memory, ItemsOf<Expr>(arguments, arguments.signature(), blueprint),
          arguments.kv_heads, blueprint.pack != 0 ? 1 : arguments.group.value};
}

void ForEachShare(const Arguments& arguments, const Blueprint& blueprint, bool uneven,
                  const std::function<void(const Share&)>& body) {
  Scheduler::Of(blueprint).ForEachShare(
      {.items = [&] { return ItemsOf<Expr>(arguments, arguments.signature(), blueprint).count(); },
       .uneven = uneven,
       .parts = arguments.split.parts,
       .joining = [&] { return arguments.split.joining != 0; },
       .joiners = [&] { return arguments.split.joining; },
       .queue = [&] { return QueueOf(arguments, blueprint); }},
      body);
}

WorkItem::WorkItem(const Arguments& arguments, const Expr& index, const Blueprint& blueprint,
                   bool transposed)
    : arguments_(arguments), blueprint_(blueprint), transposed_(transposed) {
  // A head's items are adjacent, to share its K and V in cache. They run last to first, so that
  // under a causal mask the shortest come at the end; for a deal in pairs, the ends alternate.
  const auto items = ItemsOf<Expr>(arguments, arguments.signature(), blueprint, transposed);
  const Expr group = packed() ? arguments.group.value : 1;
  const Expr spacing = RowsForAQuery(group, arguments.signature(), blueprint);
  const Expr rank = items.SlotOf(index);
  const Expr slot = transposed ? rank
                    : blueprint.persistent == 0 || blueprint.queue != 0
                        ? items.slots - 1 - rank
                        : Select(rank % 2 == 0, items.slots - 1 - rank / 2, rank / 2);
  const auto starts_by_now = [&](const Expr& candidate, const Expr& first_token) {
    return items.FirstSlot(candidate, first_token * spacing) <= slot;
  };
  const Operand offsets = transposed ? Operand::kKOffsets : Operand::kQOffsets;
  const Claim own =
      items.ragged ? Offsets(arguments, offsets).Find(starts_by_now) : Claim{items.EntryOf(index)};
  sequence = Sequence(arguments, own, /*of_keys=*/transposed);
  const Expr row_count = transposed ? sequence.key_room : sequence.query_count * group;
  const Expr block =
      items.ragged ? slot - items.FirstSlot(own.sequence, own.tokens.begin * spacing) : slot;
  rows = room = {block * items.size, Min(block * items.size + items.size, row_count)};
  if (arguments.signature().lists_keys()) {
    const Expr query = rows.begin / spacing;
    const Expr first = query * group + rows.begin % spacing;
    rows = room = {first, Min(Min(first + items.size, query * group + group), row_count)};
  }
  if (items.ragged && !arguments.signature().backward && !transposed) {
    const Expr& count = sequence.query_count;
    const Expr served =
        (count >= arguments.cohort.least_queries) & (count <= arguments.cohort.most_queries);
    rows.end = Select(served, rows.end, rows.begin);
  }
  if (transposed) rows.end = Min(rows.end, sequence.key_count);
  head_ = items.HeadOf(index);
  kv_head_ = packed() || transposed ? head_ * blueprint.groups() : arguments.group.Quotient(head_);
}

WorkItem WorkItem::WithKeysFound() const {
  WorkItem found = *this;
  if (arguments_.Has(Operand::kPrefixOut)) found.sequence.PassPrefix();
  if (arguments_.signature().lists_keys()) {
    found.list.emplace(arguments_, sequence, kv_head_, QueryOf(rows.begin),
                       exists() & Not(sequence.is_padding()));
  }
  return found;
}

WorkItem WorkItem::ForMember(const Expr& member) const {
  WorkItem moved = *this;
  if (transposed_) moved.head_ = kv_head_ * arguments_.group.value + member;
  return moved;
}

Expr WorkItem::exists() const {
  return arguments_.Has(Operand::kQOffsets) || transposed_ ? rows.begin < rows.end
                                                           : tile::Bool(true);
}

Expr WorkItem::BusyWarps() const {
  if (blueprint_.groups() > 1) return Min(arguments_.kv_heads - kv_head_, blueprint_.groups());
  return (rows.size() + (blueprint_.warp_rows() - 1)) / blueprint_.warp_rows() * blueprint_.slices;
}

Range WorkItem::WarpRows() const {
  if (blueprint_.groups() > 1) return rows;
  tile::Primitives& target = tile::Primitives::Current();
  const Expr first =
      rows.begin + target.tiles().StripOf(target.WarpIndex()) * blueprint_.warp_rows();
  return {first, Min(first + blueprint_.warp_rows(), rows.end)};
}

Expr WorkItem::HeadInBlock() const {
  return blueprint_.groups() > 1 ? tile::Primitives::Current().WarpIndex() : 0;
}

WorkItem WorkItem::ForHead(const Expr& head_in_block) const {
  WorkItem moved = *this;
  moved.kv_head_ = kv_head_ + head_in_block;
  return moved;
}

Expr WorkItem::QueryOf(const Expr& row) const {
  return packed() ? arguments_.group.Quotient(row) : row;
}

Range WorkItem::QueriesOf(const Range& some_rows) const {
  return packed() ? Range{QueryOf(some_rows.begin), QueryOf(some_rows.end - 1) + 1} : some_rows;
}

Expr WorkItem::HeadOf(const Expr& row) const {
  return packed() ? FirstHead() + arguments_.group.Remainder(row) : head_;
}

Range WorkItem::Heads(bool whole_block) const {
  if (!packed()) return {head_, head_ + 1};
  const Expr& group = arguments_.group.value;
  if (!whole_block || blueprint_.groups() == 1) return {FirstHead(), FirstHead() + group};
  return {kv_head_ * group, (kv_head_ + BusyWarps()) * group};
}

Tile WorkItem::RowsIn(const tile::Layout& layout) const {
  return Tile::Coordinates(layout, Axis::kRow) + rows.begin;
}

Tile WorkItem::KeysIn(const tile::Layout& layout, const Expr& first) const {
  Tile places = Tile::Coordinates(layout, Axis::kStream) + first;
  if (!list) return places;
  return Tile::Map({places}, [this](std::span<const Expr> slot) { return list->KeyAt(slot[0]); });
}

Tile WorkItem::ByHead(const tile::Layout& layout,
                      const std::function<Expr(const Expr&)>& value) const {
  if (!packed()) return value(head_);
  return Tile::Map({RowsIn(layout)},
                   [&](std::span<const Expr> row) { return value(HeadOf(row[0])); });
}

Matrix WorkItem::QueryRows(Operand operand) const {
  Matrix matrix = sequence.Rows(operand, HasKeyRows(operand) ? kv_head_ : FirstHead());
  if (packed()) {
    matrix.place.row = 0;
    matrix.row_offset = [&arguments = arguments_, operand](const Expr& row) {
      return Cast(arguments.group.Quotient(row), tile::Scalar::kI64) *
                 arguments.Stride(operand, 2) +
             arguments.group.Remainder(row) * arguments.Stride(operand, 1);
    };
  }
  matrix.column_axis = ColumnAxis(operand);
  return matrix.At(rows.begin, 0).WithRows({0, rows.size()});
}

Matrix WorkItem::KeyRows(Operand operand, const Range& keys) const {
  Matrix matrix = sequence.Rows(operand, transposed_ ? head_ : kv_head_);
  matrix.row_axis = Axis::kStream;
  matrix.column_axis = ColumnAxis(operand);
  matrix.warp_stride = arguments_.Stride(operand, 1);
  if (list) {
    matrix.row_offset = [whole = matrix, list = *list](const Expr& slot) {
      return whole.RowOffset(list.KeyAt(slot));
    };
    matrix.place.row = 0;
  } else if (matrix.mapped() && keys.begin.known() != 0) {
    // A block may start before these keys, in a page that has been freed.
    matrix.row_offset = [anywhere = matrix.row_offset, first = keys.begin](const Expr& row) {
      return anywhere(Max(row, first));
    };
  }
  if (IsKeyOrValue(operand) && arguments_.Has(TokenScalesOf(operand)))
    matrix = matrix.WithScales(KeyRows(TokenScalesOf(operand), keys));
  return matrix.WithRows(keys);
}

Matrix WorkItem::ScoreRows(Operand operand, const Expr& first_key, const Range& columns) const {
  Matrix matrix = transposed_ ? sequence.Rows(operand, head_)
                                    .Transposed()
                                    .At(rows.begin, first_key)
                                    .WithRows({0, rows.size()})
                              : QueryRows(operand).At(0, first_key);
  matrix.row_axis = Axis::kRow;
  matrix.column_axis = Axis::kStream;
  matrix.columns = columns;
  return matrix;
}

Expr WorkItem::Times(const Expr& value, Operand scale, const Expr& of_head) const {
  return arguments_.Has(scale) ? value * arguments_.PerHead(scale, sequence.batch, of_head) : value;
}

Expr WorkItem::ScoreScale(const Expr& head) const {
  return Times(Times(arguments_.scale, Operand::kQScale, head), Operand::kKScale, KvHead());
}

Expr WorkItem::OutputScale(const Expr& head) const {
  const Expr gain = Times(arguments_.out_gain, Operand::kVScale, KvHead());
  if (!arguments_.Has(Operand::kOutScale)) return gain;
  return gain / arguments_.PerHead(Operand::kOutScale, sequence.batch, head);
}

}  // namespace jitattn::kernels
