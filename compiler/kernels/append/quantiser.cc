#include "compiler/kernels/append/quantiser.h"

#include "compiler/tile/formats.h"
#include "compiler/tile/primitives.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::Scalar;

constexpr int kHalfBlock = kBlockElements / 2;
constexpr int kHalfBytes = 2;

Expr Fold(Expr vector, Expr (*combine)(const Expr&, const Expr&)) {
  for (int half = vector.type().lanes / 2; half > 0; half /= 2)
    vector = combine(LanesOf(vector, 0, half), LanesOf(vector, half, half));
  return vector;
}

Expr MagnitudeBits(const Expr& values) {
  return Bitcast(values, values.type().With(Scalar::kI32)) & INT32_MAX;
}

// The first value of the largest magnitude, with its sign.
Expr Peak(const Expr& values) {
  const Expr largest = LargestBits(values);
  const Expr signs = Bitcast(values, values.type().With(Scalar::kI32)) >> 31;
  const Expr places = tile::Ramp(kBlockElements, 0, 2) + signs;
  const Expr first = Fold(Select(MagnitudeBits(values) == largest, places, INT32_MAX), tile::Min);
  return Bitcast(largest | first << 31, tile::kF32);
}

Expr InverseOrZero(const Expr& scale) { return Select(scale == 0.0F, 0.0F, 1.0F / scale); }

// Toward zero. NaN gives 0.
Expr Truncated(const Expr& values, int most) {
  return Cast(Min(Max(values, 0.0F), static_cast<float>(most)), Scalar::kI32);
}

struct Block {
  Expr codes;
  std::vector<Expr> halves;
};

Block OfBytes(const Expr& values) {
  constexpr int kMost = 127;
  const Expr scale = Bitcast(LargestBits(values), tile::kF32) / float{kMost};
  const Expr sizes = Abs(values * InverseOrZero(scale));
  const Expr whole = Truncated(sizes, kMost);
  const Expr nearest = Min(whole + Select(sizes - Cast(whole, Scalar::kF32) >= 0.5F, 1, 0), kMost);
  return {Select(values < 0.0F, 0 - nearest, nearest), {scale}};
}

// The peak takes the lowest code.
Block AroundZero(const BlockFormat& format, const Expr& values) {
  const auto zero = static_cast<float>(format.zero_code());
  const Expr scale = Peak(values) / -zero;
  return {Truncated(values * InverseOrZero(scale) + (zero + 0.5F), (1 << format.code_bits) - 1),
          {scale}};
}

Block FromMinimum(const BlockFormat& format, const Expr& values) {
  const int most = (1 << format.code_bits) - 1;
  const Expr minimum = Fold(values, tile::Min);
  const Expr range = Fold(values, tile::Max) - minimum;
  const Expr largest = Bitcast(LargestBits(values), tile::kF32);
  const Expr scale = Select(IsNan(largest), largest, range / static_cast<float>(most));
  return {Truncated((values - minimum) * InverseOrZero(scale) + 0.5F, most), {scale, minimum}};
}

// The peak takes the lowest level. The scale is then fitted to the codes, weighing large values
// most.
Block ByLevels(const BlockFormat& format, const Expr& values) {
  const std::array<int8_t, 16>& levels = *format.levels;
  const Expr scaled = values * InverseOrZero(Peak(values) / static_cast<float>(levels[0]));
  Expr codes = 0;
  for (size_t i = 1; i < levels.size(); ++i)
    codes = codes + Select(scaled >= 0.5F * (levels[i - 1] + levels[i]), 1, 0);
  const Expr chosen = tile::LevelsOf(format, codes);
  const Expr weighted = values * values * chosen;
  const auto sum = [](const Expr& terms) {
    Expr total = Lane(terms, 0);
    for (int i = 1; i < kBlockElements; ++i) total = total + Lane(terms, i);
    return total;
  };
  const Expr squares = sum(weighted * chosen);
  return {codes, {Select(squares == 0.0F, 0.0F, sum(weighted * values) / squares)}};
}

Block Quantised(const BlockFormat& format, const Expr& values) {
  if (format.levels) return ByLevels(format, values);
  if (format.has_minimum) return FromMinimum(format, values);
  return format.code_bits == 8 ? OfBytes(values) : AroundZero(format, values);
}

}  // namespace

Expr LargestBits(const Expr& values) { return Fold(MagnitudeBits(values), tile::Max); }

void StoreBlock(const BlockFormat& format, const Expr& values, const Expr& address) {
  const auto [codes, halves] = Quantised(format, values);
  const auto store = [&](const Expr& value, int offset) {
    Store(value, Advance(address, offset), kHalfBytes);
  };
  for (int i = 0; i < std::ssize(halves); ++i)
    store(tile::Primitives::Current().Narrow(halves[i], DType::kF16), i * kHalfBytes);
  if (format.code_bits == 5) {
    store(Fold(codes >> 4 << tile::Ramp(kBlockElements), tile::operator|),
          format.fifth_bits_offset());
  }
  const Expr bytes = format.code_bits == 8 ? codes
                                           : (LanesOf(codes, 0, kHalfBlock) & 15) |
                                                 LanesOf(codes, kHalfBlock, kHalfBlock) << 4;
  store(Cast(bytes, Scalar::kI8), format.codes_offset());
}

}  // namespace jitattn::kernels
