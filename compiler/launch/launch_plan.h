// One call's launches and workspace, as data that any device runs without knowing the operation.
#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "compiler/contract/kernel_image.h"
#include "compiler/launch/common_args.h"

namespace jitattn {

// A tensor as TMA copies it.
struct BoxedTensor {
  Box box;
  TensorArg tensor;
  std::array<int64_t, 4> extents;
  int element_bytes;
};

class TensorMapWriter {
 public:
  // Writes kTensorMapBytes.
  virtual void WriteTensorMap(const BoxedTensor& tensor, void* map) const = 0;

 protected:
  ~TensorMapWriter() = default;
};

// What a plan depends on of its device.
struct Hardware {
  int cores = 1;  // The SMs or threads that run blocks.
  int lanes = 1;  // A CPU pads each head's rows to a multiple of this.
  int persistent_blocks = cores;
  bool crowded = false;  // Each of those should take several items, even of a few.
  const TensorMapWriter* maps = nullptr;
};

// A launch's blocks may come in runs, along each of which their work falls or rises.
struct BlockOrder {
  int64_t run = 1;
  bool rises = false;

  bool operator==(const BlockOrder&) const = default;
};

// The work of a launch that joins a split's parts.
inline double JoiningFlops(size_t bytes) { return 4.0 * bytes; }

class Launch {
 public:
  // `work` is a rough count of flops, by which a CPU decides how many threads to wake.
  template <typename Args>
  Launch(const Args& args, int64_t block_count, double work) : blocks(block_count), flops(work) {
    static_assert(std::is_trivially_copyable_v<Args> && sizeof args <= sizeof arguments_);
    std::memcpy(arguments_.data(), &args, sizeof args);
  }

  // The pointer at offset `field` of the arguments is to be this far into the workspace.
  void PointIntoWorkspace(size_t field, size_t offset) { pointers_.emplace_back(field, offset); }
  // The kernel's argument, for this workspace.
  void* Arguments(void* workspace) {
    for (const auto& [field, offset] : pointers_) {
      const void* pointer = static_cast<char*>(workspace) + offset;
      std::memcpy(&arguments_[field], static_cast<const void*>(&pointer), sizeof pointer);
    }
    return arguments_.data();
  }

  int64_t blocks;
  double flops;
  BlockOrder order;

 private:
  absl::InlinedVector<std::pair<uint32_t, size_t>, 7> pointers_;
  alignas(16) std::array<std::byte, 2304> arguments_;
};

// Attention's and the merge's allocate nothing.
struct LaunchPlan {
  // Not defaulted, since that would zero all the room for launches.
  LaunchPlan() {}

  absl::InlinedVector<Launch, 9> launches;  // In order.
  size_t workspace_bytes = 0;
  // The second argument of a kernel that takes tensor maps.
  alignas(64) std::array<std::array<std::byte, kTensorMapBytes>, kMostTensorMaps> tensor_maps;
};

}  // namespace jitattn
