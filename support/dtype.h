#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace jitattn {

// f64, i32, i64 and bool are for side inputs only: biases, scales, lengths and masks. Those from i8
// on are for quantised keys and values.
enum class DType : uint8_t {
  kNone,
  kF32,
  kF16,
  kBF16,
  kE4M3,
  kE5M2,
  kE4M3Fnuz,
  kE5M2Fnuz,
  kF64,
  kI32,
  kI64,
  kBool,
  kI8,
  kQ8_0,  // The block formats come last, in the order of the C API's constants.
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kIq4Nl,
};

inline constexpr int kBlockElements = 32;

// One of ggml's formats. An element is scale x level + minimum, and a block of them is stored as:
//
//   f16 scale | f16 minimum, if any | the fifth bits, if any | the codes
//
// Codes of 8 bits are signed, and are their own levels. Of narrower ones, byte i has the low four
// bits of element i, and above them those of element i + 16.
struct BlockFormat {
  int code_bits = 0;
  bool has_minimum = false;
  std::optional<std::array<int8_t, 16>> levels;  // Unless they are the codes less zero_code().

  constexpr int zero_code() const { return has_minimum ? 0 : 1 << (code_bits - 1); }
  constexpr int halves() const { return has_minimum ? 2 : 1; }
  constexpr int fifth_bits_offset() const { return 2 * halves(); }
  constexpr int codes_offset() const { return fifth_bits_offset() + (code_bits == 5 ? 4 : 0); }
  constexpr int bytes() const { return 2 * halves() + kBlockElements * code_bits / 8; }
};

// How a float format spends its spare codes.
enum class Specials : uint8_t {
  kIeee,     // The top exponent holds infinities and NaNs.
  kTopNan,   // No infinity; all ones is NaN.
  kSignNan,  // No infinity and no negative zero, whose code is NaN.
};

struct DTypeInfo {
  std::string_view name;
  int bytes = 0;  // The unit of strides, which for a block format is a byte.
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::kIeee;
  float largest = 0;  // Of an 8-bit format, where results saturate.
  BlockFormat block;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"none"},
    {"f32", 4, 23, 127},
    {"f16", 2, 10, 15},
    {"bf16", 2, 7, 127},
    {"e4m3", 1, 3, 7, Specials::kTopNan, 448},
    {"e5m2", 1, 2, 15, Specials::kIeee, 57344},
    {"e4m3fnuz", 1, 3, 8, Specials::kSignNan, 240},
    {"e5m2fnuz", 1, 2, 16, Specials::kSignNan, 57344},
    {"f64", 8, 52, 1023},
    {"i32", 4},
    {"i64", 8},
    {"bool", 1},
    {.name = "i8", .bytes = 1, .largest = 127},
    {.name = "q8_0", .bytes = 1, .block = {8}},
    {.name = "q4_0", .bytes = 1, .block = {4}},
    {.name = "q4_1", .bytes = 1, .block = {4, true}},
    {.name = "q5_0", .bytes = 1, .block = {5}},
    {.name = "q5_1", .bytes = 1, .block = {5, true}},
    {.name = "iq4_nl",
     .bytes = 1,
     .block = {4,
               false,
               {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}}}},
});

constexpr const DTypeInfo& Info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr std::string_view Name(DType dtype) { return Info(dtype).name; }
constexpr int SizeOf(DType dtype) { return Info(dtype).bytes; }
constexpr bool IsFloat(DType dtype) { return Info(dtype).mantissa_bits > 0; }
constexpr bool IsFp8(DType dtype) { return IsFloat(dtype) && SizeOf(dtype) == 1; }
constexpr bool IsBlockFormat(DType dtype) { return Info(dtype).block.code_bits > 0; }
constexpr bool IsQuantised(DType dtype) { return dtype >= DType::kI8; }

// The last extent of an array whose rows have so many elements, and back.
constexpr int64_t StoredWidth(DType dtype, int64_t columns) {
  return IsBlockFormat(dtype) ? columns / kBlockElements * Info(dtype).block.bytes() : columns;
}
constexpr int64_t ColumnsIn(DType dtype, int64_t width) {
  return IsBlockFormat(dtype) ? width / Info(dtype).block.bytes() * kBlockElements : width;
}

// By the C API's constant. The first is no format.
inline constexpr auto kBlockFormats = [] {
  constexpr size_t kFirst = static_cast<size_t>(DType::kQ8_0);
  std::array<DType, kDTypes.size() - kFirst + 1> formats{};
  for (size_t i = 1; i < formats.size(); ++i) formats[i] = static_cast<DType>(kFirst + i - 1);
  return formats;
}();

// Takes our names and the frameworks': "bf16", "torch.bfloat16", "half", "f8E4M3FNUZ".
std::optional<DType> ParseDType(std::string_view text);

}  // namespace jitattn
