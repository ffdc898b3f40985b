#include "compiler/targets/amd/mfma/subnormals.h"

#include "compiler/tile/emitter.h"

namespace jitattn::amd {
namespace {

using tile::Emitter;
using tile::Expr;
using tile::Registers;
using tile::Scalar;

constexpr tile::Type kCodes{Scalar::kI16, 2};
constexpr tile::Type kHalves{Scalar::kF16, 2};
constexpr int kLeastNormalCode = 0x400;
constexpr float kGain = 0x1p10F;  // It makes the least subnormal the least normal.

Expr Codes(int value) { return Expr::Constant(kCodes, value); }

// The hardware itself leaves out the subnormal part.
Registers PartOf(std::span<const Expr> words, Part part) {
  constexpr int kExponents = 0x7c007c00;
  constexpr int kCarries = 0x10001;
  Registers kept(words.begin(), words.end());
  if (part == Part::kNormal) return kept;
  const Expr gain = Cast(tile::Splat(kGain, 2), Scalar::kF16);
  for (Expr& word : kept) {
    // Or a held operand's part would be hoisted out of the loop, into as many registers again.
    word = gcn::Opaque(word);
    const Expr normal = ((word & kExponents) + kExponents) >> 15 & kCarries;
    word = Bitcast(Bitcast(word & ((normal * 0xffff) ^ -1), kHalves) * gain, tile::kI32);
  }
  return kept;
}

}  // namespace

// If LLVM knew the factor, it would make a shift and an addition of each multiply-add. So the
// factor is a count of no lanes, plus two.
SubnormalWatch::SubnormalWatch()
    : two_(Bitcast(gcn::Call("mbcnt.lo", tile::kI32, {0, 0x20002}), kCodes)), least_(Codes(-1)) {}

// Doubling drops the sign, and subtracting one makes zero the largest code.
void SubnormalWatch::See(std::span<const Expr> words) {
  for (const Expr& word : words) {
    least_ = Emitter::Current().Op("llvm.intr.umin", kCodes,
                                   {least_, Bitcast(word, kCodes) * two_ + Codes(-1)});
  }
}

Expr SubnormalWatch::SawAny() const {
  const auto is_subnormal = [&](int half) {
    return ZeroExtend(Lane(least_, half), Scalar::kI32) < 2 * kLeastNormalCode - 1;
  };
  return tile::Primitives::Current().AnyLane(is_subnormal(0) | is_subnormal(1));
}

void AddPartialProduct(const MatrixInstruction& mfma, std::span<Expr> c, std::span<const Expr> a,
                       Part of_a, std::span<const Expr> b, Part of_b) {
  Registers sums(c.size(), 0.0F);
  for (size_t word = 0; word < a.size(); word += mfma.words) {
    const Registers left = PartOf(a.subspan(word, mfma.words), of_a);
    mfma.Accumulate(sums, left, PartOf(b.subspan(word, mfma.words), of_b));
  }
  const auto loss = [](Part part) { return part == Part::kNormal ? 1 : 1 / kGain; };
  for (size_t i = 0; i < c.size(); ++i) {
    // A NaN here is an infinity that `c` has met already, times a zero of ours.
    c[i] = Select(Abs(sums[i]) > 0.0F, Fma(sums[i], loss(of_a) * loss(of_b), c[i]), c[i]);
  }
}

}  // namespace jitattn::amd
