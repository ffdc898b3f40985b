#pragma once

#include <optional>

#include "compiler/tile/matrix.h"

namespace jitattn {

// A block of a stream's rows, made quick to read a vector at a time.
//
// Narrow codes are unpacked to bytes, 32 at once, and the scales are gathered and widened a vector
// at a time. So every format costs the products the same. A *run* is the columns that share a
// scale.
class UnpackedRows {
 public:
  // A row outside the block's range, but below `rows`, may be read and holds anything.
  UnpackedRows(const tile::Matrix& block, int rows);

  // Takes `count` vectors with a weight for each row, and returns them times the scales of each run
  // in turn, if that can stand for scaling the elements. Read then leaves the scales out.
  tile::Matrix MoveScalesInto(const tile::Matrix& weights, int count);

  // With (row, column) as the new (0, 0). The column is a multiple of `step`.
  UnpackedRows At(const tile::Expr& row, const tile::Expr& column, int step) const;
  tile::Expr Read(int row, int column, int lanes) const;
  // A vector of the words that start there, as they lie.
  tile::Expr ReadWords(int row, int column) const;
  bool has_runs_of_weights() const { return moved_ && runs_ > 1; }
  // Which of MoveScalesInto's results is that column's.
  tile::Expr WeightsFor(int column) const { return moved_ ? RunOf(column) : 0; }

 private:
  tile::Expr RunOf(int column) const;

  tile::Matrix elements_;
  // Its rows are each run's scale and any minimum, and its columns are the block's rows.
  std::optional<tile::Matrix> factors_;
  int rows_;
  int run_;
  int runs_ = 1;
  int factors_of_a_run_ = 1;
  bool moved_ = false;
  tile::Expr first_row_ = 0;
  tile::Expr first_column_ = 0;
  int step_ = 1;
};

}  // namespace jitattn
