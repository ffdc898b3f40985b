// The dependencies that CDNA does not check, for the instructions that are simulated.
//
// They come from the ISA guides: section 4.5 of each, and for MFMA section 7.2 (CDNA2), 7.5 (CDNA3)
// or 7.6 (CDNA4). Each instruction stamps the registers that it leaves busy, and looks at the
// stamps of those that it uses.

#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "tools/simulator/gcn/chips.h"
#include "tools/simulator/gcn/statement.h"

namespace jitattn::sim::gcn {

struct Kernel;

enum class Event : uint8_t {
  kScalarWrite,
  kVectorWrite,
  kTranscendentalWrite,
  kShiftedWrite,
  kMatrixWrite,
  kF32MatrixWrite,
  kAddendRead,
  kStoreRead,
  kCount,
};

struct Timing {
  struct Stamp {
    Event event;
    int first;
    int count;
    bool operator==(const Stamp&) const = default;
  };
  struct Need {
    Stamp after;
    int wait_states;  // Beyond the passes of the instruction that left the stamp.
    std::string_view what;
    bool is_forwarded = false;  // From a like MFMA whose result is exactly these registers.
  };

  std::vector<Stamp> stamps;
  std::vector<Need> needs;
  int wait_states = 1;
  int passes = 0;  // Of an MFMA.
};

// `loads` says that memory fills its first operand.
Timing TimingOf(const Statement& statement, const Chip& chip, bool loads);

// One wave's stamps.
class Scoreboard {
 public:
  void Reset() { now_ += kLongAgo; }
  // Faults if the instruction comes too soon.
  void Issue(const Kernel& kernel, uint32_t pc);

 private:
  static constexpr int kLongAgo = 64;

  struct Entry {
    int64_t ready = 0;  // The time after its instruction, plus that one's passes.
    uint32_t pc = 0;
  };

  Entry* EntriesOf(const Timing::Stamp& stamp) {
    return &entries_[static_cast<int>(stamp.event) * kRegisters + stamp.first];
  }

  std::vector<Entry> entries_ = std::vector<Entry>(static_cast<size_t>(Event::kCount) * kRegisters);
  std::array<int64_t, static_cast<size_t>(Event::kCount)> latest_{};  // Of any register.
  int64_t now_ = kLongAgo;
};

}  // namespace jitattn::sim::gcn
