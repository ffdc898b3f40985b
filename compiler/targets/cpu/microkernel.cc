#include "compiler/targets/cpu/microkernel.h"

#include "compiler/targets/cpu/packing.h"

namespace jitattn {

using tile::Expr;
using tile::For;
using tile::Range;

OuterSums::OuterSums(int vectors, int numbers, MultiplyAdd multiply_add)
    : vectors_(vectors),
      multiply_add_(std::move(multiply_add)),
      sums_(MakeVariables(vectors * numbers, tile::Splat(0.0F, Lanes()))) {}

void OuterSums::Add(const tile::Registers& vectors, const std::function<Expr(int)>& number) const {
  for (int i = 0; i < std::ssize(sums_) / vectors_; ++i) {
    const Expr factor = Splat(number(i), Lanes());
    for (int j = 0; j < vectors_; ++j)
      sums_[i * vectors_ + j].Set(multiply_add_(vectors[j], factor, Get(j, i)));
  }
}

void WalkInTwos(const Range& depths, const std::function<void(const Expr&)>& step) {
  const Expr paired_end = depths.end - (depths.size() & 1);
  For({depths.begin, paired_end}, 2, [&](const Expr& depth) {
    step(depth);
    step(depth + 1);
  });
  If(Max(paired_end, depths.begin) < depths.end, [&] { step(paired_end); });
}

}  // namespace jitattn
