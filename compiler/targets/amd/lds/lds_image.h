// A block of a stream in LDS, as the left side of a product.
//
// It is an array [chunk][slot] of 16-byte chunks. `chunk` counts along the product's depth, and a
// slot is a row of the instruction: a row of the stream, or a column if it is stored transposed. A
// wave reads adjacent slots, and an XOR of the slot's low bits spreads the writes over the banks.
//
// The hardware gives each group of lanes a few rows of the result at a time. Slots are dealt so
// that a group gets whole runs instead. With two groups, four rows and runs of 8:
//
//   slots      0-3   4-7    8-11   12-15
//   group      0     1      0      1
//   elements   0-3   8-11   4-7    12-15
#pragma once

#include "compiler/targets/amd/lds/row_reader.h"
#include "compiler/targets/amd/matrix/matrix_plan.h"
#include "compiler/targets/gpu/stored_rows.h"

namespace jitattn::amd {

class LdsImage {
 public:
  LdsImage(const MatrixPlan& plan, bool transposed);
  // For a product of two streams. The slots of its left side are the block's rows, in order.
  LdsImage(const MatrixPlan& plan, const tile::Matrix& factor);

  int slots() const { return slots_; }
  int chunks() const { return chunks_; }
  int bytes() const { return slots_ * chunks_ * kChunkBytes; }

  // This thread's share of a block, as it is in memory.
  tile::Registers Fetch(const tile::Matrix& block, const Team& team) const;
  // Converts that share and stores it in the image at `start`.
  void Commit(const tile::Registers& share, DType stored, const tile::Expr& start,
              const Team& team) const;

  // In place of those two, for a block that is in LDS already.
  void Decode(const StoredRows& from, const tile::Expr& start, const Team& team) const;

  // This lane's Fragments::words() of an operand whose first slot and chunk are these.
  tile::Registers Read(const tile::Expr& start, int slot, int chunk) const;

 private:
  // What a thread moves at a time: a chunk, or if transposed four rows by four columns.
  struct Piece {
    tile::Expr row;
    tile::Expr column;
  };

  int pieces() const;
  Piece PieceAt(const tile::Expr& index) const;
  // How many adjacent rows a wave's pieces fill, or 0 if waves share rows.
  int RowsOfAWave() const;
  tile::Matrix LookedUp(tile::Matrix block, const Team& team) const;
  void StorePiece(const Piece& piece, const tile::Registers& words, const tile::Expr& start) const;
  tile::Expr SlotOf(const tile::Expr& element) const;
  // The static parts are kept apart, so that they become the instruction's offset.
  tile::Expr Offset(const tile::Expr& slot, const tile::Expr& chunk, int slots_on = 0,
                    int chunks_on = 0) const;

  const MatrixPlan& plan_;
  bool transposed_;
  bool dealt_ = true;
  DType dtype_;
  int slots_;
  int chunks_;
  int panel_;  // The chunks of one row that neighbouring threads move.
};

}  // namespace jitattn::amd
