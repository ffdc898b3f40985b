#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "tools/simulator/core/fault.h"

namespace jitattn::sim::cuda {

struct Chip {
  std::string_view target;
  int capability;  // 80 for 8.0.
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int shared_kib_per_block;  // With the opt-in.
  int l2_mib;

  // Blackwell also answers to the names of its specific and family targets.
  constexpr bool IsNamed(std::string_view name) const {
    if (capability >= 100 && (name.ends_with('a') || name.ends_with('f'))) name.remove_suffix(1);
    return name == target;
  }
};

// A100, RTX 3090, RTX 4090, H100 SXM, B200, B300 and RTX 5090.
inline constexpr Chip kChips[] = {
    {"sm_80", 80, 108, 2048, 32, 163, 40},    {"sm_86", 86, 82, 1536, 16, 99, 6},
    {"sm_89", 89, 128, 1536, 24, 99, 72},     {"sm_90a", 90, 132, 2048, 32, 227, 50},
    {"sm_100", 100, 148, 2048, 32, 227, 126}, {"sm_103", 103, 148, 2048, 32, 227, 126},
    {"sm_120", 120, 170, 1536, 24, 99, 96},
};

inline constexpr int kMaxDevices = 16;
inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr Dim3 kMaxBlock = {1024, 1024, 64};
inline constexpr Dim3 kMaxGrid = {INT32_MAX, 65535, 65535};
inline constexpr int kDefaultSharedBytes = 48 << 10;
inline constexpr int kReservedSharedBytes = 1 << 10;

// Less than the real cards have, since poisoning touches every byte on the host.
inline constexpr size_t kDeviceMemoryBytes = size_t{8} << 30;

}  // namespace jitattn::sim::cuda
