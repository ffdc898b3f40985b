#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <string>

#include "tools/simulator/core/race_detector.h"
#include "tools/simulator/ptx/kernel.h"
#include "tools/simulator/ptx/tensor_box.h"

namespace jitattn::sim::ptx {

inline constexpr uint32_t kMbarrierBytes = 8;

// Lanes that name the same mbarrier.
struct MbarrierAccess {
  Warp& warp;
  LaneMask lanes;
  uint64_t address;
};

// A block's barriers in shared memory. A phase ends when no arrivals and no bytes are due. The
// copies that signal one land only once a warp has polled it in vain and nothing else is due.
class Mbarriers {
 public:
  void StartBlock();

  void Initialize(const MbarrierAccess& access, uint32_t count);
  void Invalidate(const MbarrierAccess& access);
  void ExpectBytes(const MbarrierAccess& access, uint64_t bytes);
  // Returns the phase that it arrived in.
  uint64_t Arrive(const MbarrierAccess& access, uint64_t count, bool releases);
  void ArriveAfterCopies(const MbarrierAccess& access, bool increments);
  // For tcgen05.commit. The phase tells that the products of this channel are over.
  void ArriveAfterProducts(const MbarrierAccess& access, uint32_t channel);
  void Track(const MbarrierAccess& access, TensorLoad load);
  // Whether the latest phase of that parity is over.
  bool Poll(const MbarrierAccess& access, uint32_t parity, bool acquires);

  // Throws if one of the warp's loads never landed, leaving `warp.pc` at it.
  void CheckFinished(Warp& warp) const;
  std::string DescribeWait(const Warp& warp) const;
  uint64_t changes() const { return changes_; }

 private:
  // An arrival of each lane, after its cp.async with a serial below `copies`.
  struct CopyArrival {
    Warp* warp;
    LaneMask lanes;
    uint32_t copies;
  };
  struct Mbarrier {
    uint32_t channel = 0;
    uint32_t count = 0;  // Of arrivals in a phase; 0 if it is not initialised.
    int64_t arrivals_due = 0;
    int64_t bytes_due = 0;
    uint64_t phase = 0;
    uint32_t warps_to_delay = 0;  // Their next poll misses that copies or products ended a phase.
    VectorClock arriving;
    VectorClock completed;
    uint32_t commit_channel = 0;  // The last commit has arrived for those who know this time.
    uint32_t commit_time = 0;
    std::deque<TensorLoad> loads;
    std::deque<CopyArrival> copy_arrivals;
  };

  Mbarrier& Find(const MbarrierAccess& access);
  void Reset(const MbarrierAccess& access, uint32_t count);
  void CountArrivals(const MbarrierAccess& access, Mbarrier& barrier, uint64_t count);
  void EndPhaseIfComplete(const MbarrierAccess& access, Mbarrier& barrier);
  void LandCopies(const MbarrierAccess& access, Mbarrier& barrier);
  static void Land(const CopyArrival& arrival, Mbarrier& barrier);

  std::map<uint64_t, Mbarrier> barriers_;  // By address. Kept between blocks, for the channels.
  std::array<uint64_t, kMaxWarps> polled_{};
  uint64_t changes_ = 0;
};

}  // namespace jitattn::sim::ptx
