#pragma once

#include "compiler/targets/nvidia/pipes/pipe_plan.h"

namespace jitattn::nvidia {

inline constexpr int kColumnGranule = 16;  // Of a product.

// How the tcgen05 routine shares out an SM.
//
// A warpgroup of consumers has a strip of 128 rows, with one for each thread. Then comes the
// producer's warpgroup, whose last warp is the multiplier, and last any correctors'.
//
// In tensor memory each strip has its accumulators, and then `depth` slots for each exchange. A
// slot holds a product, and later the left side that is made of it.
struct Tcgen05Plan : PipePlan {
  Tcgen05Plan(const Needs& needs, const Blueprint& choices);

  int warpgroups() const { return consumers + 1 + blueprint.correct; }
  // Of its strip's columns.
  int SumsAt(tile::Axis axis) const;
  int SlotsAt(int exchange) const { return sum_columns + exchange * depth * slot_columns; }
  int strip_columns() const { return SlotsAt(exchanges); }
  int allocated_columns() const;

  std::vector<int> sums;  // The columns of each accumulator.
  int sum_columns = 0;
  int exchanges;
  tile::Axis slot_axis;
  int slot_columns;
  int depth = 2;

  // In shared memory.
  int factors_offset = 0;  // What the correctors are to scale each row by.
  int signals_offset = 0;  // The mbarriers of tensor memory, and its address.

  int launch_registers = 0;  // Zero if every warp has as many as it can use.
  int producer_registers = 0;
  int corrector_registers = 0;
  int consumer_registers = 0;
  int needed_registers = 0;  // An estimate.

 private:
  void ShareOutRegisters(const Needs& needs);
};

}  // namespace jitattn::nvidia
