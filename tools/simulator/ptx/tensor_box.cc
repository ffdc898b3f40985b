#include "tools/simulator/ptx/tensor_box.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>

#include "tools/simulator/core/minifloat.h"
#include "tools/simulator/ptx/memory_access.h"
#include "tools/simulator/ptx/swizzle.h"

namespace jitattn::sim::ptx {
namespace {

constexpr uint32_t kBoxAlignment = 128;
constexpr uint32_t kSectorBytes = 32;

void CheckRequest(const BoxRequest& request) {
  const TensorMap& map = request.map;
  auto fail = [&](FaultKind kind, const std::string& message) {
    throw Fault(kind, request.lane, message);
  };
  using enum FaultKind;
  if (map.tag != TensorMap::kTag) fail(kIllegalOperand, "the address holds no tensor map");
  if (map.rank != request.corner.size()) {
    fail(kIllegalOperand, std::format("the tensor map has rank {}", map.rank));
  }
  if (map.is_interleaved || map.changes_values) {
    fail(kIllegalOperand, "interleaved, flushing and tf32 tensor maps are not simulated");
  }
  const uint32_t row_bytes = map.box[0] * map.byte_strides[0];
  if (map.swizzle_span != kChunkBytes && row_bytes != map.swizzle_span) {
    fail(kIllegalOperand,
         std::format("the layout of {}-byte rows in a {}-byte swizzle is not simulated", row_bytes,
                     map.swizzle_span));
  }
  if (request.shared_address % kBoxAlignment != 0) {
    fail(kMisaligned, std::format("a box at shared address {:#x}; use a multiple of {}",
                                  request.shared_address, kBoxAlignment));
  }
  if (request.corner[0] * map.byte_strides[0] % kChunkBytes != 0) {
    fail(kMisaligned, std::format("the innermost coordinate {} is not a multiple of 16 bytes",
                                  request.corner[0]));
  }
  if (request.is_store && std::ranges::min(request.corner) < 0) {
    fail(kIllegalOperand, "a store's coordinates must not be negative");
  }
}

uint32_t Extent(const TensorMap& map, int axis) {
  return (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
}

// The global address of the tensor's row that is the box's `row`, if it is inside the tensor.
std::optional<uint64_t> RowAddress(const BoxRequest& request, uint32_t row) {
  const TensorMap& map = request.map;
  uint64_t address = map.address;
  for (int axis = 1; axis < map.rank; ++axis) {
    const int64_t index = int64_t{request.corner[axis]} + row % Extent(map, axis) * map.steps[axis];
    if (index < 0 || static_cast<uint64_t>(index) >= map.sizes[axis]) return std::nullopt;
    address += index * map.byte_strides[axis];
    row /= Extent(map, axis);
  }
  return address;
}

void CountBytes(const TensorBox& box, uint64_t moved, bool is_store, Counters& counters) {
  counters.ideal_global_sectors += (moved + kSectorBytes - 1) / kSectorBytes;
  (is_store ? counters.global_bytes_written : counters.global_bytes_read) += moved;
  (is_store ? counters.shared_bytes_read : counters.shared_bytes_written) += box.bytes();
}

uint64_t SectorsOf(uint64_t begin, uint64_t end) {
  return (end - 1) / kSectorBytes - begin / kSectorBytes + 1;
}

// Like every f32 atomic in global memory, it flushes subnormals.
void AddFloats(const std::byte* addends, uint32_t bytes, std::byte* sums) {
  auto flush = [](uint32_t bits) { return std::bit_cast<float>(FlushSubnormal(bits, kFloat32)); };
  for (uint32_t at = 0; at < bytes; at += sizeof(float)) {
    uint32_t addend;
    uint32_t old;
    std::memcpy(&addend, addends + at, sizeof addend);
    std::memcpy(&old, sums + at, sizeof old);
    const float sum = flush(std::bit_cast<uint32_t>(flush(old) + flush(addend)));
    std::memcpy(sums + at, &sum, sizeof sum);
  }
}

}  // namespace

TensorBox LocateBox(const BoxRequest& request, const AddressSpace& global, Counters& counters) {
  CheckRequest(request);
  const TensorMap& map = request.map;
  const int64_t element_bytes = map.byte_strides[0];
  const int64_t row_bytes = map.box[0] * element_bytes;
  uint64_t rows = 1;
  for (int axis = 1; axis < map.rank; ++axis) rows *= Extent(map, axis);
  if (rows * row_bytes > 1 << 20) {
    throw Fault(FaultKind::kOutOfBounds, request.lane, "the box is larger than shared memory");
  }
  const int64_t first = request.corner[0] * element_bytes;
  const int64_t begin = std::max<int64_t>(first, 0);
  const int64_t end = std::min<int64_t>(first + row_bytes, map.sizes[0] * element_bytes);

  TensorBox box{request.shared_address,
                std::vector<TensorBox::Chunk>(rows * row_bytes / kChunkBytes)};
  GlobalCursor cursor(global);
  uint64_t moved = 0;
  for (uint32_t row = 0; row < rows && begin < end; ++row) {
    const std::optional<uint64_t> address = RowAddress(request, row);
    if (!address) continue;
    std::byte* data =
        cursor.Locate(*address + begin, end - begin, kChunkBytes, request.is_store, request.lane);
    for (int64_t at = begin; at < end; at += kChunkBytes) {
      const uint32_t shared = Swizzle(box.shared_address + row * row_bytes + (at - first),
                                      map.swizzle_span, map.swizzle_atom);
      box.chunks[(shared - box.shared_address) / kChunkBytes] = {
          data + (at - begin), static_cast<uint32_t>(std::min<int64_t>(end - at, kChunkBytes))};
    }
    moved += end - begin;
    counters.global_sectors += SectorsOf(*address + begin, *address + end);
  }
  CountBytes(box, moved, request.is_store, counters);
  return box;
}

TensorBox LocateRun(const RunRequest& request, const AddressSpace& global, Counters& counters) {
  const auto [address, shared_address, bytes, is_store, lane] = request;
  if (bytes == 0 || bytes % kChunkBytes != 0) {
    throw Fault(FaultKind::kIllegalOperand, lane,
                std::format("a bulk copy of {} bytes; use a positive multiple of 16", bytes));
  }
  std::byte* data = GlobalCursor(global).Locate(address, bytes, kChunkBytes, is_store, lane);
  TensorBox box{shared_address};
  for (uint32_t at = 0; at < bytes; at += kChunkBytes)
    box.chunks.push_back({data + at, kChunkBytes});
  counters.global_sectors += SectorsOf(address, address + bytes);
  CountBytes(box, bytes, is_store, counters);
  return box;
}

void TensorLoad::Land(std::byte* shared) const {
  std::fill_n(shared, box.bytes(), fills_with_nan ? std::byte{kPoisonByte} : std::byte{0});
  for (const TensorBox::Chunk& chunk : box.chunks) {
    std::copy_n(chunk.global, chunk.bytes, shared);
    shared += kChunkBytes;
  }
}

void TensorStore::Land() const {
  for (size_t i = 0; i < box.chunks.size(); ++i) {
    const TensorBox::Chunk& chunk = box.chunks[i];
    if (adds_floats) {
      AddFloats(&data[i * kChunkBytes], chunk.bytes, chunk.global);
    } else {
      std::copy_n(&data[i * kChunkBytes], chunk.bytes, chunk.global);
    }
  }
}

}  // namespace jitattn::sim::ptx
