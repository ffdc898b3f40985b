#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "support/dtype.h"

namespace jitattn::amd {

// In a *unit*, whose LDS a block's waves share: CDNA's compute unit, or RDNA's work-group
// processor.
inline constexpr int kSimds = 4;

// What the waves on one SIMD share. Registers are counted for each lane.
struct Simd {
  int lanes;  // Of a wave.
  int most_waves;
  int registers;
  int granule;  // A wave gets a multiple of this many.
  int most_registers;

  // The most that each of so many waves can have.
  constexpr int RegistersFor(int waves) const {
    return std::min(registers / waves / granule * granule, most_registers);
  }
};

// A wave may have up to half as VGPRs and half as AGPRs.
inline constexpr Simd kCdnaSimd{64, 8, 512, 8, 512};
// RDNA3 and RDNA4 ISA guides, section 3.3.2.1.
inline constexpr Simd kLargeRdnaSimd{32, 16, 1536, 24, 256};
inline constexpr Simd kSmallRdnaSimd{32, 16, 1024, 16, 256};

// The limits of one chip, from its ISA guide.
struct Chip {
  std::string_view name;
  // Its generation in the one family, and zero in the other. RDNA 3.5 counts as 3.
  int cdna;
  int rdna;
  Simd simd;
  int lds_bytes;  // For a block.
  int unit_lds_bytes;
  // The fp8 formats of its matrix and conversion instructions.
  DType e4m3 = DType::kNone;
  DType e5m2 = DType::kNone;

  int lanes() const { return simd.lanes; }
  bool IsNativeFp8(DType dtype) const { return IsFp8(dtype) && (dtype == e4m3 || dtype == e5m2); }
  // How many blocks of this size a unit holds at once.
  int Occupancy(int threads, int registers, int block_lds_bytes) const;
};

inline constexpr auto kChips = std::to_array<Chip>({
    {"gfx90a", 2, 0, kCdnaSimd, 64 << 10, 64 << 10},
    {"gfx942", 3, 0, kCdnaSimd, 64 << 10, 64 << 10, DType::kE4M3Fnuz, DType::kE5M2Fnuz},
    {"gfx950", 4, 0, kCdnaSimd, 160 << 10, 160 << 10, DType::kE4M3, DType::kE5M2},
    {"gfx1100", 0, 3, kLargeRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1101", 0, 3, kLargeRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1102", 0, 3, kSmallRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1103", 0, 3, kSmallRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1150", 0, 3, kSmallRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1151", 0, 3, kLargeRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1152", 0, 3, kSmallRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1153", 0, 3, kSmallRdnaSimd, 64 << 10, 128 << 10},
    {"gfx1200", 0, 4, kLargeRdnaSimd, 64 << 10, 128 << 10, DType::kE4M3, DType::kE5M2},
    {"gfx1201", 0, 4, kLargeRdnaSimd, 64 << 10, 128 << 10, DType::kE4M3, DType::kE5M2},
});

const Chip* FindChip(std::string_view name);

}  // namespace jitattn::amd
