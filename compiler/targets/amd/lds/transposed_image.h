#pragma once

#include "compiler/targets/amd/lds/lds_image.h"

namespace jitattn::amd {

// An image that is transposed on its way in, once for all the waves that read it.
//
// It is an array [chunk][slot] of 16-byte chunks. A slot is a column, and `chunk` counts along the
// rows. A wave reads adjacent slots, and an XOR of their low bits spreads the writes over the
// banks.
class TransposedImage final : public LdsImage {
 public:
  using LdsImage::LdsImage;

  Side OverRows(const tile::Expr& first, int count) const override;

 private:
  int piece_rows() const override { return kQuad; }
  int piece_columns() const override { return kQuad; }
  Piece PieceAt(const tile::Expr& index, int rows) const override;
  void StorePiece(const Piece& piece, const tile::Registers& words,
                  const tile::Expr& start) const override;
  // The slot is `slots_on` further, which is left for the instruction's offset.
  tile::Expr Offset(const tile::Expr& slot, const tile::Expr& chunk, int slots_on = 0) const;
};

}  // namespace jitattn::amd
