// What orders accesses to tensor memory.
//
// Every access is carried out when it is issued, and is a fault unless the accesses that it
// conflicts with are known to be over. Each warp's loads, its stores and each thread's products are
// a channel of the race detector, so barriers pass that knowledge on like any other:
//
//   load or store:  wait, fence::before_thread_sync, any barrier, fence::after_thread_sync
//   product:        commit, its mbarrier, any more barriers, fence::after_thread_sync

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tools/simulator/core/race_detector.h"
#include "tools/simulator/ptx/kernel.h"

namespace jitattn::sim::ptx {

struct MbarrierAccess;

struct TensorAccess {
  enum class Kind : uint8_t { kLoad, kStore, kProduct, kRelease };

  uint32_t channel = 0;
  uint32_t time = 0;
  uint32_t instruction = 0;
  uint32_t fences = 0;    // That its warp had run.
  uint32_t pipeline = 0;  // A product's accumulator and shape.
  uint8_t warp = 0;
  uint8_t lane = 0;
  Kind kind = Kind::kRelease;
};

class TensorOrdering {
 public:
  using Kind = TensorAccess::Kind;

  // With `implies_fences`, every fence is in place, and a load is over once it is issued.
  explicit TensorOrdering(bool implies_fences) : implies_fences_(implies_fences) {}

  // A load or a store.
  TensorAccess StartTransfer(const Warp& warp, Kind kind);
  TensorAccess StartProduct(const Warp& warp, int lane, uint32_t pipeline);

  void Wait(const Warp& warp, Kind kind);
  void Commit(const MbarrierAccess& access);
  void FenceBeforeSync(const Warp& warp);
  void FenceAfterSync(const Warp& warp);

  bool IsOrdered(const Warp& warp, const TensorAccess& earlier, const TensorAccess& later) const;
  // `hazard` says what the later access does, and where.
  [[noreturn]] void Report(const Warp& warp, const TensorAccess& earlier, const TensorAccess& later,
                           std::string_view hazard) const;

 private:
  using Channel = std::optional<uint32_t>;
  struct WarpState {
    Channel loads;
    Channel stores;
    Lanes<Channel> products;
    uint32_t fences = 0;
    VectorClock awaited;  // Its own loads and stores that are over.
    Horizon fenced;       // What it knew at its last fence::after_thread_sync.
  };

  uint32_t ChannelOf(const Warp& warp, Kind kind, int lane);
  TensorAccess Start(const Warp& warp, Kind kind, int lane, uint32_t pipeline);

  bool implies_fences_;
  std::array<WarpState, kMaxWarps> warps_;  // Never cleared: a later block's times are all newer.
};

}  // namespace jitattn::sim::ptx
