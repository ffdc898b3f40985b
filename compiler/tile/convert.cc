#include "compiler/tile/convert.h"

#include <bit>
#include <cmath>

namespace jitattn::tile {
namespace {

constexpr int kF32Infinity = 0x7f800000;
constexpr int kF32Nan = 0x7fc00000;

// A float format narrower than f32, and how its fields line up with f32's.
struct SmallFloat {
  explicit SmallFloat(DType dtype)
      : info(Info(dtype)),
        sign(1 << (8 * info.bytes - 1)),
        sign_shift(32 - 8 * info.bytes),
        shift(Info(DType::kF32).mantissa_bits - info.mantissa_bits),
        rebias((Info(DType::kF32).exponent_bias - info.exponent_bias)
               << Info(DType::kF32).mantissa_bits),
        least_normal(std::ldexp(1.0F, 1 - info.exponent_bias)),
        least(std::ldexp(least_normal, -info.mantissa_bits)) {}

  const DTypeInfo& info;
  int sign;
  int sign_shift;
  int shift;
  int rebias;
  float least_normal;
  float least;
};

Expr As(Scalar scalar, const Expr& value) { return Bitcast(value, value.type().With(scalar)); }

Expr ShiftToNearestEven(const Expr& bits, int shift) {
  return (bits + ((1 << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift;
}

Expr WidenSmall(const Expr& code, const SmallFloat& format) {
  const int mantissa_bits = format.info.mantissa_bits;
  const Expr magnitude = code & (format.sign - 1);
  const Expr aligned = magnitude << format.shift;
  const Expr subnormal = As(Scalar::kI32, Cast(magnitude, Scalar::kF32) * format.least);
  Expr bits = Select(magnitude < (1 << mantissa_bits), subnormal, aligned + format.rebias);
  switch (format.info.specials) {
    case Specials::kIeee:
      bits = Select(magnitude >= format.sign - (1 << mantissa_bits), aligned | kF32Infinity, bits);
      break;
    case Specials::kTopNan:
      bits = Select(magnitude == format.sign - 1, kF32Nan, bits);
      break;
    case Specials::kSignNan:
      bits = Select(code == format.sign, kF32Nan, bits);
      break;
  }
  return As(Scalar::kF32, bits | ((code & format.sign) << format.sign_shift));
}

Expr NarrowSmall(const Expr& value, const SmallFloat& format) {
  // The first power of two past the largest finite value encodes as infinity.
  const float limit = format.info.largest != 0 ? format.info.largest
                                               : std::ldexp(1.0F, format.info.exponent_bias + 1);
  const Expr magnitude = Min(Abs(value), limit);
  const Expr normal = ShiftToNearestEven(As(Scalar::kI32, magnitude) - format.rebias, format.shift);
  // The ulp of this number is the format's least step, so adding it rounds a subnormal.
  const float rounder = std::ldexp(format.least, Info(DType::kF32).mantissa_bits);
  const Expr subnormal = As(Scalar::kI32, magnitude + rounder) - std::bit_cast<int32_t>(rounder);
  const Expr code = Select(magnitude < format.least_normal, subnormal, normal);
  const Expr sign = (As(Scalar::kI32, value) >> format.sign_shift) & format.sign;
  if (format.info.specials == Specials::kSignNan) {
    return Select(IsNan(value), format.sign, Select(code == 0, 0, code | sign));
  }
  return Select(IsNan(value), format.sign - 1, code | sign);
}

}  // namespace

Scalar StorageOf(DType dtype) {
  if (dtype == DType::kF32) return Scalar::kF32;
  if (dtype == DType::kF64) return Scalar::kF64;
  return static_cast<Scalar>(static_cast<int>(Scalar::kI8) +
                             std::countr_zero(static_cast<unsigned>(SizeOf(dtype))));
}

Expr WidenByBits(const Expr& stored, DType dtype) {
  if (stored.type().is_float() || !IsFloat(dtype)) return Cast(stored, Scalar::kF32);
  const Expr code = ZeroExtend(stored, Scalar::kI32);
  return dtype == DType::kBF16 ? As(Scalar::kF32, code << 16) : WidenSmall(code, SmallFloat(dtype));
}

Expr NarrowByBits(const Expr& value, DType dtype) {
  if (dtype == DType::kF32) return value;
  if (dtype == DType::kI8) {
    // Adding this leaves the nearest integer in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const float limit = Info(dtype).largest;
    return Cast(As(Scalar::kI32, Min(Max(value, -limit), limit) + kRounder), Scalar::kI8);
  }
  const Expr code = dtype == DType::kBF16 ? Select(IsNan(value), kF32Nan >> 16,
                                                   ShiftToNearestEven(As(Scalar::kI32, value), 16))
                                          : NarrowSmall(value, SmallFloat(dtype));
  return Cast(code, StorageOf(dtype));
}

}  // namespace jitattn::tile
