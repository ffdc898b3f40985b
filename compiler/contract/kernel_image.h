#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/contract/blueprint.h"

namespace jitattn {

inline constexpr int kTensorMapBytes = 128;
inline constexpr int kMostTensorMaps = 7;

// What one TMA copy moves. The row's bytes are also the width of its swizzle.
struct Box {
  int32_t rows = 0;
  int32_t row_bytes = 0;
};

// What a kernel takes of its device.
struct LaunchShape {
  int32_t threads = 1;
  int32_t scratch_bytes = 0;    // A block's working memory: shared memory on a GPU.
  int32_t resident_blocks = 1;  // How many should fit on an SM, which caps their registers.
  int32_t registers = 0;        // Each thread's at launch, if the kernel moves them between warps.
  int32_t waves = 0;            // Warps on each of an AMD chip's SIMDs; zero for any number.
  int32_t argument_bytes = 0;
  int32_t indexes_arguments = 0;
  std::array<Box, kMostTensorMaps> boxes{};  // For each of Needs::inputs(), and then each result.
  int32_t tensor_maps = 0;  // The second argument has one for each of so many boxes.

  bool has_boxes() const { return boxes[0].rows > 0; }
};

// A compiled kernel, as it is cached and loaded.
struct KernelImage {
  Blueprint blueprint;
  LaunchShape shape;
  std::string code;
  std::string name;  // Of its entry point.

  std::string Serialize() const;
  static std::optional<KernelImage> Deserialize(std::string_view bytes);
};

}  // namespace jitattn
