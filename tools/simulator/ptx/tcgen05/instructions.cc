// tcgen05's opcode, and its instructions that allocate and that order. A cluster is one block here,
// so there is no cta_group::2.

#include "tools/simulator/ptx/tcgen05/instructions.h"

#include <cstring>

#include "tools/simulator/ptx/instructions/mbarrier_operand.h"

namespace jitattn::sim::ptx {
namespace {

void RequireOneWarp(Decoder& decoder) {
  decoder.category = "control";
  decoder.Require("cta_group::1");
  decoder.RequireAligned();
}

Operation DecodeAllocate(Decoder& decoder) {
  RequireOneWarp(decoder);
  decoder.TakeType("b32");
  const bool is_shared = decoder.Take("shared::cta");
  decoder.NoteAccess(Space::kShared, sizeof(uint32_t));
  const Address result = decoder.NextAddress(is_shared ? Space::kShared : Space::kGeneric);
  const uint64_t window = result.space == Space::kGeneric ? WindowBase(Space::kShared) : 0;
  return [result, window, columns = decoder.NextSource(32)](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    const uint32_t address = warp.block.tensor_memory.Allocate(warp, Uniform(warp.Narrow(columns)));
    std::byte word[sizeof address];
    std::memcpy(word, &address, sizeof word);
    const uint64_t slot = Uniform(Resolve(warp, result)) - window;
    warp.block.shared.Write(slot, word, {warp.index, 0, 0, warp.pc});
    // Every lane may read it, and Triton's tensor copies overwrite it with no proxy fence.
    warp.block.shared.races().Write(slot - kSharedOrigin, sizeof word,
                                    {warp.index, 0, kAllLanes, warp.pc}, WriteKind::kAsyncProxy);
  };
}

Operation DecodeRelease(Decoder& decoder) {
  RequireOneWarp(decoder);
  decoder.TakeType("b32");
  const Register address = decoder.NextSource(32);
  return [address, columns = decoder.NextSource(32)](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    warp.block.tensor_memory.Release(warp, Uniform(warp.Narrow(address)),
                                     Uniform(warp.Narrow(columns)));
  };
}

Operation DecodeRelinquish(Decoder& decoder) {
  RequireOneWarp(decoder);
  return [](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    warp.block.tensor_memory.RelinquishPermit();
  };
}

Operation DecodeCommit(Decoder& decoder) {
  decoder.Require("cta_group::1");
  decoder.Require("mbarrier::arrive::one");
  decoder.TakeType("b64");
  return [address = NextMbarrier(decoder, decoder.Take("shared::cluster"))](Warp& warp,
                                                                            LaneMask active) {
    for (int lane : SetBits(active)) {
      ForEachMbarrier(warp, address, kLaneBits[lane], [&](const MbarrierAccess& access) {
        warp.block.tensor_ordering.Commit(access);
      });
    }
  };
}

Operation DecodeWait(Decoder& decoder, TensorAccess::Kind kind) {
  decoder.RequireAligned();
  return [kind](Warp& warp, LaneMask active) {
    RequireWholeWarp(active);
    warp.block.tensor_ordering.Wait(warp, kind);
  };
}

Operation DecodeTcgen05(Decoder& decoder) {
  decoder.RequireTensorMemory();
  if (decoder.Take("mma")) return DecodeTensorProduct(decoder);
  if (decoder.Take("ld")) return DecodeTensorLoad(decoder);
  if (decoder.Take("st")) return DecodeTensorStore(decoder);
  if (decoder.Take("alloc")) return DecodeAllocate(decoder);
  if (decoder.Take("dealloc")) return DecodeRelease(decoder);
  if (decoder.Take("relinquish_alloc_permit")) return DecodeRelinquish(decoder);
  if (decoder.Take("commit")) return DecodeCommit(decoder);
  if (decoder.Take("wait::ld")) return DecodeWait(decoder, TensorAccess::Kind::kLoad);
  if (decoder.Take("wait::st")) return DecodeWait(decoder, TensorAccess::Kind::kStore);
  if (decoder.Take("fence::before_thread_sync")) {
    return [](Warp& warp, LaneMask) { warp.block.tensor_ordering.FenceBeforeSync(warp); };
  }
  if (decoder.Take("fence::after_thread_sync")) {
    return [](Warp& warp, LaneMask) { warp.block.tensor_ordering.FenceAfterSync(warp); };
  }
  decoder.Fail("unknown instruction");
}

constexpr Opcode kOpcodes[] = {{"tcgen05", "barrier", DecodeTcgen05}};

}  // namespace

std::span<const Opcode> Tcgen05Opcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
