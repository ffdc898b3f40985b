// Stored dtypes to and from f32, by integer arithmetic that any target has.
#pragma once

#include "compiler/tile/expr.h"
#include "support/dtype.h"

namespace jitattn::tile {

// What a load of this dtype gives: floats narrower than f32 are integers of their size.
Scalar StorageOf(DType dtype);

// Exact, but for f64. A bool gives zero or nonzero.
Expr WidenByBits(const Expr& stored, DType dtype);
// Rounds to nearest even. fp8 and i8 saturate; f16 and bf16 overflow to infinity.
Expr NarrowByBits(const Expr& value, DType dtype);

}  // namespace jitattn::tile
