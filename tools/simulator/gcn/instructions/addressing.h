// Where the lanes of a global, buffer or scratch instruction point. Any alignment is allowed, as
// ROCm sets the chips up.

#pragma once

#include <functional>
#include <span>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {

struct Places {
  bool is_private = false;
  Lanes<uint64_t> addresses;
  Lanes<uint32_t> bytes;  // Fewer than asked for where a buffer ends.
};

using Addressing = std::function<void(Wave&, Places&)>;

// `where` is the instruction's operands, apart from its data and its result.
Addressing AddressingOf(std::string_view space, std::span<const Operand> where, int64_t offset,
                        const Chip& chip);

inline Queue StoreQueue(const Chip& chip) {
  return chip.rdna > 0 ? Queue::kNone : Queue::kVectorMemory;
}

// Takes the hints for caches, which change nothing here. Returns whether they make the access see
// the writes of other compute units.
bool TakeCachePolicy(Statement& statement);

const Region& RegionOf(const Wave& wave, const BadAccess& access);
std::byte* LocateGlobal(Wave& wave, const BadAccess& access, const Region*& last);
std::byte* LocatePrivate(Wave& wave, const BadAccess& access);

// After a read that another wave's write must reach. If the wave has read the same there before,
// the others get a turn.
void NotePoll(Wave& wave, uint64_t address, uint32_t value);

// Calls `visit` with each active lane's access, cut to what is in bounds, and its memory.
template <typename Visit>
void ForEachLane(Wave& wave, const Addressing& addressing, uint32_t bytes, bool is_write,
                 Visit visit) {
  Places places;
  places.bytes.fill(bytes);
  addressing(wave, places);
  const Region* last = nullptr;
  uint64_t present = 0;
  for (int lane : SetBits(wave.exec())) {
    const BadAccess access{places.is_private ? "private" : "global", is_write,
                           places.addresses[lane], places.bytes[lane], lane};
    std::byte none{};
    std::byte* memory = &none;
    if (access.bytes > 0) {
      memory = places.is_private ? LocatePrivate(wave, access) : LocateGlobal(wave, access, last);
      present |= uint64_t{1} << lane;
    }
    visit(access, memory);
  }
  if (!places.is_private) CountSectors(places.addresses, present, bytes, wave.counters());
}

}  // namespace jitattn::sim::gcn
