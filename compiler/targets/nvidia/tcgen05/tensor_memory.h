#pragma once

#include "compiler/targets/nvidia/pipes/pipe_thread.h"
#include "compiler/targets/nvidia/tcgen05/tcgen05_plan.h"
#include "compiler/tile/tile.h"

namespace jitattn::nvidia {

// A thread holds one row. The whole of a row along Axis::kStream is in its registers, and any other
// is swept a run at a time.
tile::Layout RowLayout(const Blueprint& blueprint, tile::Axis axis, int extent);
tile::Sweep RunsOf(const tile::Layout& layout);

// Rounds f32 to an 8- or 16-bit dtype, and packs them into words in the same order.
tile::Registers PackRow(const tile::Registers& values, DType dtype);

// The block's columns of tensor memory, and the mbarriers that guard them.
class TensorMemory {
 public:
  // Thread 0 sets up an mbarrier, so the block must synchronise before any use.
  TensorMemory(const Tcgen05Plan& plan, const PipeThread& thread);

  tile::Expr IsMultiplier() const;
  // For the whole block.
  void Allocate();
  // Each consumer leaves, and the multiplier then frees it.
  void Leave() const;
  void Free() const;

  // Of a strip's column: in all its lanes, and in those that this warp may touch.
  tile::Expr Address(const tile::Expr& strip, const tile::Expr& column) const;
  tile::Expr OwnAddress(const tile::Expr& strip, const tile::Expr& column) const;

  // The first of so many mbarriers that nothing else has.
  int Reserve(int count);
  tile::Expr Mbarrier(const tile::Expr& index) const;
  // After these two, one warp's accesses come before another's.
  void Signal(const tile::Expr& mbarrier) const;
  void Await(const tile::Expr& mbarrier, const tile::Expr& parity) const;

  // A swept tile reads the columns when it is consumed, not now.
  static tile::Tile Read(const tile::Expr& address, const tile::Layout& layout);
  static void Write(const tile::Expr& address, const tile::Tile& value);

 private:
  const Tcgen05Plan& plan_;
  const PipeThread& thread_;
  int reserved_ = 0;
  const int address_word_ = Reserve(1);
  const int finished_ = Reserve(1);
  tile::Expr base_;
};

}  // namespace jitattn::nvidia
