// Limits that several operations share.
#pragma once

#include <cstdint>
#include <string_view>

#include "support/dtype.h"
#include "support/element_format.h"
#include "support/error.h"

namespace jitattn {

inline constexpr int kMaxHeadDim = 576;
// Positions are 32-bit in kernels, and the sum of two must not overflow.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 30) - 1;

inline constexpr std::string_view kActivationDTypes =
    "f32, f16, bf16, e4m3, e5m2, e4m3fnuz or e5m2fnuz";
constexpr bool IsActivation(DType dtype) { return IsFloat(dtype) && dtype != DType::kF64; }

inline int32_t CheckedExtent(std::string_view what, int64_t count) {
  Require(count >= 0 && count <= kMaxExtent, "{} is {}; use 0 to {}", what, count, kMaxExtent);
  return count;
}

// Of the cache named "k" or "v".
inline void ValidateCacheFormat(std::string_view name, const ElementFormat& format, int columns) {
  const bool scaled = format.row_scales != DType::kNone;
  Require(scaled || format.dtype != DType::kI8, "{0} is i8, which needs {0}_token_scales", name);
  if (!IsBlockFormat(format.dtype)) return;
  Require(!scaled, "{0} is {1}, which has scales of its own; drop {0}_token_scales", name,
          Name(format.dtype));
  Require(columns % kBlockElements == 0, "{} has head dim {}, and {} needs a multiple of {}", name,
          columns, Name(format.dtype), kBlockElements);
}

// Whether so many rows of any head dim have sizes in bytes that fit in 64 bits.
constexpr bool AreAddressable(double rows) { return rows * kMaxHeadDim * sizeof(float) < 0x1p62; }

}  // namespace jitattn
