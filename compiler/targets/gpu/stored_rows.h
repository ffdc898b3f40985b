#pragma once

#include <functional>
#include <vector>

#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/tile/matrix.h"

namespace jitattn {

// A block of a stream in shared memory, byte for byte as it is stored, with its rows' scales after
// it. What no matrix instruction reads waits here to be decoded, so that it is fetched as early and
// in as few transactions as anything else.
class StoredRows {
 public:
  StoredRows(const tile::Expr& address, int rows, const ElementFormat& format, int columns);

  int bytes() const;

  struct Piece {
    tile::Expr shared;
    tile::Expr global;  // It can be read even if the piece does not exist.
    tile::Expr exists;
  };
  // Pieces of one size, of which each thread copies one at each step.
  struct Copy {
    int bytes;
    int steps;
    std::function<Piece(const tile::Expr& step)> at;  // A whole warp must ask.
  };
  // What brings in a block that has some rows. The last of them stands for those that it lacks.
  // `aligned` is what Needs::aligned says.
  std::vector<Copy> CopiesOf(const tile::Matrix& block, bool aligned, const Team& team) const;

  // As f32, with zeros past the last column.
  tile::Registers Run(const tile::Expr& row, const tile::Expr& column, int count) const;

 private:
  tile::Expr scales() const { return address_ + rows_ * row_stride_; }

  tile::Expr address_;
  int rows_;
  ElementFormat format_;
  int columns_;
  int row_stride_;  // In bytes.
};

}  // namespace jitattn
