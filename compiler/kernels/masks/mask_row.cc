#include "compiler/kernels/masks/mask_row.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Range;

MaskRow::MaskRow(const Arguments::MaskMap& map, const Sequence& sequence, const Expr& head,
                 const Expr& query)
    : first_cell_(
          Advance(map.memory.data, (1 + sequence.batch * map.entry_stride + head * map.head_stride +
                                    sequence.RowInAMap(query) * map.columns) *
                                       kCellBytes)),
      columns_(map.columns) {}

Range MaskRow::CellsOver(const Range& keys) {
  return {keys.begin / kKeysInACell,
          Select(keys.begin < keys.end, (keys.end - 1) / kKeysInACell + 1, 0)};
}

Expr MaskRow::BitsOf(const Range& keys, const Expr& cell) {
  const Range own = keys.RelativeTo(cell * kKeysInACell).Intersect({0, kKeysInACell});
  return (-1 << own.begin / kMapBlock * kBitsForASquare) &
         (((1 << kBitsForASquare) << (own.end - 1) / kMapBlock * kBitsForASquare) - 1);
}

Expr MaskRow::MarksAddress(const Expr& cell) const {
  return Advance(first_cell_, cell * kCellBytes);
}

// One loop that is never unrolled takes few registers, which a warp that only fetches needs.
Expr MaskRow::HasMark(const Expr& rows, const Range& keys, int marks) const {
  const Range cells = CellsOver(keys);
  const tile::Variable cell(cells.begin);
  const tile::Variable row(0);
  const tile::Variable found(tile::Bool(false));
  tile::While([&] { return (cell.Get() < cells.end) & (rows > 0) & Not(found.Get()); },
              [&] {
                const Expr all =
                    LoadConstant(tile::kI32, MarksAddress(row.Get() * columns_ + cell.Get()));
                found.Set((all & BitsOf(keys, cell.Get()) & InEverySquare(marks)) != 0);
                const Expr is_last = row.Get() + 1 == rows;
                row.Set(Select(is_last, 0, row.Get() + 1));
                cell.Set(cell.Get() + Select(is_last, 1, 0));
              });
  return found.Get();
}

}  // namespace jitattn::kernels
