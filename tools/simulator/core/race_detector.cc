#include "tools/simulator/core/race_detector.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>

#include "tools/simulator/core/set_bits.h"

namespace jitattn::sim {

RaceDetector::RaceDetector(uint32_t bytes, uint32_t granule_bytes, int warps,
                           std::span<const SourceLine> source)
    : granule_shift_(std::countr_zero(granule_bytes)),
      warps_(warps),
      source_(source),
      writes_(bytes / granule_bytes),
      reads_(writes_.size() * warps),
      chunks_(bytes / kChunkBytes + 1),
      known_(warps) {}

void RaceDetector::StartBlock() {
  block_start_ = *std::ranges::max_element(now_) + 1;
  now_.fill(block_start_);
  for (VectorClock& known : known_) known.Reset(block_start_);
  for (uint32_t channel = 0; channel < channel_now_.size(); ++channel) {
    const uint32_t time = ++channel_now_[channel];
    for (VectorClock& known : known_) {
      known.finished.AddChannel(channel, time);
      known.fenced.AddChannel(channel, time);
    }
  }
  if (async_reads_.empty()) return;
  for (Chunk& chunk : chunks_) chunk.async_readers = 0;
}

inline bool RaceDetector::Holds(const Horizon& horizon, const Record& access) {
  if (access.warp == kSignalled) return access.time < horizon.OfChannel(access.lanes);
  if (access.time < horizon.OfWarp(access.warp)) return true;
  const uint64_t lanes = horizon.LanesAt(access.warp, access.time);
  return lanes != 0 && (access.lanes & ~lanes) == 0;
}

inline RaceDetector::Record RaceDetector::Stamp(const Accessor& who, WriteKind kind) const {
  return {who.lanes, now_[who.warp], who.instruction, static_cast<uint32_t>(who.warp), kind};
}

inline bool RaceDetector::IsPending(const Record& write) const {
  return write.kind == WriteKind::kCopyStart && write.time >= block_start_;
}

inline bool RaceDetector::IsOrdered(const Record& earlier, const Accessor& who) const {
  if (Holds(known_[who.warp].finished, earlier)) return true;
  return earlier.warp == who.warp && AreLanesOrdered(earlier, who);
}

bool RaceDetector::AreLanesOrdered(const Record& earlier, const Accessor& who) const {
  for (int later_lane : SetBits(who.lanes)) {
    for (int earlier_lane : SetBits(earlier.lanes & ~(uint64_t{1} << later_lane))) {
      if (lane_syncs_.empty() || earlier.time >= lane_syncs_[who.warp][later_lane][earlier_lane]) {
        return false;
      }
    }
  }
  return true;
}

void RaceDetector::Read(uint32_t offset, uint32_t bytes, const Accessor& who) {
  const Record stamp = Stamp(who, WriteKind::kPlain);
  const uint32_t last_warp_sync = known_[who.warp].finished.OfWarp(who.warp);
  chunks_[offset / kChunkBytes].has_plain_reads = true;
  chunks_[(offset + bytes - 1) / kChunkBytes].has_plain_reads = true;
  const uint32_t end = (offset + bytes) >> granule_shift_;
  for (uint32_t granule = offset >> granule_shift_; granule < end; ++granule) {
    const Record& write = writes_[granule];
    if (IsPending(write)) {
      Report(FaultKind::kUnfinishedCopy, "read during a copy", granule << granule_shift_, write,
             who);
    }
    bool wrote_it_too = write.warp == who.warp && (who.lanes & ~write.lanes) == 0;
    if (!wrote_it_too && !IsOrdered(write, who)) {
      Report(FaultKind::kRace, "read after write", granule << granule_shift_, write, who);
    }
    Record& read = reads_[granule * warps_ + who.warp];
    uint64_t other_readers = read.time < last_warp_sync ? 0 : read.lanes;
    read = stamp;
    read.lanes |= other_readers;
  }
}

void RaceDetector::Write(uint32_t offset, uint32_t bytes, const Accessor& who, WriteKind kind) {
  if (!async_reads_.empty()) {
    for (uint32_t i = 0; i < bytes; i += kChunkBytes) CheckAgainstAsyncReads(offset + i, who);
  }
  const uint32_t end = (offset + bytes) >> granule_shift_;
  for (uint32_t granule = offset >> granule_shift_; granule < end; ++granule) {
    Record& write = writes_[granule];
    Record stamp = Stamp(who, kind);
    if (IsPending(write)) {
      Report(FaultKind::kUnfinishedCopy, "write during a copy", granule << granule_shift_, write,
             who);
    }
    if (!IsOrdered(write, who)) {
      bool both_atomic = kind == WriteKind::kAtomic && write.kind == WriteKind::kAtomic;
      if (kind != WriteKind::kSameValue && !both_atomic) {
        Report(FaultKind::kRace, "write after write", granule << granule_shift_, write, who);
      }
      if (kind == WriteKind::kSameValue && write.warp == who.warp) stamp.lanes |= write.lanes;
    }
    for (const Record& read : std::span(reads_).subspan(granule * warps_, warps_)) {
      if (!IsOrdered(read, who))
        Report(FaultKind::kRace, "write after read", granule << granule_shift_, read, who);
    }
    write = stamp;
  }
}

void RaceDetector::FinishCopy(uint32_t offset, uint32_t bytes, const Accessor& who) {
  std::fill_n(writes_.begin() + (offset >> granule_shift_), bytes >> granule_shift_,
              Stamp(who, WriteKind::kPlain));
}

void RaceDetector::FinishCopy(uint32_t offset, uint32_t bytes, const Signal& signal) {
  std::fill_n(writes_.begin() + (offset >> granule_shift_), bytes >> granule_shift_,
              Record{signal.channel, channel_now_[signal.channel], signal.instruction, kSignalled,
                     signal.kind});
}

void RaceDetector::CheckAgainstAsyncReads(uint32_t offset, const Accessor& who) const {
  const uint32_t index = offset / kChunkBytes;
  if (const Chunk& chunk = chunks_[index]; chunk.async_readers != 0) {
    Report(FaultKind::kRace, "write during an asynchronous read", offset,
           {.instruction = chunk.reading_instruction,
            .warp = chunk.reading_warp,
            .kind = WriteKind::kCopyStart},
           who);
  }
  for (const Record& read : std::span(async_reads_).subspan(index * warps_, warps_)) {
    if (!IsOrdered(read, who)) Report(FaultKind::kRace, "write after read", offset, read, who);
  }
}

void RaceDetector::CheckAsyncAccess(uint32_t offset, uint32_t bytes, const Accessor& who,
                                    bool is_write) const {
  const Record* checked = nullptr;
  for (uint32_t at = offset; at < offset + bytes; at += 1u << granule_shift_) {
    const Record& write = writes_[at >> granule_shift_];
    if (checked != nullptr && std::memcmp(checked, &write, sizeof write) == 0) continue;
    checked = &write;
    if (IsPending(write)) {
      Report(FaultKind::kUnfinishedCopy, is_write ? "write during a copy" : "read during a copy",
             at, write, who);
    }
    const std::string_view hazard = is_write ? "write after write" : "read after write";
    if (!IsOrdered(write, who)) Report(FaultKind::kRace, hazard, at, write, who);
    if (write.kind != WriteKind::kAsyncProxy && !Holds(known_[who.warp].fenced, write)) {
      Report(FaultKind::kMissingFence, hazard, at, write, who);
    }
  }
}

void RaceDetector::StartAsyncWrite(uint32_t offset, uint32_t bytes, const Accessor& who) {
  CheckAsyncAccess(offset, bytes, who, true);
  const size_t reads_per_chunk = (kChunkBytes >> granule_shift_) * warps_;
  for (uint32_t at = offset; at < offset + bytes; at += kChunkBytes) {
    if (!async_reads_.empty()) CheckAgainstAsyncReads(at, who);
    Chunk& chunk = chunks_[at / kChunkBytes];
    if (!chunk.has_plain_reads) continue;
    chunk.has_plain_reads = false;
    // Whatever is ordered after this write is ordered after the reads too, so they can go.
    for (Record& read :
         std::span(reads_).subspan((at >> granule_shift_) * warps_, reads_per_chunk)) {
      if (!IsOrdered(read, who)) Report(FaultKind::kRace, "write after read", at, read, who);
      read = {};
    }
  }
  if (!async_reads_.empty()) {
    std::fill_n(&async_reads_[offset / kChunkBytes * warps_], bytes / kChunkBytes * warps_,
                Record{});
  }
  std::fill_n(writes_.begin() + (offset >> granule_shift_), bytes >> granule_shift_,
              Stamp(who, WriteKind::kCopyStart));
}

void RaceDetector::StartAsyncRead(uint32_t offset, const Accessor& who) {
  if (async_reads_.empty()) async_reads_.resize(chunks_.size() * warps_);
  CheckAsyncAccess(offset, kChunkBytes, who, false);
  Chunk& chunk = chunks_[offset / kChunkBytes];
  ++chunk.async_readers;
  chunk.reading_instruction = who.instruction;
  chunk.reading_warp = who.warp;
}

void RaceDetector::FinishAsyncRead(uint32_t offset, const Accessor& who) {
  --chunks_[offset / kChunkBytes].async_readers;
  async_reads_[offset / kChunkBytes * warps_ + who.warp] = Stamp(who, WriteKind::kPlain);
}

void RaceDetector::ReadUntilSignal(uint32_t offset, const Accessor& who, uint32_t channel) {
  if (async_reads_.empty()) async_reads_.resize(chunks_.size() * warps_);
  CheckAsyncAccess(offset, kChunkBytes, who, false);
  async_reads_[offset / kChunkBytes * warps_ + who.warp] = {
      channel, channel_now_[channel], who.instruction, kSignalled, WriteKind::kAsyncProxy};
}

void RaceDetector::Release(int warp, VectorClock& barrier) {
  SyncWarp(warp);
  barrier.Add(known_[warp]);
}

void RaceDetector::ReleaseLanes(int warp, uint64_t lanes, VectorClock& barrier) {
  barrier.Add(known_[warp]);
  barrier.finished.AddLanes(warp, lanes, Tick(warp));
}

uint32_t RaceDetector::NewChannel() {
  channel_now_.push_back(0);
  return channel_now_.size() - 1;
}

void RaceDetector::Publish(uint32_t channel, VectorClock& barrier) {
  barrier.finished.AddChannel(channel, ++channel_now_[channel]);
}

void RaceDetector::FenceProxy(int warp, uint64_t lanes) {
  VectorClock& known = known_[warp];
  known.fenced.Add(known.finished);
  known.fenced.AddLanes(warp, lanes, Tick(warp));
}

void RaceDetector::SyncLanes(int warp, uint64_t lanes) {
  lane_syncs_.resize(warps_);
  ++now_[warp];
  for (int first : SetBits(lanes)) {
    for (int second : SetBits(lanes)) lane_syncs_[warp][first][second] = now_[warp];
  }
}

void RaceDetector::Report(FaultKind kind, std::string_view hazard, uint32_t offset,
                          const Record& earlier, const Accessor& who) const {
  std::string_view missing = earlier.warp == who.warp ? "warp barrier" : "barrier";
  if (earlier.kind == WriteKind::kCopyStart || earlier.warp == kSignalled) missing = "wait";
  if (kind == FaultKind::kMissingFence) missing = "proxy fence";
  const SourceLine& other = source_[earlier.instruction];
  std::string agent = other.category == "matrix" ? "a product" : "a copy";
  if (earlier.warp != kSignalled) {
    const uint64_t others = earlier.lanes & ~(uint64_t{1} << who.lane);
    agent = std::format("warp {}", static_cast<int>(earlier.warp));
    if (earlier.lanes != 0) {
      agent += std::format(", lane {}", std::countr_zero(others != 0 ? others : earlier.lanes));
    }
  }
  throw Fault(kind, who.lane,
              std::format("{} of shared byte {}, with no {} since {} ran line {}: {}", hazard,
                          offset, missing, agent, other.line, other.text));
}

}  // namespace jitattn::sim
