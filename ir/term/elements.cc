#include "ir/term/elements.h"

#include <llvm/ADT/APFloat.h>

#include <cstring>

namespace jitattn {
namespace {

const llvm::fltSemantics& SemanticsOf(DType dtype) {
  using llvm::APFloat;
  // In the order of DType, from f32.
  static const std::array kSemantics = {&APFloat::IEEEsingle(),     &APFloat::IEEEhalf(),
                                        &APFloat::BFloat(),         &APFloat::Float8E4M3FN(),
                                        &APFloat::Float8E5M2(),     &APFloat::Float8E4M3FNUZ(),
                                        &APFloat::Float8E5M2FNUZ(), &APFloat::IEEEdouble()};
  return *kSemantics.at(static_cast<size_t>(dtype) - static_cast<size_t>(DType::kF32));
}

}  // namespace

std::string Encode(DType dtype, double value) {
  uint64_t bits = 0;
  if (IsFloat(dtype)) {
    llvm::APFloat number(value);
    bool inexact = false;
    number.convert(SemanticsOf(dtype), llvm::APFloat::rmNearestTiesToEven, &inexact);
    bits = number.bitcastToAPInt().getZExtValue();
  } else {
    bits = static_cast<int64_t>(value);
  }
  return {reinterpret_cast<const char*>(&bits), static_cast<size_t>(SizeOf(dtype))};
}

double Decode(DType dtype, const void* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, SizeOf(dtype));
  if (dtype == DType::kI8) return static_cast<int8_t>(bits);
  if (!IsFloat(dtype)) return bits;
  return llvm::APFloat(SemanticsOf(dtype), llvm::APInt(8 * SizeOf(dtype), bits)).convertToDouble();
}

std::array<float, kBlockElements> DecodeBlock(DType dtype, const void* block) {
  const BlockFormat& format = Info(dtype).block;
  const auto* bytes = static_cast<const uint8_t*>(block);
  const uint8_t* codes = bytes + format.codes_offset();
  const double scale = Decode(DType::kF16, bytes);
  const double minimum = format.has_minimum ? Decode(DType::kF16, bytes + 2) : 0;
  const auto level = [&](int i) -> double {
    if (format.code_bits == 8) return Decode(DType::kI8, codes + i);
    int code = codes[i % 16] >> i / 16 * 4 & 15;
    if (format.code_bits == 5)
      code += (bytes[format.fifth_bits_offset() + i / 8] >> i % 8 & 1) * 16;
    return format.levels ? (*format.levels)[code] : code - format.zero_code();
  };
  std::array<float, kBlockElements> elements{};
  for (int i = 0; i < kBlockElements; ++i) elements[i] = scale * level(i) + minimum;
  return elements;
}

attn::Number DecodeNumber(DType dtype, const void* element) {
  if (IsFloat(dtype)) return {.real = static_cast<float>(Decode(dtype, element))};
  int64_t whole = 0;
  std::memcpy(&whole, element, SizeOf(dtype));
  if (dtype == DType::kBool) return {whole != 0};
  return {dtype == DType::kI32 ? static_cast<int32_t>(whole) : whole};
}

}  // namespace jitattn
