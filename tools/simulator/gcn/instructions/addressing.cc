#include "tools/simulator/gcn/instructions/addressing.h"

#include <format>

namespace jitattn::sim::gcn {
namespace {

uint32_t VectorOrZero(Wave& wave, const Operand& operand, int lane) {
  return operand.is_vector() ? wave.Vector(operand.first)[lane] : 0;
}

// A 64-bit vector address, or a scalar one plus 32 unsigned bits.
Addressing Global(const Operand& vector, const Operand& scalar, int64_t offset) {
  return [=](Wave& wave, Places& places) {
    for (int lane = 0; lane < wave.lanes; ++lane) {
      const uint64_t upper = scalar.is_scalar()
                                 ? wave.Scalar(scalar)
                                 : uint64_t{wave.Vector(vector.first + 1)[lane]} << 32;
      places.addresses[lane] = upper + wave.Vector(vector.first)[lane] + offset;
    }
  };
}

Addressing Scratch(const Operand& vector, const Operand& scalar, int64_t offset) {
  return [=](Wave& wave, Places& places) {
    places.is_private = true;
    for (int lane = 0; lane < wave.lanes; ++lane) {
      places.addresses[lane] =
          static_cast<uint32_t>(VectorOrZero(wave, vector, lane) + wave.Scalar(scalar) + offset);
    }
  };
}

// How many bytes from the scalar offset are in range. CDNA leaves that offset out of its check
// (section 9.1.5.1 of the CDNA3 guide). RDNA counts it, and has a field that chooses the check
// (section 9.4.1 of its guides).
uint32_t RangeOf(uint32_t records, uint32_t flags, uint32_t scalar_offset, bool is_rdna) {
  if (!is_rdna) return records;
  const uint32_t check = flags >> 28;  // With the type above it.
  if (check == 3) return records - std::min(scalar_offset, records);
  if (check == 1 || check == 2) return records == 0 ? 0 : UINT32_MAX;
  throw Fault(FaultKind::kIllegalOperand, 0, "a raw buffer needs OOB_SELECT, and a type of 0");
}

// A raw buffer checks each word's offset. A descriptor with no data format is unbound (section 9.6
// of the RDNA guides), which no kernel means.
Addressing Buffer(const Operand& vector, const Operand& resource, const Operand& scalar,
                  int64_t offset, bool is_rdna) {
  return [=](Wave& wave, Places& places) {
    constexpr int kAddressBits = 48;
    const uint32_t data_format = is_rdna ? 63 << 12 : 15 << 15;
    const uint64_t base = wave.Pair(resource.first);
    const uint32_t flags = wave.scalars[resource.first + 3];
    const uint32_t scalar_offset = wave.Scalar(scalar);
    places.is_private = (flags & kAddsLaneIndex) != 0;
    if (base >> kAddressBits != 0 || (!places.is_private && (flags & data_format) == 0)) {
      throw Fault(FaultKind::kIllegalOperand, 0, "a buffer needs a data format and no stride");
    }
    const uint32_t size = RangeOf(wave.scalars[resource.first + 2], flags, scalar_offset, is_rdna);
    const uint64_t start = base + scalar_offset / (places.is_private ? wave.lanes : 1);
    for (int lane = 0; lane < wave.lanes; ++lane) {
      const uint32_t within = VectorOrZero(wave, vector, lane) + offset;
      const uint32_t room = size - std::min(within, size);
      places.addresses[lane] = start + within;
      if (room < places.bytes[lane]) places.bytes[lane] = room / 4 * 4;
    }
  };
}

}  // namespace

Addressing AddressingOf(std::string_view space, std::span<const Operand> where, int64_t offset,
                        const Chip& chip) {
  if (space == "buffer") return Buffer(where[0], where[1], where[2], offset, chip.rdna > 0);
  return (space == "global" ? Global : Scratch)(where[0], where[1], offset);
}

bool TakeCachePolicy(Statement& statement) {
  for (const char* hint : {"slc", "dlc", "nt", "th"}) statement.Take(hint);
  bool is_coherent = false;
  for (const char* hint : {"glc", "sc0", "sc1", "scope"}) {
    is_coherent |= statement.Take(hint).has_value();
  }
  return is_coherent;
}

const Region& RegionOf(const Wave& wave, const BadAccess& access) {
  const Region& arguments = wave.block.arguments;
  if (!access.is_write && arguments.Holds(access.address, access.bytes)) return arguments;
  return wave.block.global.Require(access);
}

std::byte* LocateGlobal(Wave& wave, const BadAccess& access, const Region*& last) {
  if (last == nullptr || !last->Holds(access.address, access.bytes)) last = &RegionOf(wave, access);
  Counters& counters = wave.counters();
  (access.is_write ? counters.global_bytes_written : counters.global_bytes_read) += access.bytes;
  return last->At(access.address);
}

std::byte* LocatePrivate(Wave& wave, const BadAccess& access) {
  const uint64_t size = wave.block.kernel.private_bytes;
  if (access.address > size || size - access.address < access.bytes) {
    ThrowAccessFault(FaultKind::kOutOfBounds, access, std::format("a lane has {} bytes", size));
  }
  return &wave.private_memory[access.lane * size + access.address];
}

void NotePoll(Wave& wave, uint64_t address, uint32_t value) {
  constexpr int kMostInVain = 1 << 14;
  const std::pair seen(address, value);
  if (std::exchange(wave.polls.latest[wave.pc], seen) != seen) {
    wave.polls.in_vain = 0;
    return;
  }
  wave.state = Wave::State::kPolling;
  if (++wave.polls.in_vain < kMostInVain) return;
  throw Fault(FaultKind::kDeadlock, std::countr_zero(wave.exec()),
              std::format("address {:#x} stays {:#x}; blocks run one at a time, so no other can "
                          "write it",
                          address, value));
}

}  // namespace jitattn::sim::gcn
