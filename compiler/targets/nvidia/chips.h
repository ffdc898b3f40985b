#pragma once

#include <array>
#include <string>
#include <string_view>

namespace jitattn::nvidia {

inline constexpr int kWarpLanes = 32;
inline constexpr int kMostRegisters = 255;
inline constexpr int kRegistersPerSm = 64 << 10;
// The driver keeps this much shared memory for itself in each block.
inline constexpr int kReservedSharedBytes = 1 << 10;

// The limits of one compute capability, from the CUDA programming guide.
struct Chip {
  std::string_view name;
  int capability;
  int ptx_version;   // The oldest that has all we use, so that old drivers can read it.
  int shared_bytes;  // For one block.
  int warps_per_sm;
  int blocks_per_sm;
  bool has_tensor_memory = false;

  // What PTX calls it. Tensor memory needs the family's target, whose code runs on no other family.
  std::string isa() const { return std::string(name) + (has_tensor_memory ? "f" : ""); }
  bool has_tma() const { return capability >= 90; }
  bool has_wgmma() const { return capability == 90; }
  bool converts_fp8() const { return capability >= 89; }
  // The others between these accept the instruction, but their fp8 peak needs a wider one.
  bool has_fp8_mma() const { return capability == 89 || capability == 120; }
  // How many blocks of this size an SM holds at once.
  int Occupancy(int threads, int registers, int block_shared_bytes) const;
};

inline constexpr auto kChips = std::to_array<Chip>({
    {"sm_80", 80, 78, 163 << 10, 64, 32},
    {"sm_86", 86, 78, 99 << 10, 48, 16},
    {"sm_89", 89, 84, 99 << 10, 48, 24},
    {"sm_90a", 90, 86, 227 << 10, 64, 32},
    {"sm_100", 100, 88, 227 << 10, 64, 32, true},
    {"sm_120", 120, 87, 99 << 10, 48, 24},
});

const Chip* FindChip(std::string_view name);

}  // namespace jitattn::nvidia
