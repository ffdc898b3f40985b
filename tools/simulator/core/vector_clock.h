#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace jitattn::sim {

inline constexpr int kMaxWarps = 32;

// A set of past accesses: those that each agent made before some time. An agent is a warp, some of
// its lanes, or a channel, which stands for asynchronous work that ends in order, such as the
// copies that signal one barrier in memory.
class Horizon {
 public:
  // Holds every warp's accesses before `time`, and nothing else.
  void Reset(uint32_t time) {
    warps_.fill(time);
    parts_.clear();
    channels_.clear();
  }

  uint32_t OfWarp(int warp) const { return warps_[warp]; }
  uint32_t OfChannel(uint32_t channel) const {
    return channel < channels_.size() ? channels_[channel] : 0;
  }

  // The warp's lanes whose accesses at `time` it holds.
  uint64_t LanesAt(int warp, uint32_t time) const {
    if (time < warps_[warp]) return ~uint64_t{0};
    uint64_t lanes = 0;
    for (const Part& part : parts_) {
      if (part.warp == warp && time < part.time) lanes |= part.lanes;
    }
    return lanes;
  }

  void AddWarp(int warp, uint32_t time) { warps_[warp] = std::max(warps_[warp], time); }

  void AddLanes(int warp, uint64_t lanes, uint32_t time) {
    if (time == 0 || (lanes & ~LanesAt(warp, time - 1)) == 0) return;
    std::erase_if(parts_, [&](const Part& part) {
      return part.warp == warp &&
             (part.time <= warps_[warp] || (part.time <= time && (part.lanes & ~lanes) == 0));
    });
    parts_.push_back({lanes, time, warp});
  }

  void AddChannel(uint32_t channel, uint32_t time) {
    if (channel >= channels_.size()) channels_.resize(channel + 1);
    channels_[channel] = std::max(channels_[channel], time);
  }

  void Add(const Horizon& other) {
    for (int warp = 0; warp < kMaxWarps; ++warp) AddWarp(warp, other.warps_[warp]);
    for (const Part& part : other.parts_) AddLanes(part.warp, part.lanes, part.time);
    for (size_t i = 0; i < other.channels_.size(); ++i) AddChannel(i, other.channels_[i]);
  }

 private:
  struct Part {
    uint64_t lanes;
    uint32_t time;
    int warp;
  };

  std::array<uint32_t, kMaxWarps> warps_{};
  std::vector<Part> parts_;
  std::vector<uint32_t> channels_;
};

// What a warp knows, or what a barrier passes on.
struct VectorClock {
  Horizon finished;
  Horizon fenced;  // A proxy fence has followed these, so the async proxy sees them too.

  void Reset(uint32_t time) {
    finished.Reset(time);
    fenced.Reset(time);
  }
  void Add(const VectorClock& other) {
    finished.Add(other.finished);
    fenced.Add(other.fenced);
  }
};

}  // namespace jitattn::sim
