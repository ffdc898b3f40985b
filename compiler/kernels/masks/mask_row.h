#pragma once

#include "compiler/kernels/attention/sequence.h"
#include "compiler/launch/mask_map.h"

namespace jitattn::kernels {

// One row of the mask map, as compiler/launch/mask_map.h lays it out.
class MaskRow {
 public:
  MaskRow(const Arguments::MaskMap& map, const Sequence& sequence, const tile::Expr& head,
          const tile::Expr& query);

  // The cells that have any of these keys.
  static tile::Range CellsOver(const tile::Range& keys);
  // Those of a cell's marks whose squares have any of them. There must be some.
  static tile::Expr BitsOf(const tile::Range& keys, const tile::Expr& cell);
  // For each square whose scores are sunk or hidden, and not all hidden, the mark kSunk.
  static tile::Expr OnlySunk(const tile::Expr& marks) {
    return marks & InEverySquare(kSunk) & (marks << 1 ^ -1);
  }

  tile::Expr MarksAddress(const tile::Expr& cell) const;
  tile::Expr HighestSunkAddress(const tile::Expr& cell) const {
    return Advance(MarksAddress(cell), tile::kWordBytes);
  }
  // Whether any square with any of these keys has any of these marks, in so many rows from this
  // one.
  tile::Expr HasMark(const tile::Expr& rows, const tile::Range& keys, int marks) const;

 private:
  tile::Expr first_cell_;
  tile::Expr columns_;
};

}  // namespace jitattn::kernels
