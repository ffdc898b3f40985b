#pragma once

#include <array>
#include <deque>
#include <vector>

#include "tools/simulator/core/vector_clock.h"
#include "tools/simulator/gcn/kernel.h"

namespace jitattn::sim::gcn {

// A wave's unfinished memory instructions. None finishes until a wait forces it to.
class Waits {
 public:
  // One lane's part of a load straight into LDS.
  struct Copy {
    uint32_t address;
    uint32_t bytes;
    int lane;
    std::array<std::byte, 16> data;
  };

  explicit Waits(uint32_t copy_channel) : copy_channel_(copy_channel) {}

  void Reset();
  // Faults if the instruction touches a register that a load has yet to fill.
  void Check(const Wave& wave, const Instruction& instruction) const {
    if (busy_ && ((instruction.used | instruction.loaded) & all_loading_).any()) {
      CheckClosely(wave, instruction);
    }
  }
  // After the instruction at the wave's pc has run.
  void Issue(Wave& wave);
  // Until no more than `count` are left.
  void Drain(Wave& wave, Queue queue, size_t count);

  // Other waves may rely on the LDS accesses that have finished, once they pass the barrier.
  void Publish(int wave, VectorClock& barrier) const {
    barrier.Add(landed_);
    barrier.finished.AddWarp(wave, lds_finished_);
  }

  std::vector<Copy> new_copies;  // Of the running instruction.

 private:
  struct Entry {
    uint32_t pc;
    uint32_t lds_time;
    std::vector<Copy> copies;
  };

  void CheckClosely(const Wave& wave, const Instruction& instruction) const;

  std::array<std::deque<Entry>, 3> queues_;
  RegisterSet all_loading_;
  bool busy_ = false;
  uint32_t lds_finished_ = 0;
  // Loads into LDS finish in an order of their own, so they have a clock of their own.
  uint32_t copy_channel_;
  VectorClock landed_;
};

}  // namespace jitattn::sim::gcn
