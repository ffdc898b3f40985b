// The state of a running block and its warps.

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tools/simulator/core/counters.h"
#include "tools/simulator/core/global_memory.h"
#include "tools/simulator/core/shared_memory.h"
#include "tools/simulator/ptx/barriers.h"
#include "tools/simulator/ptx/kernel.h"
#include "tools/simulator/ptx/mbarriers.h"
#include "tools/simulator/ptx/memory_polls.h"
#include "tools/simulator/ptx/tcgen05/ordering.h"
#include "tools/simulator/ptx/tcgen05/tensor_memory.h"
#include "tools/simulator/ptx/tensor_box.h"
#include "tools/simulator/ptx/warpgroups.h"
#include "tools/simulator/ptx/wgmma_state.h"

// Loops over lanes must be inlined into an operation to be compiled for its instruction set.
#define JITATTN_SIM_INLINE [[gnu::always_inline]] inline

namespace jitattn::sim::ptx {

struct Block {
  const AddressSpace& global;
  std::span<const std::byte> parameters;
  std::span<const std::byte> constants;
  uint32_t local_bytes;
  SharedMemory shared;
  Barriers barriers;
  Mbarriers mbarriers;
  MemoryPolls polls;
  Warpgroups warpgroups;
  TensorMemory tensor_memory;
  TensorOrdering tensor_ordering;
  std::span<const SourceLine> source;
  std::span<Counters> counters;  // By instruction.
};

// One lane's cp.async, not yet waited for.
struct PendingCopy {
  const std::byte* source;
  uint32_t destination;
  uint32_t group;
  uint32_t serial;  // The number of cp.async that the warp ran before it.
  uint32_t instruction;
  uint8_t lane;
  uint8_t bytes;
  uint8_t source_bytes;

  void Land(std::byte* data) const {
    std::fill(std::copy_n(source, source_bytes, data), data + bytes, std::byte{0});
  }
};

// Lanes at the same instruction.
struct Path {
  uint32_t pc;
  LaneMask lanes;
  uint32_t rank;
  bool is_waiting = false;  // For other lanes, at a collective instruction.
};

template <typename T>
struct alignas(64) Row {
  Lanes<T> lanes;
};

struct Warp {
  Block& block;
  int index;
  uint32_t pc = 0;
  LaneMask live = 0;
  std::vector<Path> paths;
  bool is_at_barrier = false;
  bool has_polled_in_vain = false;  // Ends its turn.
  uint64_t jumps = 0;

  std::vector<LaneMask> predicates;
  std::vector<Row<uint32_t>> narrow;  // Bits above a register's width are unspecified.
  std::vector<Row<uint64_t>> wide;

  // A row for each word, so that lanes at one address touch one row.
  std::vector<Row<uint32_t>> local;
  uint32_t local_rows_written = 0;

  std::vector<PendingCopy> copies;
  Lanes<uint32_t> committed_groups{};
  uint32_t copies_started = 0;
  // A cp.async may be awaited both ways. These tell each way what the other has landed.
  Lanes<uint32_t> copy_wait_times{};
  VectorClock signalled_copies;

  std::vector<TensorStore> tensor_stores;
  Lanes<uint32_t> committed_bulk_groups{};
  WgmmaState wgmma;

  LaneMask Predicate(Register reg) const {
    return predicates[reg.index] ^ (reg.negated ? kAllLanes : 0);
  }
  const Lanes<uint32_t>& Narrow(Register reg) const { return narrow[reg.index].lanes; }
  const Lanes<uint64_t>& Wide(Register reg) const { return wide[reg.index].lanes; }
  Counters& counters() const { return block.counters[pc]; }
  Accessor AccessorOf(int lane) const { return {index, lane, uint64_t{1} << lane, pc}; }
};

inline constexpr Lanes<LaneMask> kLaneBits = [] {
  Lanes<LaneMask> bits;
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = LaneMask{1} << lane;
  return bits;
}();

JITATTN_SIM_INLINE bool HasLane(LaneMask mask, int lane) { return (mask & kLaneBits[lane]) != 0; }

inline void RequireWholeWarp(LaneMask active) {
  if (active == kAllLanes) return;
  throw Fault(FaultKind::kDivergence, std::countr_zero(active),
              "all 32 lanes must take part, but some have exited or do not exist");
}

template <typename T>
JITATTN_SIM_INLINE void Blend(Lanes<T>& __restrict target, const Lanes<T>& __restrict values,
                              LaneMask active) {
  if (active == kAllLanes) [[likely]] {
    target = values;
    return;
  }
#pragma clang loop unroll(disable)
  for (int lane = 0; lane < kWarpSize; ++lane) {
    T select = HasLane(active, lane) ? ~T{0} : 0;
    target[lane] = (values[lane] & select) | (target[lane] & ~select);
  }
}

JITATTN_SIM_INLINE void Write(Warp& warp, Register reg, LaneMask values, LaneMask active) {
  warp.predicates[reg.index] = (warp.predicates[reg.index] & ~active) | (values & active);
}

// Zero-extends or truncates to the register's file.
template <typename T>
JITATTN_SIM_INLINE void Write(Warp& warp, Register reg, const Lanes<T>& values, LaneMask active) {
  auto write = [&]<typename Stored>(Lanes<Stored>& target) __attribute__((always_inline)) {
    if constexpr (std::is_same_v<Stored, T>) {
      Blend(target, values, active);
    } else {
      Lanes<Stored> converted;
      for (int lane = 0; lane < kWarpSize; ++lane) converted[lane] = values[lane];
      Blend(target, converted, active);
    }
  };
  reg.bits > 32 ? write(warp.wide[reg.index].lanes) : write(warp.narrow[reg.index].lanes);
}

JITATTN_SIM_INLINE Lanes<uint64_t> ReadWidened(const Warp& warp, Register reg) {
  if (reg.bits > 32) return warp.Wide(reg);
  Lanes<uint64_t> values;
  for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = warp.Narrow(reg)[lane];
  return values;
}

// An address in a 32-bit register wraps at 32 bits.
JITATTN_SIM_INLINE Lanes<uint64_t> Resolve(const Warp& warp, const Address& address) {
  Lanes<uint64_t> values = ReadWidened(warp, address.base);
  const uint64_t mask = address.base.bits > 32 ? UINT64_MAX : UINT32_MAX;
  for (uint64_t& value : values) value = (value + address.offset) & mask;
  return values;
}

}  // namespace jitattn::sim::ptx
