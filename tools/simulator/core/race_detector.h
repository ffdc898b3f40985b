#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tools/simulator/core/fault.h"
#include "tools/simulator/core/vector_clock.h"

namespace jitattn::sim {

// The unit in which the async proxy, that is tensor copies and asynchronous products, moves data.
inline constexpr uint32_t kChunkBytes = 16;

// Who makes an access.
struct Accessor {
  int warp;
  int lane;        // The one that supplied the address.
  uint64_t lanes;  // Those that move the data: a matrix load has more than one.
  uint32_t instruction;
};

enum class WriteKind : uint8_t {
  kPlain,
  kSameValue,  // Stores what is already there, so its order among writes cannot matter.
  kAtomic,
  kCopyStart,   // The bytes belong to an asynchronous copy until it finishes.
  kAsyncProxy,  // Needs no proxy fence before the async proxy's next access.
};

// A finished copy that a barrier in memory announces.
struct Signal {
  uint32_t channel;
  uint32_t instruction;
  WriteKind kind;
};

// Finds accesses to a block's shared memory that no barrier orders. It compares vector clocks, so
// what it finds does not depend on the order in which warps happened to run.
class RaceDetector {
 public:
  // Every access must cover whole granules. `source` names instructions in reports.
  RaceDetector(uint32_t bytes, uint32_t granule_bytes, int warps,
               std::span<const SourceLine> source);

  // Forgets all accesses, without touching the shadow.
  void StartBlock();

  void Read(uint32_t offset, uint32_t bytes, const Accessor& who);
  void Write(uint32_t offset, uint32_t bytes, const Accessor& who, WriteKind kind);
  void FinishCopy(uint32_t offset, uint32_t bytes, const Accessor& who);
  // The bytes are ordered only for those who learn of the channel's next Publish.
  void FinishCopy(uint32_t offset, uint32_t bytes, const Signal& signal);

  // The async proxy's accesses, of whole chunks. A write ends with FinishCopy. A read that finishes
  // with no `who.lanes` is over for every lane of the warp.
  void StartAsyncWrite(uint32_t offset, uint32_t bytes, const Accessor& who);
  void StartAsyncRead(uint32_t offset, const Accessor& who);
  void FinishAsyncRead(uint32_t offset, const Accessor& who);
  // A read that is over only for those who learn of the channel's next Publish.
  void ReadUntilSignal(uint32_t offset, const Accessor& who, uint32_t channel);

  // Arriving at a barrier publishes what the warp has done; leaving it learns what others did.
  void Release(int warp, VectorClock& barrier);
  void ReleaseLanes(int warp, uint64_t lanes, VectorClock& barrier);
  void Acquire(int warp, const VectorClock& barrier) { known_[warp].Add(barrier); }

  const VectorClock& KnownTo(int warp) const { return known_[warp]; }

  uint32_t NewChannel();
  uint32_t TimeOf(uint32_t channel) const { return channel_now_[channel]; }
  void Publish(uint32_t channel, VectorClock& barrier);

  void SyncWarp(int warp) { known_[warp].finished.AddWarp(warp, Tick(warp)); }
  void SyncLanes(int warp, uint64_t lanes);
  void FenceProxy(int warp, uint64_t lanes);

  // Returns a time that only the accesses that the warp has made so far lie before.
  uint32_t Tick(int warp) { return ++now_[warp]; }

 private:
  struct Record {
    uint64_t lanes;  // With kSignalled for a warp, the channel.
    uint32_t time;
    uint32_t instruction : 23;
    uint32_t warp : 6;
    WriteKind kind : 3;
  };
  struct Chunk {
    uint32_t async_readers = 0;
    uint32_t reading_instruction : 23 = 0;  // Of the newest of them.
    uint32_t reading_warp : 6 = 0;
    bool has_plain_reads : 1 = false;
  };
  using LanePairTimes = std::array<std::array<uint32_t, 64>, 64>;

  static constexpr uint32_t kSignalled = 63;

  static bool Holds(const Horizon& horizon, const Record& access);
  Record Stamp(const Accessor& who, WriteKind kind) const;
  bool IsPending(const Record& write) const;
  bool IsOrdered(const Record& earlier, const Accessor& who) const;
  bool AreLanesOrdered(const Record& earlier, const Accessor& who) const;
  void CheckAgainstAsyncReads(uint32_t offset, const Accessor& who) const;
  void CheckAsyncAccess(uint32_t offset, uint32_t bytes, const Accessor& who, bool is_write) const;
  [[noreturn]] void Report(FaultKind kind, std::string_view hazard, uint32_t offset,
                           const Record& earlier, const Accessor& who) const;

  int granule_shift_;
  int warps_;
  std::span<const SourceLine> source_;
  std::vector<Record> writes_;  // By granule.
  std::vector<Record> reads_;   // By granule, then warp.
  std::vector<Chunk> chunks_;
  std::vector<Record> async_reads_;  // By chunk, then warp; empty until there is one.
  uint32_t block_start_ = 0;
  std::array<uint32_t, kMaxWarps> now_{};
  std::vector<uint32_t> channel_now_;
  std::vector<VectorClock> known_;         // By warp.
  std::vector<LanePairTimes> lane_syncs_;  // By warp; empty until part of a warp synchronises.
};

}  // namespace jitattn::sim
