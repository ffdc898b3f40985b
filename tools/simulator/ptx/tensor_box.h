// Tensor maps, and the boxes that bulk copies move.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tools/simulator/core/counters.h"
#include "tools/simulator/core/global_memory.h"
#include "tools/simulator/core/race_detector.h"

namespace jitattn::sim::ptx {

inline constexpr int kMaxTensorRank = 5;
inline constexpr uint32_t kTensorMapAlignment = 64;

// What the simulator keeps in a CUtensorMap's opaque bytes. Axis 0 is the contiguous one.
struct TensorMap {
  static constexpr uint64_t kTag = 0x70616d726f736e74;

  uint64_t tag = kTag;
  uint64_t address = 0;
  std::array<uint64_t, kMaxTensorRank> sizes{};
  std::array<uint64_t, kMaxTensorRank> byte_strides{};
  std::array<uint16_t, kMaxTensorRank> box{};
  std::array<uint8_t, kMaxTensorRank> steps{};
  uint8_t rank = 0;
  uint8_t swizzle_span = kChunkBytes;
  uint8_t swizzle_atom = kChunkBytes;
  bool fills_with_nan = false;
  bool is_interleaved = false;
  bool changes_values = false;  // By flushing subnormals or rounding to tf32.
  std::array<uint8_t, 11> unused{};
};
static_assert(sizeof(TensorMap) == 128);

// A box, as the chunks of the contiguous shared memory that holds it.
struct TensorBox {
  struct Chunk {
    std::byte* global = nullptr;
    uint32_t bytes = 0;  // Those inside the tensor, which come first.
  };

  uint32_t shared_address;
  std::vector<Chunk> chunks;

  uint32_t bytes() const { return chunks.size() * kChunkBytes; }
};

struct BoxRequest {
  const TensorMap& map;
  std::span<const int32_t> corner;
  uint32_t shared_address;
  bool is_store;
  int lane;
};

// Checks the request and the global addresses, and counts the traffic.
TensorBox LocateBox(const BoxRequest& request, const AddressSpace& global, Counters& counters);

struct RunRequest {
  uint64_t global_address;
  uint32_t shared_address;
  uint32_t bytes;
  bool is_store;
  int lane;
};

// The same for a bulk copy with no tensor map, whose box is one run of bytes.
TensorBox LocateRun(const RunRequest& request, const AddressSpace& global, Counters& counters);

struct TensorLoad {
  TensorBox box;
  Accessor who;
  bool fills_with_nan;

  void Land(std::byte* shared) const;
};

struct TensorStore {
  TensorBox box;
  Accessor who;
  uint32_t group;
  bool adds_floats;
  std::vector<std::byte> data;
  bool has_read = false;  // Its shared memory is free, though global memory may not have the data.

  void Land() const;
};

}  // namespace jitattn::sim::ptx
