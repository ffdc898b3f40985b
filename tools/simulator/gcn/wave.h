// The state of a running block and its waves.

#pragma once

#include <array>
#include <map>
#include <span>
#include <vector>

#include "tools/simulator/core/counters.h"
#include "tools/simulator/core/global_memory.h"
#include "tools/simulator/core/shared_memory.h"
#include "tools/simulator/gcn/waits.h"

namespace jitattn::sim::gcn {

// A wave of 32 leaves the upper lanes unused.
inline constexpr int kMostLanes = 64;
inline constexpr uint64_t kAllLanes = ~uint64_t{0};
// In a buffer resource's last word. Only the one for private memory has it.
inline constexpr uint32_t kAddsLaneIndex = 1u << 23;

template <typename T>
using Lanes = std::array<T, kMostLanes>;
using Row = Lanes<uint32_t>;

struct Block {
  const Kernel& kernel;
  const AddressSpace& global;
  Region arguments;
  SharedMemory lds;
  std::span<Counters> counters;  // By instruction.
  VectorClock barrier;           // What the waves that have arrived make known.
};

// Finds a wave that spins on memory.
struct Polls {
  std::map<uint32_t, std::pair<uint64_t, uint32_t>> latest;  // The address and value, by pc.
  int in_vain = 0;
};

struct Wave {
  enum class State { kRunning, kPolling, kAtBarrier, kEnded };

  Block& block;
  int index;
  int lanes = block.kernel.chip.lanes();
  uint64_t all_lanes = kAllLanes >> (kMostLanes - lanes);
  State state = State::kRunning;
  uint32_t pc = 0;
  uint32_t next_pc = 0;
  uint64_t jumps = 0;
  bool has_signalled = false;  // To a barrier for which it has yet to wait.
  Polls polls;

  std::array<uint32_t, kFirstVgpr> scalars{};
  std::vector<Row> vectors = std::vector<Row>(kRegisters - kFirstVgpr);
  bool scc = false;
  bool saturates_conversions = false;     // MODE.FP16_OVFL
  std::vector<std::byte> private_memory;  // Each lane's, in turn.
  Waits waits;
  Scoreboard scoreboard;
  AluHazards alu_hazards;

  Row& Vector(int number) { return vectors[number - kFirstVgpr]; }
  uint64_t Pair(int first) const { return scalars[first] | uint64_t{scalars[first + 1]} << 32; }
  void SetPair(int first, uint64_t value) {
    scalars[first] = value;
    scalars[first + 1] = value >> 32;
  }
  uint64_t exec() const { return Pair(kExec) & all_lanes; }

  // Of a scalar register, a pair of them or a constant.
  uint64_t Scalar(const Operand& operand, int width = 32) const {
    if (operand.kind != Operand::Kind::kRegister) return operand.Bits(width);
    return operand.count > 1 ? Pair(operand.first) : scalars[operand.first];
  }
  void SetScalar(const Operand& operand, uint64_t value) {
    if (operand.kind == Operand::Kind::kOff) return;
    scalars[operand.first] = value;
    if (operand.count > 1) SetPair(operand.first, value);
  }

  // In the lanes that EXEC has.
  void SetVector(int number, const Row& values) { SetVector(number, values, exec()); }
  void SetVector(int number, const Row& values, uint64_t active) {
    Row& row = Vector(number);
    if (active == all_lanes) {
      row = values;
      return;
    }
    for (int lane = 0; lane < kMostLanes; ++lane) {
      row[lane] = (active >> lane & 1) != 0 ? values[lane] : row[lane];
    }
  }

  Counters& counters() const { return block.counters[pc]; }
  Accessor AccessorOf(int lane) const { return {index, lane, uint64_t{1} << lane, pc}; }
};

// One lane's bytes in adjacent vector registers.
inline void Gather(Wave& wave, int first, int lane, std::byte* data, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += 4) {
    std::memcpy(data + at, &wave.Vector(first + at / 4)[lane], std::min(bytes, 4u));
  }
}

inline void Scatter(Wave& wave, int first, int lane, const std::byte* data, uint32_t bytes) {
  for (uint32_t at = 0; at < bytes; at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, data + at, std::min(bytes, 4u));
    wave.Vector(first + at / 4)[lane] = word;
  }
}

// The bytes that a load or a store moves for each lane, and where they lie in its registers.
struct DataFormat {
  // Of fewer than four bytes.
  uint32_t Extended(const std::byte* data) const {
    uint32_t value = 0;
    std::memcpy(&value, data, bytes);
    return is_signed ? static_cast<int32_t>(value << (32 - 8 * bytes)) >> (32 - 8 * bytes) : value;
  }
  void Fill(Wave& wave, int first, int lane, const std::byte* data) const {
    if (bytes >= 4) return Scatter(wave, first, lane, data, bytes);
    const uint32_t value = Extended(data);
    uint32_t& word = wave.Vector(first)[lane];
    // With ECC on, CDNA clears the other half.
    const uint32_t before = wave.block.kernel.chip.rdna > 0 ? word : 0;
    word = part == Operand::Part::kWhole     ? value
           : part == Operand::Part::kLowHalf ? (before & 0xffff0000) | (value & 0xffff)
                                             : (before & 0xffff) | value << 16;
  }
  void Read(Wave& wave, int first, int lane, std::byte* data) const {
    if (bytes >= 4) return Gather(wave, first, lane, data, bytes);
    const uint32_t value = wave.Vector(first)[lane] >> (part == Operand::Part::kHighHalf ? 16 : 0);
    std::memcpy(data, &value, bytes);
  }
  // The part of the register that must not be in flux. Before gfx12, a load of a half may write all
  // of it: see D16Writes32BitVgpr in LLVM.
  Operand::Part BusyPart(const Chip& chip, bool is_store) const {
    if (chip.rdna < 4) return Operand::Part::kWhole;
    return is_store && bytes < 4 && part == Operand::Part::kWhole ? Operand::Part::kLowHalf : part;
  }

  uint32_t bytes;
  bool is_signed = false;
  Operand::Part part = Operand::Part::kWhole;
};

}  // namespace jitattn::sim::gcn
