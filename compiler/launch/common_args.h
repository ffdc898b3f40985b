// Parts of several operations' kernel arguments.
#pragma once

#include <array>
#include <cstdint>

namespace jitattn {

struct TensorArg {
  void* data = nullptr;
  std::array<int64_t, 4> strides{};  // In elements; zero along a broadcast dim.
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
