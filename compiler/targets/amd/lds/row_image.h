#pragma once

#include "compiler/targets/amd/lds/lds_image.h"

namespace jitattn::amd {

// An image that keeps its rows as they are, so it serves products that sum either way.
//
// It is an array [panel][slot][chunk] of 16-byte chunks. A slot is a row, and a panel is up to 128
// bytes of each. An XOR of the chunk with the slot's low bits spreads the reads over the banks.
class RowImage final : public LdsImage {
 public:
  RowImage(const MatrixPlan& plan, const Shape& shape);

  // The side of a product that sums over so many of the columns, which slices share out: `count` of
  // the slots, from `first`.
  Side OverColumns(int columns, const tile::Expr& first, int count) const;
  Side OverRows(const tile::Expr& first, int count) const override;

  // In place of Fetch and Commit, with no registers between. A wave must await its own loads.
  void FetchStraight(const RowReader& block, const tile::Expr& start, const Team& team) const;
  // Of one element, whose row is `rows_on` further.
  tile::Expr AddressOf(const tile::Expr& start, const tile::Expr& row, int rows_on,
                       const tile::Expr& column) const;

 private:
  // An index in two parts that have no bit in common. The static one becomes an instruction's
  // offset, as far as the XOR allows.
  struct Index {
    tile::Expr own;
    int on = 0;
  };

  int piece_rows() const override { return 1; }
  int piece_columns() const override { return plan_.run; }
  Piece PieceAt(const tile::Expr& index, int rows) const override;
  void StorePiece(const Piece& piece, const tile::Registers& words,
                  const tile::Expr& start) const override;
  tile::Expr Swizzle(const tile::Expr& slot) const;
  tile::Expr Address(const tile::Expr& start, const Index& slot, const Index& byte) const;

  int panel_;  // In chunks.
};

}  // namespace jitattn::amd
