#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "tools/simulator/core/fault.h"
#include "tools/simulator/core/race_detector.h"

namespace jitattn::sim {

// A block's shared memory, at addresses from `origin`. Every access is checked for bounds,
// alignment and races.
class SharedMemory {
 public:
  SharedMemory(uint32_t origin, uint32_t bytes, uint32_t smallest_access, int warps,
               std::span<const SourceLine> source)
      : origin_(origin),
        data_(bytes, std::byte{kPoisonByte}),
        races_(bytes, smallest_access, warps, source) {}

  void StartBlock() {
    std::fill_n(data_.begin(), written_end_, std::byte{kPoisonByte});
    written_end_ = 0;
    races_.StartBlock();
  }

  const std::byte* Read(uint64_t address, uint32_t bytes, const Accessor& who) {
    uint32_t offset = Offset(address, bytes, false, who);
    races_.Read(offset, bytes, who);
    return &data_[offset];
  }

  template <uint32_t kBytes>
  void Write(uint64_t address, const std::byte (&value)[kBytes], const Accessor& who) {
    uint32_t offset = Offset(address, kBytes, true, who);
    bool same = std::memcmp(&data_[offset], value, kBytes) == 0;
    races_.Write(offset, kBytes, who, same ? WriteKind::kSameValue : WriteKind::kPlain);
    std::memcpy(&data_[offset], value, kBytes);
  }

  std::byte* UpdateAtomically(uint64_t address, uint32_t bytes, const Accessor& who) {
    uint32_t offset = Offset(address, bytes, true, who);
    races_.Write(offset, bytes, who, WriteKind::kAtomic);
    return &data_[offset];
  }

  // Between these two, any other access to the bytes is a fault.
  void StartCopy(uint64_t address, uint32_t bytes, const Accessor& who) {
    races_.Write(Offset(address, bytes, true, who), bytes, who, WriteKind::kCopyStart);
  }
  std::byte* FinishCopy(uint64_t address, uint32_t bytes, const Accessor& who) {
    races_.FinishCopy(address - origin_, bytes, who);
    return &data_[address - origin_];
  }

  std::byte* FinishCopy(uint64_t address, uint32_t bytes, const Signal& signal) {
    races_.FinishCopy(address - origin_, bytes, signal);
    return &data_[address - origin_];
  }

  // A copy through the async proxy, of whole chunks.
  void StartAsyncWrite(uint64_t address, uint32_t bytes, const Accessor& who) {
    Offset(address + bytes - kChunkBytes, kChunkBytes, true, who);
    races_.StartAsyncWrite(Offset(address, kChunkBytes, true, who), bytes, who);
  }

  // Between these two, a write to the chunk is a fault, so its bytes may be used at once.
  const std::byte* StartAsyncRead(uint64_t address, const Accessor& who) {
    uint32_t offset = Offset(address, kChunkBytes, false, who);
    races_.StartAsyncRead(offset, who);
    return &data_[offset];
  }
  void FinishAsyncRead(uint64_t address, const Accessor& who) {
    races_.FinishAsyncRead(address - origin_, who);
  }

  const std::byte* ReadUntilSignal(uint64_t address, const Accessor& who, uint32_t channel) {
    uint32_t offset = Offset(address, kChunkBytes, false, who);
    races_.ReadUntilSignal(offset, who, channel);
    return &data_[offset];
  }

  RaceDetector& races() { return races_; }

 private:
  uint32_t Offset(uint64_t address, uint32_t bytes, bool is_write, const Accessor& who) {
    CheckRange({"shared", is_write, address, bytes, who.lane}, origin_, origin_ + data_.size());
    uint32_t offset = address - origin_;
    if (is_write) written_end_ = std::max(written_end_, offset + bytes);
    return offset;
  }

  uint32_t origin_;
  std::vector<std::byte> data_;
  uint32_t written_end_ = 0;  // Only this much needs poisoning again for the next block.
  RaceDetector races_;
};

}  // namespace jitattn::sim
