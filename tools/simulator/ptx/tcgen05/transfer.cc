// tcgen05.ld and tcgen05.st. Thread t's register r is at this lane and column from the address:
//
//              lane                    column
//   32x32b     t                       r
//   16x32bx2   t % 16                  r + t / 16 * the split
//   16x64b     t / 4 + t % 2 * 8       r * 2 + t / 2 % 2
//   16x128b    t / 4 + r % 2 * 8       r / 2 * 4 + t % 4
//   16x256b    t / 4 + r / 2 % 2 * 8   r / 4 * 8 + t % 4 * 2 + r % 2

#include <cstring>
#include <format>

#include "tools/simulator/ptx/tcgen05/instructions.h"

namespace jitattn::sim::ptx {
namespace {

constexpr size_t kMaxRegisters = 128;

enum class Shape { k32x32b, k16x32bx2, k16x64b, k16x128b, k16x256b };

struct Place {
  uint32_t lane;
  uint32_t column;
};

struct Transfer {
  Shape shape;
  Address address;
  uint32_t split = 0;
  std::vector<Register> registers;

  Place PlaceOf(uint32_t t, uint32_t r) const {
    if (shape == Shape::k16x32bx2) return {t % 16, r + t / 16 * split};
    if (shape == Shape::k16x64b) return {t / 4 + t % 2 * 8, r * 2 + t / 2 % 2};
    if (shape == Shape::k16x128b) return {t / 4 + r % 2 * 8, r / 2 * 4 + t % 4};
    return {t / 4 + r / 2 % 2 * 8, r / 4 * 8 + t % 4 * 2 + r % 2};
  }

  TensorAddress CheckedAddress(const Warp& warp, uint32_t lanes) const {
    const TensorAddress first(Uniform(Resolve(warp, address)));
    const uint32_t own = warp.index % kWarpgroupWarps * kWarpSize;
    if (first.lane < own || first.lane + lanes > own + kWarpSize) {
      throw Fault(
          FaultKind::kOutOfBounds, 0,
          std::format("lanes {} to {} of tensor memory; warp {} may use only {} to {}", first.lane,
                      first.lane + lanes - 1, warp.index, own, own + kWarpSize - 1));
    }
    if (first.lane % kBandLanes != 0) {
      throw Fault(FaultKind::kMisaligned, 0,
                  std::format("lane {} of tensor memory; use a multiple of 16", first.lane));
    }
    return first;
  }

  template <bool kStores>
  JITATTN_SIM_INLINE void Run(Warp& warp, LaneMask active) const {
    RequireWholeWarp(active);
    const bool is_whole = shape == Shape::k32x32b;
    const TensorAddress first = CheckedAddress(warp, is_whole ? kWarpSize : kBandLanes);
    const TensorAccess access = warp.block.tensor_ordering.StartTransfer(
        warp, kStores ? TensorAccess::Kind::kStore : TensorAccess::Kind::kLoad);
    auto claim = [&](uint32_t offset, uint32_t count) {
      const TensorRegion region{(is_whole ? 3u : 1u) << first.lane / kBandLanes,
                                first.column + offset, count};
      TensorMemory& memory = warp.block.tensor_memory;
      return (kStores ? memory.Write(warp, region, access) : memory.Read(warp, region, access))
          .data();
    };
    const uint32_t count = registers.size();
    TensorMemory::Column* columns = claim(0, shape <= Shape::k16x32bx2 ? count : 2 * count);
    if (shape == Shape::k16x32bx2) claim(split, count);

    auto move = [](uint32_t* cells, uint32_t* words, size_t bytes) {
      std::memcpy(kStores ? cells : words, kStores ? words : cells, bytes);
    };
    for (uint32_t r = 0; r < count; ++r) {
      Lanes<uint32_t>& words = warp.narrow[registers[r].index].lanes;
      if (is_whole) move(&columns[r].lanes[first.lane], words.data(), sizeof words);
      for (uint32_t t = 0; !is_whole && t < kWarpSize; ++t) {
        const Place place = PlaceOf(t, r);
        move(&columns[place.column].lanes[first.lane + place.lane], &words[t], sizeof words[t]);
      }
    }
  }
};

// Takes the modifiers, and sizes the registers.
Transfer DecodeShape(Decoder& decoder) {
  decoder.category = "tensor_memory";
  decoder.RequireAligned();
  decoder.TakeType("b32");
  Transfer transfer{static_cast<Shape>(
      decoder.RequireOneOf({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"}))};
  const size_t each = transfer.shape == Shape::k16x256b   ? 4
                      : transfer.shape == Shape::k16x128b ? 2
                                                          : 1;
  const size_t count =
      each << decoder.RequireOneOf({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  if (count > kMaxRegisters) decoder.Fail("more than 128 registers");
  transfer.registers.resize(count);
  return transfer;
}

void DecodeAddress(Decoder& decoder, Transfer& transfer) {
  transfer.address = NextTensorAddress(decoder);
  if (transfer.shape != Shape::k16x32bx2) return;
  const uint64_t split = decoder.NextInteger();
  if (split >= kTensorColumns) decoder.Fail("the split must be less than 512");
  transfer.split = split;
}

}  // namespace

// The ISA orders a use of the registers after the load, so they need no watching.
Operation DecodeTensorLoad(Decoder& decoder) {
  Transfer load = DecodeShape(decoder);
  std::ranges::transform(decoder.NextList(load.registers.size()), load.registers.begin(),
                         [&](const Operand& item) { return decoder.Destination(item, 32); });
  DecodeAddress(decoder, load);
  return [load](Warp& warp, LaneMask active) { load.Run<false>(warp, active); };
}

Operation DecodeTensorStore(Decoder& decoder) {
  Transfer store = DecodeShape(decoder);
  DecodeAddress(decoder, store);
  std::ranges::transform(decoder.NextList(store.registers.size()), store.registers.begin(),
                         [&](const Operand& item) { return decoder.Source(item, 32); });
  return [store](Warp& warp, LaneMask active) { store.Run<true>(warp, active); };
}

}  // namespace jitattn::sim::ptx
