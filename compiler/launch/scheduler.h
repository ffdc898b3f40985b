// Ways of dealing work items out to blocks.
#pragma once

#include <cstdint>
#include <functional>

#include "compiler/contract/blueprint.h"
#include "compiler/launch/launch_plan.h"
#include "compiler/launch/work_queue.h"
#include "compiler/tile/expr.h"

namespace jitattn {

// A launch's work, as its kernel knows it. A scheduler works out only what it needs.
struct Work {
  std::function<tile::Expr()> items;
  bool uneven = false;  // Neighbouring items are a long one and a short one.
  // For a split: its parts, whether this launch joins them, and the blocks that join each item.
  tile::Expr parts = 1;
  std::function<tile::Expr()> joining;
  std::function<tile::Expr()> joiners;
  std::function<WorkQueue()> queue;
};

// What a block is to do.
struct Share {
  tile::Expr item;
  tile::Expr rank = 0;     // Among the blocks that share the item in this launch.
  tile::Expr sharers = 1;  // How many those are.
  tile::Expr joins = tile::Bool(false);
};

class Scheduler {
 public:
  static const Scheduler& Of(const Blueprint& blueprint);

  // The host's side: the size of the grid.
  virtual int64_t Blocks(int64_t items, int64_t sharers, const Hardware& hardware) const = 0;
  // The kernel's side: runs `body` on each share that falls to this block.
  virtual void ForEachShare(const Work& work,
                            const std::function<void(const Share&)>& body) const = 0;

 protected:
  ~Scheduler() = default;
};

}  // namespace jitattn
