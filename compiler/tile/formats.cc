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

Expr DecodeBlock(const BlockFormat& format, const Expr& bytes, const Registers& loaded,
                 const Expr& place) {
  Registers factors(format.halves());
  for (int i = 0; i < format.halves(); ++i)
    factors[i] = Primitives::Current().Widen(loaded[i], DType::kF16);
  if (format.code_bits == 8) return WithFactors(Cast(bytes, Scalar::kF32), factors);
  Expr codes = ZeroExtend(bytes, Scalar::kI32) >> place / kHalfBlock * 4 & 15;
  if (format.code_bits == 5)
    codes = codes | (loaded.back() >> place >> Ramp(bytes.type().lanes) & 1) << 4;
  return WithFactors(LevelsOf(format, codes), factors);
}

// From `byte` of the block that holds that element. Blocks lie only on even addresses, and a GPU's
// shared memory, which says its alignment, is best read in whole words.
Expr LoadFromBlock(Type type, const Matrix& matrix, const Expr& row, const Expr& column,
                   const Expr& byte) {
  if (matrix.alignment < kWordBytes || type.bytes() < kWordBytes)
    return Load(type, Advance(matrix.Address(row, column), byte),
                std::min(type.bytes(), kHalf.bytes()));
  const Expr block = (matrix.first_column + column) / kBlockElements;
  const Expr offset = row * matrix.row_stride + block * Info(matrix.dtype).block.bytes() + byte;
  const auto word_at = [&](const Expr& at) { return Load(kI32, Advance(matrix.data, at)); };
  std::vector<Expr> words;
  for (int first = 0; first < type.bytes(); first += kWordBytes) {
    const Expr low = word_at((offset & -kWordBytes) + first);
    const Expr high = word_at(((offset + 2) & -kWordBytes) + first);
    words.push_back(Select((offset & 2) == 0, low, low >> 16 | high << 16));
  }
  return Bitcast(words.size() == 1 ? words[0] : MakeVector(words), type);
}

Expr Byte(int value) { return Expr::Constant({Scalar::kI8}, value); }

}  // namespace

// A block format's product is exact, so fusing changes nothing.
Expr WithFactors(const Expr& levels, const Registers& factors) {
  return factors.size() > 1 ? Fma(levels, factors[0], factors[1]) : levels * factors[0];
}

Expr LoadBlockLevels(const Matrix& matrix, const Expr& row, const Expr& column) {
  const BlockFormat& format = Info(matrix.dtype).block;
  if (format.code_bits == 8) return LoadCodes(matrix, row, column, kBlockElements);
  const Expr bytes = LoadCodes(matrix, row, column, kHalfBlock);
  // There is no shift of bytes.
  const Expr high = Bitcast(Bitcast(bytes, {Scalar::kI32, 4}) >> 4, bytes.type());
  Expr codes = Concatenate({bytes, high}) & Byte(15);
  if (format.code_bits == 5) {
    const Expr fifth =
        Bitcast(LoadFactors(matrix, row, column).back(), {Scalar::kBool, kBlockElements});
    codes = codes | Select(fifth, Byte(16), Byte(0));
  }
  if (!format.levels) return codes - Byte(format.zero_code());
  std::vector<Expr> table;
  for (const int8_t level : *format.levels) table.push_back(Byte(level));
  if (const auto levels = Primitives::Current().LookUp(MakeVector(table), codes)) return *levels;
  return Cast(LevelsOf(format, Cast(codes, Scalar::kI32)), Scalar::kI8);
}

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
  if (!IsBlockFormat(matrix.dtype))
    return Load(type, matrix.Address(row, column), std::min(matrix.alignment, type.bytes()));
  const BlockFormat& format = Info(matrix.dtype).block;
  const Expr byte = PlaceInBlock(matrix, column) % (format.bytes() - format.codes_offset());
  return LoadFromBlock(type, matrix, row, column, byte + format.codes_offset());
}

Registers LoadFactors(const Matrix& matrix, const Expr& row, const Expr& column) {
  const Matrix* scales = matrix.scales.get();
  if (!IsBlockFormat(matrix.dtype))
    return scales != nullptr ? Registers{LoadCodes(*scales, row, 0, 1)} : Registers();
  const BlockFormat& format = Info(matrix.dtype).block;
  const Expr start = matrix.Address(row, column);
  Registers factors(format.halves());
  for (int i = 0; i < format.halves(); ++i)
    factors[i] = Load(kHalf, Advance(start, i * kHalf.bytes()));
  if (format.code_bits == 5)
    factors.push_back(LoadFromBlock(kI32, matrix, row, column, format.fifth_bits_offset()));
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
