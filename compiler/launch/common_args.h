// Parts of several operations' kernel arguments.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "support/integers.h"

namespace jitattn {

struct TensorArg {
  void* data = nullptr;
  std::array<int64_t, 4> strides{};  // In elements; zero along a broadcast dim.
};

// Division by a multiplication: n / value is n * multiplier >> shift, for n below 2^31.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int64_t by)
      : value(std::max<int64_t>(by, 1)), shift(31 + std::bit_width<uint32_t>(value - 1)) {
    multiplier = CeilDiv(uint64_t{1} << shift, static_cast<uint64_t>(value));
  }

  int32_t value = 0;
  uint32_t multiplier = 0;
  int32_t shift = 0;
};

// How the streams of each work item are shared out among blocks. See SplitScheduler.
struct SplitArgs {
  void* partials = nullptr;
  int32_t parts = 1;       // At most.
  int32_t least_keys = 1;  // In a part.
  int32_t rows = 1;        // That a part keeps for each group of its item.
  int32_t joining = 0;     // In the second launch, the blocks that join each item's parts.
};

inline constexpr int kMostParts = 64;
inline constexpr int kLeastPartRows = 256;  // Of a stream.

}  // namespace jitattn
