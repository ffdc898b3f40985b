#include "tools/simulator/gcn/waits.h"

#include <format>

#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {

void Waits::Reset() {
  for (std::deque<Entry>& queue : queues_) queue.clear();
  all_loading_.reset();
  busy_ = false;
}

void Waits::CheckClosely(const Wave& wave, const Instruction& instruction) const {
  for (const Queue queue : {Queue::kVectorMemory, Queue::kLds, Queue::kScalarMemory}) {
    // A later load may overwrite an earlier one that is sure to finish first. RDNA4's vector
    // loads may write their registers in any order (section 5.7.1 of its guide).
    const bool in_order = instruction.queue == queue &&
                          (queue == Queue::kLds ||
                           (queue == Queue::kVectorMemory && wave.block.kernel.chip.rdna < 4));
    const RegisterSet touched = in_order ? instruction.used : instruction.used | instruction.loaded;
    for (const Entry& entry : queues_[static_cast<size_t>(queue)]) {
      if ((touched & wave.block.kernel.code[entry.pc].loaded).none()) continue;
      const SourceLine& load = wave.block.kernel.source[entry.pc];
      throw Fault(FaultKind::kUnfinishedLoad, 0,
                  std::format("no wait covers line {}: {}", load.line, load.text));
    }
  }
}

void Waits::Issue(Wave& wave) {
  // A counter cannot pass its largest value, so the wave stalls instead.
  constexpr size_t kMostVectorMemory = 63;
  const size_t most_lds = wave.block.kernel.chip.rdna > 0 ? 63 : 15;
  const Instruction& instruction = wave.block.kernel.code[wave.pc];
  RaceDetector& races = wave.block.lds.races();
  // One wave's LDS instructions run in order.
  if (instruction.queue == Queue::kLds) races.SyncWarp(wave.index);
  queues_[static_cast<size_t>(instruction.queue)].push_back(
      {wave.pc, races.KnownTo(wave.index).finished.OfWarp(wave.index), std::move(new_copies)});
  new_copies.clear();
  all_loading_ |= instruction.loaded;
  busy_ = all_loading_.any();
  Drain(wave, Queue::kVectorMemory, kMostVectorMemory);
  Drain(wave, Queue::kLds, most_lds);
}

void Waits::Drain(Wave& wave, Queue queue, size_t count) {
  std::deque<Entry>& entries = queues_[static_cast<size_t>(queue)];
  if (entries.size() <= count) return;
  SharedMemory& lds = wave.block.lds;
  for (; entries.size() > count; entries.pop_front()) {
    const Entry& entry = entries.front();
    if (queue == Queue::kLds) lds_finished_ = entry.lds_time;
    for (const Copy& copy : entry.copies) {
      std::memcpy(lds.FinishCopy(copy.address, copy.bytes,
                                 Signal{copy_channel_, entry.pc, WriteKind::kPlain}),
                  copy.data.data(), copy.bytes);
    }
    if (entry.copies.empty()) continue;
    lds.races().Publish(copy_channel_, landed_);
    lds.races().Acquire(wave.index, landed_);
  }
  if (queues_[static_cast<size_t>(Queue::kLds)].empty()) {
    lds_finished_ = lds.races().KnownTo(wave.index).finished.OfWarp(wave.index);
  }
  all_loading_.reset();
  for (const std::deque<Entry>& each : queues_) {
    for (const Entry& entry : each) all_loading_ |= wave.block.kernel.code[entry.pc].loaded;
  }
  busy_ = all_loading_.any();
}

}  // namespace jitattn::sim::gcn
