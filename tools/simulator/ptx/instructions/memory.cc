// ld, st and address conversions.

#include <algorithm>
#include <cstring>

#include "tools/simulator/ptx/instructions/memory_hints.h"
#include "tools/simulator/ptx/lanewise.h"
#include "tools/simulator/ptx/memory_access.h"

namespace jitattn::sim::ptx {
namespace {

// A vector of registers and the memory that it is loaded from or stored to.
struct Transfer {
  Address address;
  int element_bits;
  bool is_signed;
  int elements;
  std::array<Register, 8> registers;
  bool is_strong = false;  // Threads may signal with it.

  uint32_t bytes() const { return elements * element_bits / 8; }
};

Transfer DecodeShape(Decoder& decoder) {
  const Type& type = decoder.TakeType("b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64");
  const int elements = decoder.TakeVectorSize();
  Transfer transfer{{decoder.TakeSpace()}, type.bits, type.is_signed(), elements};
  if (transfer.bytes() > kMaxAccessBytes) decoder.Fail("the vector is too wide");
  if (transfer.bytes() == kMaxAccessBytes) decoder.RequireTarget(100);
  decoder.NoteAccess(transfer.address.space, transfer.bytes());
  const bool is_volatile = decoder.TakeOneOf({"weak", "volatile"}) == 1;
  transfer.is_strong = TakeOrderingAndScope(decoder) || is_volatile;
  return transfer;
}

JITATTN_SIM_INLINE void Unpack(const Transfer& transfer, const Lanes<uint32_t>* words, Warp& warp,
                               LaneMask active) {
  const int bits = transfer.element_bits;
  for (int i = 0; i < transfer.elements; ++i) {
    const Register reg = transfer.registers[i];
    const Lanes<uint32_t>* word = words + i * bits / 32;
    if (bits == 32 && reg.bits == 32) {
      Blend(warp.narrow[reg.index].lanes, *word, active);
      continue;
    }
    Lanes<uint64_t> values;
    if (bits == 64) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        values[lane] = word[0][lane] | uint64_t{word[1][lane]} << 32;
      }
    } else {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        values[lane] = Extend(word[0][lane] >> (i * bits % 32), bits, transfer.is_signed);
      }
    }
    Write(warp, reg, values, active);
  }
}

JITATTN_SIM_INLINE void Pack(const Transfer& transfer, const Warp& warp, Words& words) {
  const int bits = transfer.element_bits;
  for (int i = 0; i < transfer.elements; ++i) {
    const Register reg = transfer.registers[i];
    Lanes<uint32_t>* word = &words[i * bits / 32];
    if (bits == 32 && reg.bits == 32) {
      *word = warp.Narrow(reg);
      continue;
    }
    const Lanes<uint64_t> values = ReadWidened(warp, reg);
    const int shift = i * bits % 32;
    if (shift == 0) word->fill(0);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      word[0][lane] |= (values[lane] & LowBits(bits)) << shift;
    }
    if (bits == 64) {
      for (int lane = 0; lane < kWarpSize; ++lane) word[1][lane] = values[lane] >> 32;
    }
  }
}

// Whether all lanes make the same valid access to whole words of `space`. Nearly all accesses to
// locals and parameters do, and need no work for each lane.
JITATTN_SIM_INLINE bool IsUniformWords(const WarpAccess& access, Space space, size_t size) {
  if (access.space != space || access.bytes < 4) return false;
  const uint64_t address = access.addresses[std::countr_zero(access.lanes)];
  return address < size && address + access.bytes <= size && (address & (access.bytes - 1)) == 0 &&
         IsUniform(access.addresses, access.lanes);
}

Operation DecodeLoad(Decoder& decoder) {
  Transfer transfer = DecodeShape(decoder);
  if (transfer.address.space == Space::kGlobal) decoder.Take("nc");
  decoder.TakeOneOf({"ca", "cg", "cs", "lu", "cv"});
  std::span<const Operand> items = decoder.NextList(transfer.elements);
  for (int i = 0; i < transfer.elements; ++i) {
    transfer.registers[i] = decoder.Destination(items[i], transfer.element_bits, Width::kAtLeast);
  }
  transfer.address = decoder.NextAddress(transfer.address.space);
  TakeCacheHints(decoder);
  if (transfer.is_strong) decoder.MakePoll();
  return [transfer](Warp& warp, LaneMask active) {
    const Lanes<uint64_t> addresses = Resolve(warp, transfer.address);
    const WarpAccess access{transfer.address.space, transfer.bytes(), active, addresses};
    const uint64_t first = addresses[std::countr_zero(active)];
    Words words;
    if (IsUniformWords(access, Space::kLocal, warp.block.local_bytes)) {
      for (uint32_t i = 0; i < access.bytes / 4; ++i) words[i] = warp.local[first / 4 + i].lanes;
    } else if (IsUniformWords(access, Space::kParam, warp.block.parameters.size())) {
      for (uint32_t i = 0; i < access.bytes / 4; ++i) {
        uint32_t word;
        std::memcpy(&word, &warp.block.parameters[first + 4 * i], 4);
        words[i].fill(word);
      }
    } else if (access.space == Space::kGlobal && IsUniform(addresses, active)) {
      // One lane loads for all.
      const int lane = std::countr_zero(active);
      Load(warp, {access.space, access.bytes, kLaneBits[lane], addresses}, words);
      for (uint32_t i = 0; 4 * i < access.bytes; ++i) words[i].fill(uint32_t{words[i][lane]});
      warp.counters().global_bytes_read += access.bytes * (std::popcount(active) - 1);
    } else {
      Load(warp, access, words);
    }
    Unpack(transfer, words.data(), warp, active);
    if (transfer.is_strong) {
      warp.block.polls.Note(warp, active, addresses,
                            std::span(transfer.registers).first(transfer.elements));
    }
  };
}

Operation DecodeStore(Decoder& decoder) {
  Transfer transfer = DecodeShape(decoder);
  decoder.TakeOneOf({"wb", "cg", "cs", "wt"});
  transfer.address = decoder.NextAddress(transfer.address.space);
  std::span<const Operand> items = decoder.NextList(transfer.elements);
  for (int i = 0; i < transfer.elements; ++i) {
    transfer.registers[i] = decoder.Source(items[i], transfer.element_bits, Width::kAtLeast);
  }
  TakeCacheHints(decoder);
  return [transfer](Warp& warp, LaneMask active) {
    const Lanes<uint64_t> addresses = Resolve(warp, transfer.address);
    const WarpAccess access{transfer.address.space, transfer.bytes(), active, addresses};
    Words words;
    Pack(transfer, warp, words);
    if (!IsUniformWords(access, Space::kLocal, warp.block.local_bytes)) {
      Store(warp, access, words);
      return;
    }
    uint32_t row = addresses[std::countr_zero(active)] / 4;
    for (uint32_t i = 0; i < access.bytes / 4; ++i)
      Blend(warp.local[row++].lanes, words[i], active);
    warp.local_rows_written = std::max(warp.local_rows_written, row);
  };
}

Space RequireSpace(Decoder& decoder) {
  const Space space = decoder.TakeSpace();
  if (space == Space::kGeneric) decoder.Fail("expected a state space");
  return space;
}

Operation DecodeConvertAddress(Decoder& decoder) {
  decoder.TakeType("u64");
  const uint64_t base = WindowBase(RequireSpace(decoder));
  const uint64_t shift = decoder.Take("to") ? -base : base;
  return Lanewise(decoder, [shift](uint64_t address) { return address + shift; });
}

Operation DecodeIsSpace(Decoder& decoder) {
  const Space space = RequireSpace(decoder);
  return Lanewise(decoder, [space](uint64_t address) { return SpaceOfGeneric(address) == space; });
}

// A prefetch of an invalid address is legal, and does nothing.
Operation DecodePrefetch(Decoder& decoder) {
  if (decoder.Take("tensormap")) {
    decoder.RequireTarget(90);
  } else {
    decoder.RequireOneOf({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  }
  decoder.NextAddress(decoder.TakeSpace());
  return [](Warp&, LaneMask) {};
}

// A policy is opaque, and only cache hints read it.
Operation DecodeCreatePolicy(Decoder& decoder) {
  decoder.Require("fractional");
  decoder.RequireOneOf(
      {"L2::evict_last", "L2::evict_normal", "L2::evict_first", "L2::evict_unchanged"});
  decoder.TakeOneOf({"L2::evict_first", "L2::evict_unchanged"});
  decoder.TakeType("b64");
  const Register policy = decoder.NextDestination(64);
  if (decoder.operands_left() != 0) decoder.NextSource(32);
  return MapLanes<uint64_t>([] { return uint64_t{0}; }, policy);
}

constexpr Opcode kOpcodes[] = {
    {"ld", "load", DecodeLoad},
    {"ldu", "load", DecodeLoad},
    {"st", "store", DecodeStore},
    {"cvta", "integer", DecodeConvertAddress},
    {"isspacep", "compare", DecodeIsSpace},
    {"prefetch", "load", DecodePrefetch},
    {"createpolicy", "move", DecodeCreatePolicy},
};

}  // namespace

std::span<const Opcode> MemoryOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
