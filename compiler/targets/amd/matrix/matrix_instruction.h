#pragma once

#include <string>

#include "compiler/targets/amd/gcn.h"

namespace jitattn::amd {

// c (square x square, f32) += a b.
struct MatrixInstruction {
  // `c` has `sums` values, and `a` and `b` have `words` each.
  void Accumulate(std::span<tile::Expr> c, std::span<const tile::Expr> a,
                  std::span<const tile::Expr> b) const;

  int square;
  int sums;
  int words;
  std::string intrinsic;
  tile::Type operand;                // As the intrinsic takes `a` and `b`.
  std::vector<tile::Expr> controls;  // Its operands after `c`.
};

// "fp8" or "bf8", as the names of instructions have it.
inline const char* Fp8Name(DType dtype) { return Info(dtype).mantissa_bits == 2 ? "bf8" : "fp8"; }

}  // namespace jitattn::amd
