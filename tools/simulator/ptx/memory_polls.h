#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "tools/simulator/core/race_detector.h"
#include "tools/simulator/ptx/kernel.h"

namespace jitattn::sim::ptx {

// Finds warps that spin on memory. A poll is an atom, or a load that another thread's write must
// reach. It is in vain if it reads what the warp's last run of it read, at the same addresses.
class MemoryPolls {
 public:
  void StartBlock();

  // Call it once the instruction has written `results`.
  void Note(Warp& warp, LaneMask lanes, const Lanes<uint64_t>& addresses,
            std::span<const Register> results);

  bool IsAtPoll(const Warp& warp) const;
  std::string DescribeWait(const Warp& warp) const;
  // How many of its latest polls were in vain.
  uint64_t RepeatsOf(const Warp& warp) const;
  uint64_t changes() const { return changes_; }

 private:
  struct Poll {
    uint64_t digest = 0;
    uint64_t address = 0;  // These two are the first lane's.
    uint64_t value = 0;
  };

  std::map<std::pair<int, uint32_t>, Poll> latest_;  // By warp and instruction.
  std::array<uint64_t, kMaxWarps> repeats_{};
  uint64_t changes_ = 0;
};

}  // namespace jitattn::sim::ptx
