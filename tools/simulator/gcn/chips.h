#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tools/simulator/core/minifloat.h"

namespace jitattn::sim::gcn {

struct Chip {
  int lanes() const { return cdna > 0 ? 64 : 32; }
  // As HIP names it.
  std::string architecture() const {
    return std::string(target) + (cdna > 0 ? ":sramecc+:xnack-" : "");
  }

  std::string_view target;
  uint32_t elf_machine;  // EF_AMDGPU_MACH
  int compute_units;     // As HIP counts them, which on RDNA is in pairs.
  int cdna = 0;          // Its generation, in one family or the other.
  int rdna = 0;
  uint32_t lds_kib = 64;
  uint32_t wide_read_banks = 32;  // For reads of 8 and 16 bytes. Other accesses see 32.
  FloatFormat fp8 = kE4m3;
  FloatFormat bf8 = kE5m2;
};

inline constexpr Chip kChips[] = {
    {"gfx90a", 0x3f, 110, 2, 0, 64, 32, kE4m3Fnuz, kE5m2Fnuz},  // A die of an MI250X.
    {"gfx942", 0x4c, 304, 3, 0, 64, 32, kE4m3Fnuz, kE5m2Fnuz},  // MI300X
    {"gfx950", 0x4f, 256, 4, 0, 160, 64},                       // MI355X
    {"gfx1100", 0x41, 48, 0, 3},                                // RX 7900 XTX
    {"gfx1101", 0x46, 30, 0, 3},                                // RX 7800 XT
    {"gfx1102", 0x47, 16, 0, 3},                                // RX 7600
    {"gfx1103", 0x44, 6, 0, 3},                                 // Radeon 780M
    {"gfx1150", 0x43, 8, 0, 3},                                 // Radeon 890M
    {"gfx1151", 0x4a, 20, 0, 3},                                // Radeon 8060S
    {"gfx1152", 0x55, 4, 0, 3},                                 // Radeon 860M
    {"gfx1153", 0x58, 2, 0, 3},
    {"gfx1200", 0x48, 16, 0, 4},  // RX 9060 XT
    {"gfx1201", 0x4e, 32, 0, 4},  // RX 9070 XT
    {"gfx1030", 0, 40},           // It loads nothing, and stands for chips with no matrix unit.
};

}  // namespace jitattn::sim::gcn
