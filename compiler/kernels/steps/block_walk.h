#pragma once

#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {

// Blocks start on multiples of their size, so a row's sums do not depend on its neighbours.
tile::Range BlocksOver(const tile::Range& keys, int size);

// Whether the test holds at any index of the range. A whole warp must ask.
tile::Expr AnyAmong(const tile::Range& range,
                    const std::function<tile::Expr(const tile::Expr&)>& test);

// The blocks of keys that a work item visits, in order, by their first keys. It is walked once.
class BlockWalk {
 public:
  using Test = std::function<tile::Expr(const tile::Range& keys)>;

  // Without `wanted`, it visits all. `foresight` is how many blocks ahead anyone will ask about.
  BlockWalk(const tile::Range& blocks, int size, Test wanted, int foresight);

  // From the first block that is visited. A key past the end stands for no block.
  const tile::Range& range() const { return range_; }
  tile::Stream StreamOf(std::vector<tile::Matrix> sources, bool nested) const;
  tile::Expr After(const tile::Expr& current) const;

  void ForEach(const std::function<void(const tile::Expr& key)>& body) const;
  // For a walk that is not empty. Returns the last key.
  tile::Expr ForEachButFirst(
      const std::function<void(const tile::Expr& key, const tile::Expr& previous)>& body) const;

 private:
  void Advance() const;

  tile::Range range_;
  int size_;
  Test wanted_;
  std::vector<tile::Variable> queue_;  // The current block, and those after it.
};

}  // namespace jitattn::kernels
