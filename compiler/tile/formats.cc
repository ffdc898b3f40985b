#include "compiler/tile/formats.h"

#include <bit>

#include "compiler/tile/convert.h"
#include "compiler/tile/primitives.h"

namespace jitattn::tile {
namespace {

constexpr int kHalfBlock = kBlockElements / 2;
constexpr Type kHalf{Scalar::kI16};

Expr PlaceInBlock(const Matrix& matrix, const Expr& column) {
  return (matrix.first_column + Cast(column, Scalar::kI32)) % kBlockElements;
}

Expr Scaled(const BlockFormat& format, const Expr& levels, const Registers& factors) {
  const auto factor = [&](int i) {
    const bool is_half = factors[i].type() == kHalf;
    return is_half ? Primitives::Current().Widen(factors[i], DType::kF16) : factors[i];
  };
  // The product is exact, so fusing changes nothing.
  return format.has_minimum ? Fma(levels, factor(0), factor(1)) : levels * factor(0);
}

Expr DecodeBlock(const BlockFormat& format, const Expr& bytes, const Registers& factors,
                 const Expr& place) {
  if (format.code_bits == 8) return Scaled(format, Cast(bytes, Scalar::kF32), factors);
  const int count = bytes.type().lanes;
  const Expr shifted = ZeroExtend(bytes, Scalar::kI32) >> place / kHalfBlock * 4;
  if (format.code_bits == 5) {
    const Expr fifth = (factors.back() >> place >> Ramp(count) & 1) << 4;
    return Scaled(format, LevelsOf(format, (shifted & 15) | fifth), factors);
  }
  if (count == kHalfBlock) {
    // A block has only 16 different values, which serve both its halves.
    const Expr values = Scaled(format, LevelsOf(format, Ramp(kHalfBlock)), factors);
    if (const auto picked = Primitives::Current().Permute(values, shifted)) return *picked;
  }
  return Scaled(format, LevelsOf(format, shifted & 15), factors);
}

}  // namespace

Expr LevelsOf(const BlockFormat& format, const Expr& codes) {
  if (!format.levels) return Cast(codes - format.zero_code(), Scalar::kF32);
  const auto words = std::bit_cast<std::array<int32_t, 4>>(*format.levels);
  const Expr odd = (codes & 4) != 0;
  const Expr word =
      Select(codes < 8, Select(odd, words[1], words[0]), Select(odd, words[3], words[2]));
  return Cast(Cast(word >> (codes & 3) * 8, Scalar::kI8), Scalar::kF32);
}

Expr LoadCodes(const Matrix& matrix, const Expr& row, const Expr& column, int count) {
  const Type type{StorageOf(matrix.dtype), count};
  const Expr start = matrix.Address(row, column);
  if (!IsBlockFormat(matrix.dtype))
    return Load(type, start, std::min(matrix.alignment, type.bytes()));
  const BlockFormat& format = Info(matrix.dtype).block;
  const Expr byte = PlaceInBlock(matrix, column) % (format.bytes() - format.codes_offset());
  return Load(type, Advance(start, byte + format.codes_offset()), std::min(count, kHalf.bytes()));
}

Registers LoadFactors(const Matrix& matrix, const Expr& row, const Expr& column) {
  const Matrix* scales = matrix.scales.get();
  if (!IsBlockFormat(matrix.dtype))
    return scales != nullptr ? Registers{LoadCodes(*scales, row, 0, 1)} : Registers();
  const BlockFormat& format = Info(matrix.dtype).block;
  const Expr start = matrix.Address(row, column);
  const Expr block = (matrix.first_column + column) / kBlockElements;
  Registers factors;
  for (int i = 0; i < format.halves(); ++i) {
    factors.push_back(scales != nullptr ? scales->Read(row, block * format.halves() + i)
                                        : Load(kHalf, Advance(start, i * kHalf.bytes())));
  }
  if (format.code_bits == 5)
    factors.push_back(Load(kI32, Advance(start, format.fifth_bits_offset()), kHalf.bytes()));
  return factors;
}

Expr Decode(const Matrix& matrix, const Expr& codes, const Registers& factors, const Expr& column) {
  if (IsBlockFormat(matrix.dtype))
    return DecodeBlock(Info(matrix.dtype).block, codes, factors, PlaceInBlock(matrix, column));
  Primitives& target = Primitives::Current();
  const Expr values = target.Widen(codes, matrix.dtype);
  return factors.empty() ? values : values * target.Widen(factors[0], matrix.scales->dtype);
}

}  // namespace jitattn::tile
