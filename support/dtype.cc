#include "support/dtype.h"

#include <absl/strings/ascii.h>

#include <string>
#include <utility>

#include "support/text.h"

namespace jitattn {

std::optional<DType> ParseDType(std::string_view text) {
  constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"float32", "f32"},
      {"fp32", "f32"},
      {"float", "f32"},
      {"float16", "f16"},
      {"fp16", "f16"},
      {"half", "f16"},
      {"bfloat16", "bf16"},
      {"e4m3fn", "e4m3"},
      {"float64", "f64"},
      {"fp64", "f64"},
      {"double", "f64"},
      {"int8", "i8"},
      {"int32", "i32"},
      {"int64", "i64"},
  });
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view name = lower;
  for (const std::string_view prefix :
       {"torch.", "numpy.", "np.", "float8_", "fp8_", "f8_", "f8"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  for (const auto& [alias, ours] : kAliases) {
    if (name == alias) name = ours;
  }
  for (size_t i = 1; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace jitattn
