// The element types that tensor cores multiply.

#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "tools/simulator/core/minifloat.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {

enum class Element { kF16, kBf16, kE4m3, kE5m2, kTf32 };

constexpr bool IsFp8(Element element) {
  return element == Element::kE4m3 || element == Element::kE5m2;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it only does arithmetic.
inline const std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values;
  for (uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = DecodeFloat(bits, kE4m3);
  return values;
}();

// Decodes `kLines` rows of 16 bytes. A product's depth is 32 bytes, so `kDepth` tells the size.
template <int kDepth, int kLines>
JITATTN_SIM_INLINE void Expand(Element element, const void* data, float* values) {
  constexpr int kCount = kLines * kDepth / 2;
  if constexpr (kDepth == 32) {
    const auto* bytes = static_cast<const uint8_t*>(data);
    if (element == Element::kE4m3) {
      for (int i = 0; i < kCount; ++i) values[i] = kE4m3Values[bytes[i]];
    } else {
      for (int i = 0; i < kCount; ++i) values[i] = Float16ToFloat(bytes[i] << 8);
    }
  } else if constexpr (kDepth == 16) {
    uint16_t halves[kCount];
    std::memcpy(halves, data, sizeof halves);
    if (element == Element::kF16) {
#pragma clang loop unroll(disable)
      for (int i = 0; i < kCount; ++i) values[i] = Float16ToFloat(halves[i]);
    } else {
      for (int i = 0; i < kCount; ++i) values[i] = Bfloat16ToFloat(halves[i]);
    }
  } else {
    constexpr uint32_t kTf32Bits = ~0u << 13;
    uint32_t words[kCount];
    std::memcpy(words, data, sizeof words);
    for (int i = 0; i < kCount; ++i) values[i] = std::bit_cast<float>(words[i] & kTf32Bits);
  }
}

// A fragment is an 8 x 8 matrix of 16-bit elements, or the same bytes as elements of another size.
//
//   A: | 0 2 |
//      | 1 3 |
template <int kDepth>
JITATTN_SIM_INLINE void ExpandFragments(const Warp& warp, Element element,
                                        const Register* fragments, float (&left)[16][kDepth]) {
  for (int i = 0; i < 4; ++i) {
    float values[8][kDepth / 2];
    Expand<kDepth, 8>(element, warp.Narrow(fragments[i]).data(), reinterpret_cast<float*>(values));
    for (int row = 0; row < 8; ++row) {
      std::memcpy(&left[i % 2 * 8 + row][i / 2 * kDepth / 2], values[row], sizeof values[row]);
    }
  }
}

}  // namespace jitattn::sim::ptx
