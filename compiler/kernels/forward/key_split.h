// One work item's keys, shared out among several blocks. compiler/launch/attention_grid.h is the
// host's side of it.
//
// Each part leaves its rows' sums in the workspace, and a second launch of the same kernel joins
// them. An item with too few keys to split is finished by its first part.
#pragma once

#include "compiler/kernels/attention/arguments.h"
#include "compiler/launch/scheduler.h"

namespace jitattn::kernels {

class KeySplit {
 public:
  // `blocks` are the starts of the item's blocks of keys.
  KeySplit(const Arguments& arguments, const Blueprint& blueprint, const Share& share,
           const tile::Range& blocks);

  const tile::Expr& parts() const { return parts_; }
  // This part's.
  const tile::Range& blocks() const { return blocks_; }

  // Each row's sums of V. Its maximum and its sum of weights are the next two columns.
  tile::Matrix Partials(const tile::Expr& part, const tile::Expr& head_in_block,
                        const tile::Expr& rows) const;
  static tile::Matrix Beside(const tile::Matrix& partials, int column);

 private:
  const Arguments& arguments_;
  const Blueprint& blueprint_;
  tile::Expr item_;
  tile::Expr parts_ = 1;
  tile::Range blocks_;
};

}  // namespace jitattn::kernels
