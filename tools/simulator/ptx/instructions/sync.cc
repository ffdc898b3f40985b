// Barriers, shuffles, votes and the other instructions by which threads meet.

#include <algorithm>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

Register DecodeMembers(Decoder& decoder) {
  decoder.Require("sync");
  const Register members = decoder.NextSource(32);
  decoder.MakeCollective(members);
  return members;
}

// The lanes that one lane meets.
LaneMask GroupOf(const Warp& warp, Register members, int lane) {
  const LaneMask group = warp.Narrow(members)[lane];
  if (!HasLane(group, lane)) {
    throw Fault(FaultKind::kIllegalOperand, lane, "the lane is not in its own member mask");
  }
  return group & warp.live;
}

Operation DecodeShuffle(Decoder& decoder) {
  enum Mode { kUp, kDown, kButterfly, kIndex };
  const int mode = decoder.RequireOneOf({"up", "down", "bfly", "idx"});
  decoder.TakeType("b32");
  const auto [result, in_range] = decoder.NextDestinationPair(32);
  const Register value = decoder.NextSource(32);
  const Register selector = decoder.NextSource(32);
  const Register segments = decoder.NextSource(32);
  const Register members = DecodeMembers(decoder);
  return [=](Warp& warp, LaneMask active) {
    Lanes<uint32_t> results{};
    LaneMask valid = 0;
    for (int lane : SetBits(active)) {
      const int step = warp.Narrow(selector)[lane] & 31;
      const int clamp = warp.Narrow(segments)[lane] & 31;
      const int segment_mask = warp.Narrow(segments)[lane] >> 8 & 31;
      const int first = lane & segment_mask;
      const int bound = first | (clamp & ~segment_mask);
      int source = mode == kUp          ? lane - step
                   : mode == kDown      ? lane + step
                   : mode == kButterfly ? lane ^ step
                                        : first | (step & ~segment_mask);
      if (mode == kUp ? source >= bound : source <= bound) {
        valid |= kLaneBits[lane];
      } else {
        source = lane;
      }
      const bool takes_part = HasLane(GroupOf(warp, members, lane), source);
      results[lane] = takes_part ? warp.Narrow(value)[source] : kPoisonWord;
    }
    Write(warp, result, results, active);
    Write(warp, in_range, valid, active);
  };
}

Operation DecodeVote(Decoder& decoder) {
  enum Mode { kAll, kAny, kUniform, kBallot };
  const int mode = decoder.RequireOneOf({"all", "any", "uni", "ballot"});
  const Type& type = decoder.TakeType(mode == kBallot ? "b32" : "pred");
  const Register result = decoder.NextDestination(type.bits);
  const Register vote = decoder.NextSource(1);
  const Register members = DecodeMembers(decoder);
  return [=](Warp& warp, LaneMask active) {
    Lanes<uint32_t> ballots{};
    LaneMask outcomes = 0;
    for (int lane : SetBits(active)) {
      const LaneMask group = GroupOf(warp, members, lane);
      ballots[lane] = warp.Predicate(vote) & group;
      const bool all = ballots[lane] == group;
      const bool any = ballots[lane] != 0;
      if (mode == kAny ? any : all || (mode == kUniform && !any)) outcomes |= kLaneBits[lane];
    }
    if (mode == kBallot) {
      Write(warp, result, ballots, active);
    } else {
      Write(warp, result, outcomes, active);
    }
  };
}

Operation DecodeReduce(Decoder& decoder) {
  enum Mode { kAdd, kMin, kMax, kAnd, kOr, kXor };
  const int mode = decoder.RequireOneOf({"add", "min", "max", "and", "or", "xor"});
  const uint32_t sign =
      decoder.TakeType(mode < kAnd ? "u32 s32" : "b32").is_signed() ? 1u << 31 : 0;
  const Register result = decoder.NextDestination(32);
  const Register value = decoder.NextSource(32);
  const Register members = DecodeMembers(decoder);
  auto combine = [=](uint32_t a, uint32_t b) {
    if (mode == kMin) return std::min(a ^ sign, b ^ sign) ^ sign;
    if (mode == kMax) return std::max(a ^ sign, b ^ sign) ^ sign;
    return mode == kAdd ? a + b : mode == kAnd ? a & b : mode == kOr ? a | b : a ^ b;
  };
  return [=](Warp& warp, LaneMask active) {
    Lanes<uint32_t> results = warp.Narrow(value);
    for (int lane : SetBits(active)) {
      for (int other : SetBits(GroupOf(warp, members, lane) & ~kLaneBits[lane])) {
        results[lane] = combine(results[lane], warp.Narrow(value)[other]);
      }
    }
    Write(warp, result, results, active);
  };
}

Operation DecodeActiveMask(Decoder& decoder) {
  decoder.TakeType("b32");
  return [result = decoder.NextDestination(32)](Warp& warp, LaneMask active) {
    Lanes<uint32_t> masks;
    masks.fill(active);
    Write(warp, result, masks, active);
  };
}

Operation DecodeWarpBarrier(Decoder& decoder) {
  const Register members = DecodeMembers(decoder);
  decoder.control.meets_anywhere = true;
  return [members](Warp& warp, LaneMask active) {
    RaceDetector& races = warp.block.shared.races();
    for (LaneMask left = active; left != 0;) {
      const LaneMask group = GroupOf(warp, members, std::countr_zero(left));
      group == warp.live ? races.SyncWarp(warp.index) : races.SyncLanes(warp.index, group);
      left &= ~group;
    }
  };
}

Operation DecodeBarrier(Decoder& decoder) {
  enum Mode { kSync, kArrive, kReduce };
  if (decoder.opcode() == "bar" && decoder.Take("warp")) return DecodeWarpBarrier(decoder);
  decoder.Take("cta");
  const int mode = decoder.RequireOneOf({"sync", "arrive", "red"});
  decoder.MakeCollective();
  decoder.control.meets_anywhere = decoder.opcode() == "barrier" && !decoder.Take("aligned");
  std::optional<BarrierVote> vote;
  if (mode == kReduce) {
    auto kind = static_cast<BarrierVote::Kind>(decoder.RequireOneOf({"popc", "and", "or"}));
    const Type& type = decoder.TakeType(kind == BarrierVote::Kind::kCount ? "u32" : "pred");
    vote = {.kind = kind, .result = decoder.NextDestination(type.bits)};
  }
  const Register barrier = decoder.NextSource(32);
  std::optional<Register> threads;
  if (mode == kArrive || decoder.operands_left() > (vote ? 1 : 0)) threads = decoder.NextSource(32);
  const Register ballot = vote ? decoder.NextSource(1) : Register{};
  return [=](Warp& warp, LaneMask active) {
    const int lane = std::countr_zero(active);
    Arrival arrival{.barrier = warp.Narrow(barrier)[lane], .waits = mode != kArrive, .vote = vote};
    if (threads) arrival.threads = warp.Narrow(*threads)[lane];
    if (vote) arrival.vote->votes = warp.Predicate(ballot);
    warp.block.barriers.Arrive(warp, arrival);
  };
}

// Which lane wins is unspecified, but it is always the same one.
Operation DecodeElect(Decoder& decoder) {
  decoder.RequireTarget(90);
  if (decoder.Peek().kind != Operand::Kind::kPair) decoder.Fail("expected d|p");
  const auto [leader, is_leader] = decoder.NextDestinationPair(32);
  const Register members = DecodeMembers(decoder);
  return [=](Warp& warp, LaneMask active) {
    Lanes<uint32_t> leaders{};
    LaneMask elected = 0;
    for (int lane : SetBits(active)) {
      leaders[lane] = std::countr_zero(GroupOf(warp, members, lane));
      elected |= kLaneBits[leaders[lane]];
    }
    Write(warp, leader, leaders, active);
    Write(warp, is_leader, elected, active);
  };
}

// Proxies are told apart only in shared memory.
Operation DecodeProxyFence(Decoder& decoder) {
  enum Proxy { kAlias, kAsync, kTensorMap };
  const int proxy = decoder.RequireOneOf({"alias", "async", "tensormap::generic"});
  if (proxy != kAlias) decoder.RequireTarget(90);
  if (proxy == kAsync && !decoder.Take("global")) {
    decoder.TakeOneOf({"shared::cta", "shared::cluster"});
    return [](Warp& warp, LaneMask active) {
      warp.block.shared.races().FenceProxy(warp.index, active);
    };
  }
  if (proxy == kTensorMap) {
    decoder.RequireOneOf({"cta", "cluster", "gpu", "sys"});
    if (decoder.RequireOneOf({"release", "acquire"}) == 1) {
      decoder.NextAddress(Space::kGeneric);
      if (decoder.NextInteger() != sizeof(TensorMap)) decoder.Fail("the size must be 128");
    }
  }
  return [](Warp&, LaneMask) {};
}

// Accesses already happen in program order, and a fence alone orders nothing between threads.
Operation DecodeFence(Decoder& decoder) {
  if (decoder.opcode() == "membar") {
    decoder.RequireOneOf({"cta", "gl", "sys"});
  } else if (decoder.Take("proxy")) {
    return DecodeProxyFence(decoder);
  } else if (decoder.Take("mbarrier_init")) {
    decoder.RequireTarget(90);
    decoder.Require("release");
    decoder.Require("cluster");
  } else {
    decoder.TakeOneOf({"sc", "acq_rel", "acquire", "release"});
    decoder.RequireOneOf({"cta", "cluster", "gpu", "sys"});
  }
  return [](Warp&, LaneMask) {};
}

Operation DecodeSleep(Decoder& decoder) {
  decoder.TakeType("u32");
  decoder.NextSource(32);
  return [](Warp&, LaneMask) {};
}

// Launches never overlap here, so the one before has always finished.
Operation DecodeGridDependency(Decoder& decoder) {
  decoder.RequireTarget(90);
  decoder.RequireOneOf({"wait", "launch_dependents"});
  return [](Warp&, LaneMask) {};
}

Operation DecodeTrap(Decoder&) {
  return [](Warp&, LaneMask active) {
    throw Fault(FaultKind::kTrap, std::countr_zero(active), "the kernel aborted");
  };
}

constexpr Opcode kOpcodes[] = {
    {"shfl", "shuffle", DecodeShuffle}, {"vote", "shuffle", DecodeVote},
    {"redux", "shuffle", DecodeReduce}, {"activemask", "move", DecodeActiveMask},
    {"bar", "barrier", DecodeBarrier},  {"barrier", "barrier", DecodeBarrier},
    {"fence", "barrier", DecodeFence},  {"membar", "barrier", DecodeFence},
    {"trap", "control", DecodeTrap},    {"nanosleep", "control", DecodeSleep},
    {"elect", "shuffle", DecodeElect},  {"griddepcontrol", "barrier", DecodeGridDependency},
};

}  // namespace

std::span<const Opcode> SyncOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
