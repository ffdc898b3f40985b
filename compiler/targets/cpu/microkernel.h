#pragma once

#include <functional>

#include "compiler/tile/tile.h"

namespace jitattn {

// sum + a x b in each lane, where a factor is an f32 or a pair of bf16.
using MultiplyAdd =
    std::function<tile::Expr(const tile::Expr& a, const tile::Expr& b, const tile::Expr& sum)>;

// Registers that add up the products of some vectors with each of some numbers.
class OuterSums {
 public:
  OuterSums(int vectors, int numbers, MultiplyAdd multiply_add);

  void Add(const tile::Registers& vectors, const std::function<tile::Expr(int)>& number) const;
  tile::Expr Get(int vector, int number) const { return sums_[number * vectors_ + vector].Get(); }

 private:
  int vectors_;
  MultiplyAdd multiply_add_;
  std::vector<tile::Variable> sums_;
};

// The steps of a microkernel, two to a turn of the loop.
void WalkInTwos(const tile::Range& depths, const std::function<void(const tile::Expr&)>& step);

}  // namespace jitattn
