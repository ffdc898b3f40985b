#pragma once

#include <algorithm>

#include "runtime/devices/device.h"

namespace jitattn {

// The working memory that one thread keeps between its launches, so that they neither allocate nor
// fault pages in.
class KeptWorkspace {
 public:
  // A launch that needs more takes so long that getting its memory afresh is a small part of it.
  static constexpr size_t kMostBytes = size_t{64} << 20;
  // It shrinks, though not below kLeastBytes, when so many launches in a row have each needed
  // under a quarter of it.
  static constexpr int kPatience = 256;
  static constexpr size_t kLeastBytes = size_t{1} << 20;

  template <typename Allocate>
  DeviceMemory Get(size_t bytes, const Allocate& allocate) {
    if (bytes > kMostBytes || memory_.use_count() > 1) return allocate(bytes);
    const bool roomy = bytes_ > kLeastBytes && bytes < bytes_ / 4;
    small_launches_ = roomy ? small_launches_ + 1 : 0;
    if (bytes <= bytes_ && small_launches_ < kPatience) return memory_;
    // Room to grow, so that lengths which creep up do not allocate at each step.
    const size_t wanted = std::min(bytes + bytes / 4, kMostBytes);
    *this = {};
    memory_ = allocate(wanted);
    bytes_ = wanted;
    return memory_;
  }

 private:
  DeviceMemory memory_;
  size_t bytes_ = 0;
  int small_launches_ = 0;
};

}  // namespace jitattn
