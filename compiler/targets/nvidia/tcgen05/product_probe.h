#pragma once

#include "compiler/tile/expr.h"

namespace jitattn::nvidia {

// Keeps the tensor cores busy with the numbers that fill a probe's shared memory.
class ProductProbe {
 public:
  // Its right side leaves room for an mbarrier.
  static constexpr int kColumns = 240;
  static constexpr int kProductsInAStep = 4;
  // As GpuTarget::ProbeDepth counts: for each of 32 sums in each of 256 threads.
  static constexpr int kDepth = kProductsInAStep * 128 * kColumns * 16 / (32 * 256);

  // All three are for the whole block.
  ProductProbe();
  void Step() const;
  void Stop() const;

 private:
  tile::Expr shared_;
  tile::Expr sums_;
};

}  // namespace jitattn::nvidia
