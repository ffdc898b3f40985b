// cp.async.bulk and cp.reduce.async.bulk. A copy claims its shared memory when it is issued. A load
// lands when its mbarrier is awaited; a store lands at a wait without .read, or when the block
// ends.

#include <cstring>

#include "tools/simulator/ptx/instructions/mbarrier_operand.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

TensorMap ReadTensorMap(const Warp& warp, const Address& operand, int lane) {
  uint64_t address = Resolve(warp, operand)[lane];
  Space space = operand.space;
  if (space == Space::kGeneric) {
    space = SpaceOfGeneric(address);
    address -= WindowBase(space);
  }
  if (space == Space::kShared || space == Space::kLocal) {
    throw Fault(FaultKind::kIllegalOperand, lane,
                "a tensor map must be in parameter, constant or global memory");
  }
  const bool is_const = space == Space::kConst;
  const std::string_view name = space == Space::kGlobal ? "global" : is_const ? "const" : "param";
  const BadAccess access{name, false, address, sizeof(TensorMap), lane};
  if (address % kTensorMapAlignment != 0) {
    ThrowAccessFault(FaultKind::kMisaligned, access, "a tensor map needs a multiple of 64");
  }
  TensorMap map;
  if (space == Space::kGlobal) {
    std::memcpy(&map, warp.block.global.Require(access).At(address), sizeof map);
  } else {
    const std::span<const std::byte> bank = is_const ? warp.block.constants : warp.block.parameters;
    if (address + sizeof map > bank.size()) ThrowAccessFault(FaultKind::kOutOfBounds, access);
    std::memcpy(&map, &bank[address], sizeof map);
  }
  return map;
}

// A bulk copy's end in shared memory, and how it completes.
struct SharedEnd {
  Address address;
  std::optional<Address> mbarrier;  // A store has none.
  bool adds_floats = false;

  uint32_t AddressOf(const Warp& warp, int lane) const { return Resolve(warp, address)[lane]; }

  void Start(Warp& warp, int lane, TensorBox box, bool fills_with_nan) const {
    const Accessor who = warp.AccessorOf(lane);
    if (mbarrier) {
      StartLoad(warp, {std::move(box), who, fills_with_nan});
    } else {
      StartStore(warp, {std::move(box), who, warp.committed_bulk_groups[lane], adds_floats});
    }
  }

  void StartLoad(Warp& warp, TensorLoad load) const {
    warp.block.shared.StartAsyncWrite(load.box.shared_address, load.box.bytes(), load.who);
    ForEachMbarrier(warp, *mbarrier, load.who.lanes, [&](const MbarrierAccess& access) {
      warp.block.mbarriers.Track(access, std::move(load));
    });
  }

  static void StartStore(Warp& warp, TensorStore store) {
    store.data.resize(store.box.bytes());
    for (uint32_t at = 0; at < store.box.bytes(); at += kChunkBytes) {
      std::memcpy(&store.data[at],
                  warp.block.shared.StartAsyncRead(store.box.shared_address + at, store.who),
                  kChunkBytes);
    }
    warp.tensor_stores.push_back(std::move(store));
  }
};

struct TensorCopy {
  SharedEnd shared;
  Address map;
  std::vector<Register> coordinates;

  void operator()(Warp& warp, LaneMask active) const {
    for (int lane : SetBits(active)) {
      const TensorMap tensor = ReadTensorMap(warp, map, lane);
      std::array<int32_t, kMaxTensorRank> corner;
      for (size_t i = 0; i < coordinates.size(); ++i) corner[i] = warp.Narrow(coordinates[i])[lane];
      const BoxRequest request{tensor, std::span(corner).first(coordinates.size()),
                               shared.AddressOf(warp, lane), !shared.mbarrier, lane};
      shared.Start(warp, lane, LocateBox(request, warp.block.global, warp.counters()),
                   tensor.fills_with_nan);
    }
  }
};

struct RunCopy {
  SharedEnd shared;
  Address global;
  Register bytes;

  void operator()(Warp& warp, LaneMask active) const {
    for (int lane : SetBits(active)) {
      const RunRequest request{Resolve(warp, global)[lane], shared.AddressOf(warp, lane),
                               warp.Narrow(bytes)[lane], !shared.mbarrier, lane};
      shared.Start(warp, lane, LocateRun(request, warp.block.global, warp.counters()), false);
    }
  }
};

// Finishes the lanes' committed stores, except those of their `newest` groups.
void Wait(Warp& warp, LaneMask active, uint32_t newest, bool only_reads) {
  auto is_awaited = [&](const TensorStore& store) {
    return HasLane(active, store.who.lane) &&
           warp.committed_bulk_groups[store.who.lane] - store.group > newest;
  };
  for (TensorStore& store : warp.tensor_stores) {
    if (!is_awaited(store)) continue;
    for (uint32_t at = 0; !store.has_read && at < store.box.bytes(); at += kChunkBytes) {
      warp.block.shared.FinishAsyncRead(store.box.shared_address + at, store.who);
    }
    store.has_read = true;
    if (!only_reads) store.Land();
  }
  if (!only_reads) std::erase_if(warp.tensor_stores, is_awaited);
}

// Takes the state spaces, the destination's first, and the way that the copy completes.
bool TakeIsStore(Decoder& decoder) {
  const bool is_store = decoder.RequireOneOf({"global", "shared::cta", "shared::cluster"}) == 0;
  decoder.Require(is_store ? "shared::cta" : "global");
  decoder.Require(is_store ? "bulk_group" : "mbarrier::complete_tx::bytes");
  return is_store;
}

Operation DecodeTensorCopy(Decoder& decoder) {
  const int rank = 1 + decoder.RequireOneOf({"1d", "2d", "3d", "4d", "5d"});
  decoder.Take("tile");
  TensorCopy copy;
  if (TakeIsStore(decoder)) {
    std::tie(copy.map, copy.coordinates) = decoder.NextTensor(rank);
    copy.shared.address = decoder.NextAddress(Space::kShared);
  } else {
    copy.shared.address = decoder.NextAddress(Space::kShared);
    std::tie(copy.map, copy.coordinates) = decoder.NextTensor(rank);
    copy.shared.mbarrier = NextMbarrier(decoder, true);
    if (decoder.Take("cta_group::1")) decoder.RequireTensorMemory();
  }
  if (decoder.Take("L2::cache_hint")) decoder.NextSource(64);
  return copy;
}

Operation DecodeRunCopy(Decoder& decoder, bool adds_floats) {
  RunCopy copy{.shared = {.adds_floats = adds_floats}};
  const bool is_store = TakeIsStore(decoder);
  if (adds_floats && !is_store) decoder.Fail("the sums must be in global memory");
  if (is_store) copy.global = decoder.NextAddress(Space::kGlobal);
  copy.shared.address = decoder.NextAddress(Space::kShared);
  if (!is_store) copy.global = decoder.NextAddress(Space::kGlobal);
  copy.bytes = decoder.NextSource(32);
  if (!is_store) copy.shared.mbarrier = NextMbarrier(decoder, true);
  if (decoder.Take("L2::cache_hint")) decoder.NextSource(64);
  return copy;
}

}  // namespace

Operation DecodeBulkCopy(Decoder& decoder) {
  decoder.RequireTarget(90);
  if (decoder.Take("reduce")) {
    decoder.Require("add");
    decoder.TakeType("f32");
    return DecodeRunCopy(decoder, true);
  }
  if (decoder.Take("commit_group")) {
    return [](Warp& warp, LaneMask active) {
      for (int lane : SetBits(active)) ++warp.committed_bulk_groups[lane];
    };
  }
  if (decoder.Take("wait_group")) {
    const bool only_reads = decoder.Take("read");
    const uint32_t newest = decoder.NextInteger();
    return [=](Warp& warp, LaneMask active) { Wait(warp, active, newest, only_reads); };
  }
  return decoder.Take("tensor") ? DecodeTensorCopy(decoder) : DecodeRunCopy(decoder, false);
}

}  // namespace jitattn::sim::ptx
