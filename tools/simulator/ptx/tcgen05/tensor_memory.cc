#include "tools/simulator/ptx/tcgen05/tensor_memory.h"

#include <algorithm>
#include <bit>
#include <format>
#include <string>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {
namespace {

constexpr uint32_t kBands = kTensorLanes / kBandLanes;
constexpr uint32_t kAllBands = (1 << kBands) - 1;
constexpr uint32_t kAllocationUnit = 32;

[[noreturn]] void Fail(const std::string& message, FaultKind kind = FaultKind::kIllegalOperand) {
  throw Fault(kind, 0, message);
}

std::string Describe(std::string_view hazard, uint32_t band, uint32_t column) {
  return std::format("{} of tensor memory at lane {}, column {}", hazard, band * kBandLanes,
                     column);
}

uint64_t BytesOf(const TensorRegion& region) {
  return sizeof(uint32_t) * kBandLanes * std::popcount(region.bands) * region.columns;
}

}  // namespace

void TensorMemory::StartBlock() {
  largest_request_ = kTensorColumns;
  has_permit_ = true;
}

// From the top down, so that a kernel which takes its address to be 0 faults.
uint32_t TensorMemory::Allocate(const Warp& warp, uint32_t columns) {
  if (!std::has_single_bit(columns) || columns < kAllocationUnit || columns > kTensorColumns) {
    Fail(std::format("an allocation of {} columns; use a power of two from 32 to 512", columns));
  }
  if (!has_permit_) Fail("the block has relinquished its permit to allocate tensor memory");
  if (columns > largest_request_) {
    Fail(std::format("an allocation of {} columns follows one of only {}", columns,
                     largest_request_));
  }
  largest_request_ = columns;
  columns_.resize(kTensorColumns);
  histories_.resize(size_t{kBands} * kTensorColumns);
  for (uint32_t end = kTensorColumns; end != 0; end -= columns) {
    const uint32_t first = end - columns;
    if (!FirstFreeColumn(first, 1)) continue;  // No earlier allocation is smaller.
    allocations_.push_back({first, columns, warp.index, warp.pc});
    return first;
  }
  Fail(std::format("{} columns of tensor memory are not free", columns), FaultKind::kDeadlock);
}

void TensorMemory::Release(const Warp& warp, uint32_t address, uint32_t columns) {
  const auto found = std::ranges::find(allocations_, address, &Allocation::column);
  if (found == allocations_.end() || found->columns != columns) {
    Fail(std::format("no allocation of tensor memory has {} columns at {:#x}", columns, address));
  }
  const TensorRegion region{kAllBands, address, columns};
  Overwrite(warp, region, {.kind = TensorAccess::Kind::kRelease});
  ForEachHistory(region, [](History& history, uint32_t, uint32_t) { history.write.reset(); });
  allocations_.erase(found);
}

void TensorMemory::CheckFinished(Warp& warp) const {
  const auto left = std::ranges::find(allocations_, warp.index, &Allocation::warp);
  if (left == allocations_.end()) return;
  warp.pc = left->instruction;
  Fail(std::format("the block ends with these {} columns allocated", left->columns),
       FaultKind::kLeak);
}

std::optional<uint32_t> TensorMemory::FirstFreeColumn(uint32_t column, uint32_t columns) const {
  for (const uint32_t end = column + columns; column < end;) {
    const auto owner = std::ranges::find_if(allocations_, [&](const Allocation& allocation) {
      return column - allocation.column < allocation.columns;
    });
    if (owner == allocations_.end()) return column;
    column = owner->column + owner->columns;
  }
  return std::nullopt;
}

void TensorMemory::CheckAllocated(const TensorRegion& region, const TensorAccess& access) const {
  if (const std::optional<uint32_t> column = FirstFreeColumn(region.column, region.columns)) {
    throw Fault(FaultKind::kOutOfBounds, access.lane,
                std::format("column {} of tensor memory is not allocated", *column));
  }
}

template <typename Visit>
void TensorMemory::ForEachHistory(const TensorRegion& region, Visit visit) {
  for (int band : SetBits(region.bands)) {
    for (uint32_t column = region.column; column < region.column + region.columns; ++column) {
      visit(histories_[band * kTensorColumns + column], band, column);
    }
  }
}

std::span<TensorMemory::Column> TensorMemory::Read(const Warp& warp, const TensorRegion& region,
                                                   const TensorAccess& access) {
  CheckAllocated(region, access);
  const TensorOrdering& ordering = warp.block.tensor_ordering;
  ForEachHistory(region, [&](History& history, uint32_t band, uint32_t column) {
    if (!history.write) {
      throw Fault(FaultKind::kUninitialized, access.lane,
                  Describe("read", band, column) + ", which nothing has written");
    }
    if (!ordering.IsOrdered(warp, *history.write, access)) {
      ordering.Report(warp, *history.write, access, Describe("read after write", band, column));
    }
    const auto older = std::ranges::find(history.reads, access.channel, &TensorAccess::channel);
    (older != history.reads.end() ? *older : history.reads.emplace_back()) = access;
  });
  warp.counters().tensor_bytes_read += BytesOf(region);
  return std::span(columns_).subspan(region.column, region.columns);
}

std::span<TensorMemory::Column> TensorMemory::Write(const Warp& warp, const TensorRegion& region,
                                                    const TensorAccess& access) {
  CheckAllocated(region, access);
  Overwrite(warp, region, access);
  warp.counters().tensor_bytes_written += BytesOf(region);
  return std::span(columns_).subspan(region.column, region.columns);
}

void TensorMemory::Overwrite(const Warp& warp, const TensorRegion& region,
                             const TensorAccess& access) {
  const TensorOrdering& ordering = warp.block.tensor_ordering;
  const bool releases = access.kind == TensorAccess::Kind::kRelease;
  ForEachHistory(region, [&](History& history, uint32_t band, uint32_t column) {
    auto check = [&](const TensorAccess& earlier, std::string_view hazard) {
      if (ordering.IsOrdered(warp, earlier, access)) return;
      ordering.Report(warp, earlier, access, Describe(releases ? "release" : hazard, band, column));
    };
    if (history.write) check(*history.write, "write after write");
    for (const TensorAccess& read : history.reads) check(read, "write after read");
    history.write = access;
    history.reads.clear();
  });
}

}  // namespace jitattn::sim::ptx
