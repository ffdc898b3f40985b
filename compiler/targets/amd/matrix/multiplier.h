#pragma once

#include "compiler/targets/amd/lds/lds_ring.h"
#include "compiler/targets/amd/mfma/subnormals.h"

namespace jitattn::amd {

// Adds the first half of the terms to the second, until one is left. So the sum of sums that took
// turns at the terms has the same bits, however many they were.
tile::Registers SumByHalves(std::vector<tile::Registers> terms);

// In f32, a product over columns is the SumByHalves of so many, which take its rounds in turn. Each
// slice has some of those, so no pass rounds a product differently from another.
inline constexpr int kChains = 4;

// One wave's product of a side in LDS with one in registers.
class Multiplier {
 public:
  // `b` runs along the depth first, and then through the wave's strips.
  Multiplier(const MatrixPlan& plan, Side side, const tile::Expr& start, DType of_side,
             tile::Registers b, DType of_b);

  // `c` and the result run through a strip's slots in order, and then through the strips.
  tile::Registers AddTo(tile::Registers c, Summed summed) const;

 private:
  // What one load of each of the instruction's rounds serves.
  struct Step {
    int square;
    int round;
  };

  // Where a square's register is among a strip's, which have their slots in order.
  size_t PlaceOf(size_t index) const;
  std::span<tile::Expr> SumsOf(tile::Registers& c, int strip, int square) const;
  std::span<const tile::Expr> Strip(int strip) const;
  // Calls `use` with each square's words for each step, while later ones are being read.
  void ForEachStep(const std::function<void(const Step&, const tile::Registers&)>& use) const;
  void Accumulate(tile::Registers& c, const Step& step, const tile::Registers& a) const;
  void AddInChains(tile::Registers& c, int chains) const;
  // Adds what the product lost to subnormal elements, which each square's watch has looked for.
  void RestoreFlushed(const std::vector<SubnormalWatch>& watches, tile::Registers& c,
                      Summed summed) const;

  const MatrixPlan& plan_;
  Side side_;
  tile::Expr start_;
  tile::Registers b_;
  int depth_;  // In a lane's words.
  int strips_;
  MatrixInstruction instruction_;
  int rounds_a_step_;
};

}  // namespace jitattn::amd
