// Hands one word at a time from the producer's first thread to the rest of the block.
#pragma once

#include <functional>

#include "compiler/targets/nvidia/pipes/pipe_thread.h"

namespace jitattn::nvidia {

// It has two slots, so that the producer can choose the next word while the last is being read.
// Each has a `full` and an `empty` mbarrier, as a pipe's stages do.
class Mailbox {
 public:
  // Thread 0 sets up its mbarriers, so the block must synchronise before any use.
  Mailbox(const tile::Expr& address, const PipeThread& thread, int takers);

  // For the producer's first `threads` threads: 1, or whole warps. All get the word.
  tile::Expr Post(const std::function<tile::Expr()>& choose, int threads) const;
  // For each of so many warps as there are takers.
  tile::Expr Take() const;

 private:
  static constexpr int kSlots = 2;

  tile::Expr Full(const tile::Expr& slot) const;
  tile::Expr Empty(const tile::Expr& slot) const;
  tile::Expr Word(const tile::Expr& slot) const;

  tile::Expr address_;
  PipeThread thread_;
  Cursor cursor_{kSlots};
};

}  // namespace jitattn::nvidia
