// A block's tensor memory: 512 columns of 128 lanes, with a word in each.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tools/simulator/ptx/tcgen05/ordering.h"

namespace jitattn::sim::ptx {

inline constexpr uint32_t kTensorLanes = 128;
inline constexpr uint32_t kTensorColumns = 512;

// Every access covers whole bands of this many lanes.
inline constexpr uint32_t kBandLanes = 16;

struct TensorAddress {
  explicit TensorAddress(uint32_t bits) : lane(bits >> 16), column(bits & 0xffff) {}

  uint32_t lane;
  uint32_t column;
};

struct TensorRegion {
  uint32_t bands;  // A bit for each.
  uint32_t column;
  uint32_t columns;
};

class TensorMemory {
 public:
  struct alignas(64) Column {
    std::array<uint32_t, kTensorLanes> lanes;
  };

  void StartBlock();

  // Returns the first column.
  uint32_t Allocate(const Warp& warp, uint32_t columns);
  void Release(const Warp& warp, uint32_t address, uint32_t columns);
  void RelinquishPermit() { has_permit_ = false; }
  // Throws if one of the warp's allocations is left, leaving `warp.pc` at it.
  void CheckFinished(Warp& warp) const;

  // These check and count the access, and return the region's columns.
  std::span<Column> Read(const Warp& warp, const TensorRegion& region, const TensorAccess& access);
  std::span<Column> Write(const Warp& warp, const TensorRegion& region, const TensorAccess& access);

 private:
  struct Allocation {
    uint32_t column;
    uint32_t columns;
    int warp;
    uint32_t instruction;
  };
  // Of one band of one column.
  struct History {
    std::optional<TensorAccess> write;
    std::vector<TensorAccess> reads;  // Since the write; the newest of each channel.
  };

  std::optional<uint32_t> FirstFreeColumn(uint32_t column, uint32_t columns) const;
  void CheckAllocated(const TensorRegion& region, const TensorAccess& access) const;
  // Calls `visit(history, band, column)`.
  template <typename Visit>
  void ForEachHistory(const TensorRegion& region, Visit visit);
  void Overwrite(const Warp& warp, const TensorRegion& region, const TensorAccess& access);

  std::vector<Column> columns_;     // Empty until a block allocates some.
  std::vector<History> histories_;  // By band, then column.
  std::vector<Allocation> allocations_;
  uint32_t largest_request_ = kTensorColumns;
  bool has_permit_ = true;
};

}  // namespace jitattn::sim::ptx
