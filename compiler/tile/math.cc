#include "compiler/tile/math.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "compiler/tile/emitter.h"
#include "compiler/tile/primitives.h"

namespace jitattn::tile {
namespace {

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// Coefficients run from the constant term up.
Expr Polynomial(const Expr& x, const std::vector<float>& coefficients) {
  Expr sum = coefficients.back();
  for (auto c = coefficients.rbegin() + 1; c != coefficients.rend(); ++c) sum = Fma(sum, x, *c);
  return sum;
}

Expr BitsOf(const Expr& x) { return Bitcast(x, x.type().With(Scalar::kI32)); }
Expr FromBits(const Expr& bits) { return Bitcast(bits, bits.type().With(Scalar::kF32)); }

Expr WithSignOf(const Expr& x, const Expr& magnitude) {
  return FromBits(BitsOf(magnitude) | (BitsOf(x) & std::numeric_limits<int32_t>::min()));
}

// NaN stays NaN.
Expr Within(const Expr& x, float reach) { return Min(reach, Max(-reach, x)); }

// Adding this rounds to a whole number, which lands in the low bits.
constexpr float kRounder = 0x1.8p23F;

// Minimax fits of (2^f - 1) / f on [-1/2, 1/2].
Expr Exp2Slope(const Expr& f, bool coarse) {
  return coarse ? Polynomial(f, {0.693282962F, 0.242211178F, 0.0550088473F})
                : Polynomial(f, {0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151672F,
                                 0.00132647366F});
}

// e and log m, where x = m 2^e with m in [sqrt(1/2), sqrt(2)).
std::pair<Expr, Expr> SplitLog(const Expr& x) {
  constexpr auto kLeast = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  const Expr shifted = BitsOf(x) + (std::bit_cast<int32_t>(1.0F) - kLeast);
  const Expr exponent = Cast((shifted >> kMantissaBits) - kExponentBias, Scalar::kF32);
  const Expr mantissa = FromBits((shifted & ((1 << kMantissaBits) - 1)) + kLeast);
  // log m = 2 atanh(s)
  const Expr s = (mantissa - 1.0F) / (mantissa + 1.0F);
  return {exponent, s * Polynomial(s * s, {2, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9})};
}

}  // namespace

Expr PolynomialExp(const Expr& x, bool coarse) {
  // Smaller weights cannot reach the result, and would make denormals, which are slow.
  constexpr float kNegligible = -64;
  constexpr float kBiased = kRounder + kExponentBias;
  const Expr rounded = Fma(x, std::numbers::log2e_v<float>, kBiased);
  const Expr fraction = Fma(x, std::numbers::log2e_v<float>, kBiased - rounded);
  const Expr power = FromBits(BitsOf(rounded) << kMantissaBits);
  return Select(x < kNegligible, 0.0F, Fma(Exp2Slope(fraction, coarse), fraction * power, power));
}

Expr ShortExp2(const Expr& x, bool coarse) {
  constexpr float kBiased = kRounder + kExponentBias;
  const int lanes = x.type().lanes;
  const Expr held = Emitter::Current().Op("llvm.intr.maximum", x.type(),
                                          {x, Splat(Expr(-1.0F * kExponentBias), lanes)});
  const Expr rounded = held + kBiased;
  const Expr fraction = held - (rounded - kBiased);
  // Lane by lane, or LLVM would shift two as one i64.
  std::vector<Expr> powers(lanes);
  for (int i = 0; i < lanes; ++i)
    powers[i] = FromBits(BitsOf(LanesOf(rounded, i, 1)) << kMantissaBits);
  const Expr power = Concatenate(powers);
  return Fma(Exp2Slope(fraction, coarse), fraction * power, power);
}

Expr Log(const Expr& x) {
  const auto [exponent, rest] = SplitLog(x);
  return Select(IsNan(x), x, Fma(exponent, std::numbers::ln2_v<float>, rest));
}

Expr PolynomialExp2(const Expr& x) {
  // The power comes in two halves, so that it overflows only if the result does.
  constexpr float kBiased = kRounder + 2 * kExponentBias;
  const Expr held = Within(x, 160);
  const Expr rounded = held + kBiased;
  const Expr both = BitsOf(rounded) & 0x1ff;
  const Expr half = both >> 1;
  const Expr fraction = held - (rounded - kBiased);
  const Expr mantissa = Fma(Exp2Slope(fraction, /*coarse=*/false), fraction, 1.0F);
  return mantissa * FromBits(half << kMantissaBits) * FromBits((both - half) << kMantissaBits);
}

Expr AnyExp(const Expr& x) {
  // Two factors of 12 bits multiply exactly, even where multiply-adds are not fused.
  constexpr float kHigh = 0x1.714p0F;
  constexpr auto kLow = static_cast<float>(std::numbers::log2e - kHigh);
  const Expr held = Within(x, 110);
  const Expr power = held * std::numbers::log2e_v<float>;
  const Expr high = FromBits(BitsOf(held) & ~0xfff);
  const Expr lost = Fma(held, kLow, Fma(held - high, kHigh, Fma(high, kHigh, 0.0F - power)));
  return Primitives::Current().Exp2(power) * Fma(lost, std::numbers::ln2_v<float>, 1.0F);
}

Expr AnyLog(const Expr& x, bool base_two) {
  const Expr tiny = x < std::numeric_limits<float>::min();
  const auto [raised, rest] = SplitLog(Select(tiny, x * 0x1p24F, x));
  const Expr exponent = Select(tiny, raised - 24.0F, raised);
  const Expr usual = base_two ? Fma(rest, std::numbers::log2e_v<float>, exponent)
                              : Fma(exponent, std::numbers::ln2_v<float>, rest);
  return Select(x > 0.0F, Select(x < kInfinity, usual, x), Select(x == 0.0F, -kInfinity, NAN));
}

Expr Round(const Expr& x) {
  constexpr float kWhole = 0x1p23F;
  return Select(Abs(x) < kWhole, WithSignOf(x, Abs(x) + kWhole - kWhole), x);
}

Expr Floor(const Expr& x) {
  const Expr nearest = Round(x);
  return Select(nearest > x, nearest - 1.0F, nearest);
}

Expr Pow(const Expr& x, const Expr& y) {
  const Expr magnitude = Select((y == 0.0F) | (Abs(x) == 1.0F), 1.0F,
                                Primitives::Current().Exp2(y * AnyLog(Abs(x), /*base_two=*/true)));
  const Expr whole = Round(y) == y;
  const Expr odd = whole & (Round(y * 0.5F) != y * 0.5F);
  return Select((x < 0.0F) & (x > -kInfinity) & Not(whole), NAN,
                Select(odd, WithSignOf(x, magnitude), magnitude));
}

Expr Sin(const Expr& x, int quarters) {
  // A quarter turn in three parts, of which the first two multiply exactly.
  constexpr double kQuarter = std::numbers::pi / 2;
  constexpr float kFirst = 0x1.92p0F;
  constexpr float kSecond = 0x1.fb4p-12F;
  constexpr auto kThird = static_cast<float>(kQuarter - kFirst - kSecond);
  const Expr rounded = Fma(x, static_cast<float>(1 / kQuarter), kRounder);
  const Expr back = kRounder - rounded;
  const Expr r = Within(Fma(back, kThird, Fma(back, kSecond, Fma(back, kFirst, x))), 1);
  const Expr square = r * r;
  const Expr sine =
      Fma(r * square, Polynomial(square, {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880}), r);
  const Expr cosine =
      Polynomial(square, {1, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800});
  const Expr quadrant = BitsOf(rounded) + quarters;
  return FromBits(BitsOf(Select((quadrant & 1) == 0, sine, cosine)) ^ ((quadrant & 2) << 30));
}

Expr Tanh(const Expr& x) {
  // Near zero, 1 - e^-2x cancels, so a minimax fit takes over.
  constexpr float kNearZero = 0.625F;
  const Expr square = x * x;
  const Expr small = Fma(x * square,
                         Polynomial(square, {-0.333332807F, 0.133314416F, -0.0537397042F,
                                             0.0206390526F, -0.00570494682F}),
                         x);
  const Expr magnitude = Abs(x);
  // Never the coarse exp: a softcap multiplies this error by the cap.
  const Expr decay = Primitives::Current().Exp(magnitude * -2.0F, /*coarse=*/false);
  const Expr large = Primitives::Current().Divide(1.0F - decay, 1.0F + decay);
  return Select(magnitude < kNearZero, small, WithSignOf(x, large));
}

Expr ShortTanh(const Expr& x, const Expr& scale) {
  // tanh t = 1 - 2 / (1 + 2^(rate t)). Near zero that cancels, so a minimax fit takes over.
  constexpr double kRate = 2 * std::numbers::log2e;
  constexpr auto kNearZero = static_cast<float>(0.25 * kRate);
  const auto term = [](double coefficient, int power) {
    return static_cast<float>(coefficient / std::pow(kRate, power));
  };
  Primitives& target = Primitives::Current();
  const Expr power = x * (scale * static_cast<float>(kRate));
  const Expr large = Fma(target.Divide(1.0F, target.Exp2(power) + 1.0F), -2.0F, 1.0F);
  const Expr small =
      power * Polynomial(power * power, {term(1, 1), term(-0.33324563, 3), term(0.1287633, 5)});
  return Select(Abs(power) < kNearZero, small, large);
}

}  // namespace jitattn::tile
