// CDNA2's matrix instructions take subnormal f16 inputs as zero (its ISA guide, section 7.1). What
// that drops from a product is itself a product, of those elements made normal by a power of two.
// A wave adds it only where one of its lanes has seen such an element.
#pragma once

#include "compiler/targets/amd/matrix/matrix_instruction.h"

namespace jitattn::amd {

// Watches words of f16 go by, at two instructions each.
class SubnormalWatch {
 public:
  SubnormalWatch();
  void See(std::span<const tile::Expr> words);
  // The same in every lane.
  tile::Expr SawAny() const;

 private:
  tile::Expr two_;
  tile::Expr least_;
};

enum class Part { kNormal, kSubnormal };

// Adds to `c` the product of one part of `a` with one part of `b`, which are as deep as each other.
// Where that product is zero, `c` keeps its bits, so no row depends on what its neighbours hold.
void AddPartialProduct(const MatrixInstruction& mfma, std::span<tile::Expr> c,
                       std::span<const tile::Expr> a, Part of_a, std::span<const tile::Expr> b,
                       Part of_b);

}  // namespace jitattn::amd
