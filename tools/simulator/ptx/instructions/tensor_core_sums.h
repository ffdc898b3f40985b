// The arithmetic of tensor cores, for 16 rows and 8 columns: d += a x b.

#pragma once

#include <bit>
#include <cstdint>

#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {

// A row of `b` or `d`.
using Columns = float __attribute__((vector_size(32)));

// Four registers hold `d`:   | 0, 1 |   the even columns, then the odd ones
//                            | 2, 3 |
JITATTN_SIM_INLINE float& SumOf(Columns (&d)[16], int index, int lane) {
  return reinterpret_cast<float*>(d)[index / 2 * 64 + 2 * lane + index % 2];
}

JITATTN_SIM_INLINE void ReadSums(const Warp& warp, const Register* registers, Columns (&d)[16]) {
  for (int i = 0; i < 4; ++i) {
    const Lanes<uint32_t>& bits = warp.Narrow(registers[i]);
    for (int lane = 0; lane < kWarpSize; ++lane)
      SumOf(d, i, lane) = std::bit_cast<float>(bits[lane]);
  }
}

JITATTN_SIM_INLINE void WriteSums(Warp& warp, const Register* registers, Columns (&d)[16]) {
  for (int i = 0; i < 4; ++i) {
    Lanes<uint32_t>& bits = warp.narrow[registers[i].index].lanes;
    for (int lane = 0; lane < kWarpSize; ++lane)
      bits[lane] = std::bit_cast<uint32_t>(SumOf(d, i, lane));
  }
}

// The products are exact, and are summed in rounded f32.
template <int kDepth>
JITATTN_SIM_INLINE void AddProductsInF32(const float (&a)[16][kDepth], const Columns (&b)[kDepth],
                                         Columns (&d)[16]) {
  for (int first = 0; first < 16; first += 8) {
    Columns sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
#pragma unroll
      for (int row = 0; row < 8; ++row) sums[row] += a[first + row][k] * b[k];
    }
    for (int row = 0; row < 8; ++row) d[first + row] += sums[row];
  }
}

// 16-bit sums.
JITATTN_SIM_INLINE void AddProducts(const float (&a)[16][16], const Columns (&b)[16],
                                    Columns (&d)[16]) {
  AddProductsInF32(a, b, d);
}

// Ada's and Hopper's fp8 sums. The 32 products and the accumulator are aligned to the largest among
// them, and each is cut toward zero to that one's 14 leading bits. Their sum is cut to 14 bits too.
JITATTN_SIM_INLINE void AddProducts(const float (&a)[16][32], const Columns (&b)[32],
                                    Columns (&d)[16]) {
  using Bits = uint32_t __attribute__((vector_size(32)));
  constexpr int kFractionBits = 13;
  constexpr uint32_t kExponentMask = 0x7f800000;
  constexpr uint32_t kKeptMask = ~0u << (23 - kFractionBits);
  for (int row = 0; row < 16; ++row) {
    Columns& accumulator = d[row];
    Columns products[32];
    // Bounds keep the scale finite and positive, so infinities and zeros pass through.
    Bits largest = __builtin_elementwise_max((Bits)accumulator & kExponentMask,
                                             Bits{} + std::bit_cast<uint32_t>(0x1p-100f));
    for (int k = 0; k < 32; ++k) {
      products[k] = a[row][k] * b[k];
      largest = __builtin_elementwise_max(largest, (Bits)products[k] & kExponentMask);
    }
    largest = __builtin_elementwise_min(largest, Bits{} + std::bit_cast<uint32_t>(0x1p126f));
    const Columns unit = (Columns)largest / float{1 << kFractionBits};
    const Columns scale = 1 / unit;
    Columns units = __builtin_elementwise_trunc(accumulator * scale);
    for (const Columns& product : products) units += __builtin_elementwise_trunc(product * scale);
    accumulator = (Columns)((Bits)(units * unit) & kKeptMask);
  }
}

// tf32 sums lose bits in the same way, which matters where they stand in for f32's. The terms keep
// the largest one's 25 leading bits, and the sum is cut toward zero to f32.
JITATTN_SIM_INLINE void AddProducts(const float (&a)[16][8], const Columns (&b)[8],
                                    Columns (&d)[16]) {
  using Wide = double __attribute__((vector_size(64)));
  using Bits = int64_t __attribute__((vector_size(64)));
  constexpr int64_t kExponentMask = int64_t{0x7ff} << 52;
  constexpr int64_t kKeptMask = ~int64_t{0} << (52 - 23);
  for (int row = 0; row < 16; ++row) {
    Wide terms[9];
    for (int k = 0; k < 8; ++k) terms[k] = double{a[row][k]} * __builtin_convertvector(b[k], Wide);
    terms[8] = __builtin_convertvector(d[row], Wide);
    Wide largest = Wide{} + 0x1p-500;
    for (const Wide& term : terms) {
      const Wide magnitude = (Wide)((Bits)term & kExponentMask);
      largest = magnitude > largest ? magnitude : largest;
    }
    const Wide unit = (largest > 0x1p500 ? Wide{} + 0x1p500 : largest) * 0x1p-24;
    const Wide scale = 1 / unit;
    Wide units = {};
    for (const Wide& term : terms) units += __builtin_elementwise_trunc(term * scale);
    d[row] = __builtin_convertvector((Wide)((Bits)(units * unit) & kKeptMask), Columns);
  }
}

}  // namespace jitattn::sim::ptx
