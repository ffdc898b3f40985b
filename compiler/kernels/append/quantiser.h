// Rounds f32 values as ggml's reference code does, so that the bytes are the same.
#pragma once

#include "compiler/tile/expr.h"
#include "support/dtype.h"

namespace jitattn::kernels {

// The largest magnitude in a vector, as the bits of an f32. Those of NaN are the largest of all.
tile::Expr LargestBits(const tile::Expr& values);

// Writes the block that holds a vector of kBlockElements values. With a NaN among them, all are
// NaN.
void StoreBlock(const BlockFormat& format, const tile::Expr& values, const tile::Expr& address);

}  // namespace jitattn::kernels
