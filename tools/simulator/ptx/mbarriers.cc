#include "tools/simulator/ptx/mbarriers.h"

#include <bit>
#include <cstring>
#include <format>
#include <utility>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

// What a live mbarrier's bytes hold, so that overwriting them is noticed. It is a NaN as data.
constexpr uint64_t kLiveTag = 0x7fff7ffe7ffd7ffc;

Accessor AccessorOf(const MbarrierAccess& access) {
  return {access.warp.index, std::countr_zero(access.lanes), access.lanes, access.warp.pc};
}

[[noreturn]] void Fail(const MbarrierAccess& access, const std::string& message,
                       FaultKind kind = FaultKind::kIllegalOperand) {
  throw Fault(kind, std::countr_zero(access.lanes),
              std::format("the mbarrier at shared address {:#x} {}", access.address, message));
}

}  // namespace

void Mbarriers::StartBlock() {
  for (auto& [address, barrier] : barriers_) {
    barrier.count = 0;
    barrier.copy_arrivals.clear();
  }
}

void Mbarriers::Reset(const MbarrierAccess& access, uint32_t count) {
  SharedMemory& shared = access.warp.block.shared;
  std::byte tag[kMbarrierBytes] = {};
  if (count != 0) std::memcpy(tag, &kLiveTag, sizeof tag);
  shared.Write(access.address, tag, AccessorOf(access));
  auto [entry, is_new] = barriers_.try_emplace(access.address);
  Mbarrier& barrier = entry->second;
  if (!barrier.loads.empty() || !barrier.copy_arrivals.empty()) {
    Fail(access, "still has copies to signal", FaultKind::kUnfinishedCopy);
  }
  const Horizon& known = shared.races().KnownTo(access.warp.index).finished;
  if (known.OfChannel(barrier.commit_channel) < barrier.commit_time) {
    Fail(access, "still has a commit to signal", FaultKind::kUnfinishedProduct);
  }
  barrier = {.channel = is_new ? shared.races().NewChannel() : barrier.channel,
             .count = count,
             .arrivals_due = count};
  ++changes_;
}

void Mbarriers::Initialize(const MbarrierAccess& access, uint32_t count) {
  if (count == 0 || count > kMaxCount) {
    Fail(access, std::format("gets a count of {}; use 1 to {}", count, kMaxCount));
  }
  Reset(access, count);
}

void Mbarriers::Invalidate(const MbarrierAccess& access) {
  Find(access);
  Reset(access, 0);
}

// To the race detector every use is a read, which must follow the initialisation.
Mbarriers::Mbarrier& Mbarriers::Find(const MbarrierAccess& access) {
  const std::byte* tag =
      access.warp.block.shared.Read(access.address, kMbarrierBytes, AccessorOf(access));
  auto found = barriers_.find(access.address);
  if (found == barriers_.end() || found->second.count == 0) Fail(access, "is not initialised");
  if (std::memcmp(tag, &kLiveTag, kMbarrierBytes) != 0) Fail(access, "has been overwritten");
  return found->second;
}

void Mbarriers::ExpectBytes(const MbarrierAccess& access, uint64_t bytes) {
  Mbarrier& barrier = Find(access);
  barrier.bytes_due += bytes;
  if (barrier.bytes_due > kMaxCount) {
    Fail(access, std::format("expects {} bytes; the limit is {}", barrier.bytes_due, kMaxCount));
  }
  EndPhaseIfComplete(access, barrier);
}

uint64_t Mbarriers::Arrive(const MbarrierAccess& access, uint64_t count, bool releases) {
  Mbarrier& barrier = Find(access);
  if (count == 0) Fail(access, "gets an arrival with a count of 0");
  RaceDetector& races = access.warp.block.shared.races();
  if (releases && access.lanes == access.warp.live) {
    races.Release(access.warp.index, barrier.arriving);
  } else if (releases) {
    races.ReleaseLanes(access.warp.index, access.lanes, barrier.arriving);
  }
  const uint64_t phase = barrier.phase;
  CountArrivals(access, barrier, count);
  return phase;
}

void Mbarriers::CountArrivals(const MbarrierAccess& access, Mbarrier& barrier, uint64_t count) {
  if (std::cmp_greater(count, barrier.arrivals_due)) {
    Fail(access, std::format("gets {} arrivals in phase {}, where only {} of {} are still due",
                             count, barrier.phase, barrier.arrivals_due, barrier.count));
  }
  barrier.arrivals_due -= count;
  EndPhaseIfComplete(access, barrier);
}

void Mbarriers::EndPhaseIfComplete(const MbarrierAccess& access, Mbarrier& barrier) {
  ++changes_;
  if (barrier.arrivals_due != 0 || barrier.bytes_due != 0) return;
  access.warp.block.shared.races().Publish(barrier.channel, barrier.arriving);
  barrier.completed = barrier.arriving;
  barrier.arrivals_due = barrier.count;
  barrier.warps_to_delay = 0;
  ++barrier.phase;
}

void Mbarriers::ArriveAfterCopies(const MbarrierAccess& access, bool increments) {
  Mbarrier& barrier = Find(access);
  if (increments) barrier.arrivals_due += std::popcount(access.lanes);
  barrier.copy_arrivals.push_back({&access.warp, access.lanes, access.warp.copies_started});
  ++changes_;
}

// It arrives at once, which shows a producer that can get two phases ahead. Clocks, not timing,
// show an access that does not wait for it.
void Mbarriers::ArriveAfterProducts(const MbarrierAccess& access, uint32_t channel) {
  Mbarrier& barrier = Find(access);
  RaceDetector& races = access.warp.block.shared.races();
  races.Publish(channel, barrier.arriving);
  barrier.commit_channel = channel;
  barrier.commit_time = races.TimeOf(channel);
  const uint64_t phase = Arrive(access, 1, true);
  if (barrier.phase != phase) barrier.warps_to_delay = ~0u;
}

void Mbarriers::Track(const MbarrierAccess& access, TensorLoad load) {
  Find(access).loads.push_back(std::move(load));
  ++changes_;
}

bool Mbarriers::Poll(const MbarrierAccess& access, uint32_t parity, bool acquires) {
  Mbarrier& barrier = Find(access);
  if (parity > 1) Fail(access, std::format("is asked for parity {}; use 0 or 1", parity));
  RaceDetector& races = access.warp.block.shared.races();
  const int warp = access.warp.index;
  if (barrier.phase % 2 == parity) {
    const uint64_t phase = barrier.phase;
    LandCopies(access, barrier);
    if (barrier.phase != phase) barrier.warps_to_delay = ~(1u << warp);
  } else if ((barrier.warps_to_delay >> warp & 1) != 0 &&
             races.KnownTo(warp).finished.OfChannel(barrier.channel) <
                 barrier.completed.finished.OfChannel(barrier.channel)) {
    // The copies could have been slower still, so a wait without a loop fails in every warp.
    barrier.warps_to_delay &= ~(1u << warp);
  } else {
    if (acquires) races.Acquire(warp, barrier.completed);
    return true;
  }
  polled_[warp] = access.address;
  access.warp.has_polled_in_vain = true;
  return false;
}

// Stops at the end of the phase, so copies beyond the expected bytes stay unfinished.
void Mbarriers::LandCopies(const MbarrierAccess& access, Mbarrier& barrier) {
  int64_t deferred = 0;
  for (const CopyArrival& arrival : barrier.copy_arrivals) deferred += std::popcount(arrival.lanes);
  if (barrier.arrivals_due > deferred) return;
  const uint64_t phase = barrier.phase;
  while (barrier.arrivals_due > 0 && barrier.phase == phase) {
    const CopyArrival arrival = barrier.copy_arrivals.front();
    barrier.copy_arrivals.pop_front();
    Land(arrival, barrier);
    CountArrivals(access, barrier, std::popcount(arrival.lanes));
  }
  for (; !barrier.loads.empty() && barrier.phase == phase; barrier.loads.pop_front()) {
    const TensorLoad& load = barrier.loads.front();
    const Signal signal{barrier.channel, load.who.instruction, WriteKind::kAsyncProxy};
    load.Land(
        access.warp.block.shared.FinishCopy(load.box.shared_address, load.box.bytes(), signal));
    barrier.bytes_due -= load.box.bytes();
    EndPhaseIfComplete(access, barrier);
  }
}

void Mbarriers::Land(const CopyArrival& arrival, Mbarrier& barrier) {
  Warp& warp = *arrival.warp;
  SharedMemory& shared = warp.block.shared;
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    if (!HasLane(arrival.lanes, copy.lane) || copy.serial >= arrival.copies) return false;
    const Signal signal{barrier.channel, copy.instruction, WriteKind::kPlain};
    copy.Land(shared.FinishCopy(copy.destination, copy.bytes, signal));
    return true;
  });
  // Some of the lanes' copies may have landed already, for another mbarrier or at a wait.
  shared.races().Publish(barrier.channel, warp.signalled_copies);
  barrier.arriving.Add(warp.signalled_copies);
  for (int lane : SetBits(arrival.lanes)) {
    barrier.arriving.finished.AddLanes(warp.index, kLaneBits[lane], warp.copy_wait_times[lane]);
  }
}

void Mbarriers::CheckFinished(Warp& warp) const {
  for (const auto& [address, barrier] : barriers_) {
    for (const TensorLoad& load : barrier.loads) {
      if (load.who.warp != warp.index) continue;
      warp.pc = load.who.instruction;
      throw Fault(FaultKind::kUnfinishedCopy, load.who.lane,
                  "the block ends with no wait for this copy");
    }
  }
}

std::string Mbarriers::DescribeWait(const Warp& warp) const {
  const Mbarrier& barrier = barriers_.at(polled_[warp.index]);
  return std::format(
      "phase {} of the mbarrier at shared address {:#x} cannot end: {} of {} arrivals and {} bytes "
      "are due",
      barrier.phase, polled_[warp.index], barrier.arrivals_due, barrier.count, barrier.bytes_due);
}

}  // namespace jitattn::sim::ptx
