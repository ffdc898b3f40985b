#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace jitattn::sim {

using Dim3 = std::array<uint32_t, 3>;

constexpr uint64_t Volume(Dim3 size) { return uint64_t{size[0]} * size[1] * size[2]; }

// An instruction as reports show it.
struct SourceLine {
  int line = 0;
  std::string text;
  std::string form;  // The opcode with its modifiers.
  std::string_view category;
};

enum class FaultKind {
  kOutOfBounds,
  kMisaligned,
  kReadOnly,
  kRace,
  kUnfinishedCopy,
  kUnfinishedProduct,
  kUnfinishedLoad,
  kUnfinishedStore,
  kUninitialized,
  kLeak,
  kWaitStates,
  kMissingFence,
  kDivergence,
  kDeadlock,
  kIllegalOperand,
  kTrap,
};

// A kernel's error. Whoever finds it knows only the lane; the scheduler adds the rest.
class Fault : public std::runtime_error {
 public:
  Fault(FaultKind kind, int lane, const std::string& message)
      : std::runtime_error(message), kind_(kind), lane_(lane) {}

  FaultKind kind() const { return kind_; }
  int lane() const { return lane_; }

  // The same fault, with the full report as its message.
  Fault At(const SourceLine& instruction, Dim3 block, Dim3 thread) const;

 private:
  FaultKind kind_;
  int lane_;
};

// One lane's access to memory, for reports.
struct BadAccess {
  std::string_view space;
  bool is_write;
  uint64_t address;
  uint64_t bytes;
  int lane;
};

[[noreturn]] void ThrowAccessFault(FaultKind kind, const BadAccess& access,
                                   std::string_view remark = {});

// Throws the fault of an access that is misaligned or outside [begin, end).
[[noreturn]] void ThrowRangeFault(const BadAccess& access, uint64_t begin, uint64_t end);

// Checks a naturally aligned access, whose size is a power of two.
inline void CheckRange(const BadAccess& access, uint64_t begin, uint64_t end) {
  if (access.address < begin || access.address >= end || end - access.address < access.bytes ||
      (access.address & (access.bytes - 1)) != 0) [[unlikely]] {
    ThrowRangeFault(access, begin, end);
  }
}

// What storage holds before it is written: a NaN in f64, f32, f16, bf16 and the OCP fp8 formats.
inline constexpr uint8_t kPoisonByte = 0xff;
inline constexpr uint32_t kPoisonWord = 0xffffffff;

}  // namespace jitattn::sim
