#pragma once

#include "compiler/targets/amd/lds/lds_image.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::amd {

// Looks up where the rows of a mapped stream lie, several blocks ahead.
//
// Each wave fetches adjacent rows of every block, and keeps where those are, one in each lane. So
// no two waves look up the same row, and most blocks wait for no table.
class RowFinder {
 public:
  // Whether a block's rows can be shared out so.
  static bool Suits(const MatrixPlan& plan);

  // The stream must outlive it.
  RowFinder(const tile::Stream& stream, const MatrixPlan& plan);

  // This wave, and its rows.
  Crew crew() const;
  // Unless this block's rows are known, looks them up with those that follow. Blocks come in order.
  void Reach(const tile::Expr& first_row) const;
  // A block of one source that has been reached. A whole wave must ask where a row is, and only for
  // its own.
  tile::Matrix BlockOf(int source, const tile::Expr& first_row) const;

 private:
  const tile::Stream& stream_;
  int own_rows_;
  int span_;  // The rows of the blocks that one look covers.
  int lanes_;
  tile::Variable first_known_;
  std::vector<tile::Variable> offsets_;  // For each source, its own and its scales'.
};

}  // namespace jitattn::amd
