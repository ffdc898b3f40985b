// mbarrier. A cluster is one block here, so the cluster's scope and window are the block's.

#include "tools/simulator/ptx/instructions/mbarrier_operand.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

uint64_t Sum(const MbarrierAccess& access, Register reg) {
  uint64_t sum = 0;
  for (int lane : SetBits(access.lanes)) sum += access.warp.Narrow(reg)[lane];
  return sum;
}

// Returns whether the instruction orders other accesses.
bool TakeOrdering(Decoder& decoder, std::string_view by_default) {
  decoder.TakeOneOf({"cta", "cluster"});
  return decoder.TakeOneOf({by_default, "relaxed"}).value_or(0) == 0;
}

Operation DecodeInit(Decoder& decoder) {
  const Address address = NextMbarrier(decoder);
  return [address, count = decoder.NextSource(32)](Warp& warp, LaneMask active) {
    ForEachMbarrier(warp, address, active, [&](const MbarrierAccess& access) {
      warp.block.mbarriers.Initialize(access, warp.Narrow(count)[std::countr_zero(access.lanes)]);
    });
  };
}

Operation DecodeInvalidate(Decoder& decoder) {
  return [address = NextMbarrier(decoder)](Warp& warp, LaneMask active) {
    ForEachMbarrier(warp, address, active,
                    [&](const MbarrierAccess& access) { warp.block.mbarriers.Invalidate(access); });
  };
}

Operation DecodeExpect(Decoder& decoder) {
  decoder.RequireTarget(90);
  decoder.Take("relaxed");
  decoder.TakeOneOf({"cta", "cluster"});
  const Address address = NextMbarrier(decoder, decoder.Take("shared::cluster"));
  return [address, bytes = decoder.NextSource(32)](Warp& warp, LaneMask active) {
    ForEachMbarrier(warp, address, active, [&](const MbarrierAccess& access) {
      warp.block.mbarriers.ExpectBytes(access, Sum(access, bytes));
    });
  };
}

Operation DecodeArrive(Decoder& decoder) {
  const bool expects = decoder.Take("expect_tx");
  const bool releases = TakeOrdering(decoder, "release");
  const bool is_in_cluster = decoder.Take("shared::cluster");
  if (is_in_cluster && decoder.Peek().name != "_") decoder.Fail("the result must be _");
  const Register state = decoder.NextDestination(64);
  const Address address = NextMbarrier(decoder, is_in_cluster);
  if (expects || is_in_cluster || decoder.operands_left() != 0) decoder.RequireTarget(90);
  const Register bytes = expects ? decoder.NextSource(32) : Register{};
  const Register count = !expects && decoder.operands_left() != 0
                             ? decoder.NextSource(32)
                             : decoder.symbols().Literal(1, 32);
  return [=](Warp& warp, LaneMask active) {
    ForEachMbarrier(warp, address, active, [&](const MbarrierAccess& access) {
      Mbarriers& mbarriers = warp.block.mbarriers;
      if (expects) mbarriers.ExpectBytes(access, Sum(access, bytes));
      Lanes<uint64_t> phases;
      phases.fill(mbarriers.Arrive(access, Sum(access, count), releases));
      Write(warp, state, phases, access.lanes);
    });
  };
}

Operation DecodeWait(Decoder& decoder, bool may_suspend) {
  if (may_suspend) decoder.RequireTarget(90);
  const bool takes_parity = decoder.Take("parity");
  const bool acquires = TakeOrdering(decoder, "acquire");
  const Register is_over = decoder.NextDestination(1);
  const Address address = NextMbarrier(decoder);
  const Register phase = decoder.NextSource(takes_parity ? 32 : 64);
  if (may_suspend && decoder.operands_left() != 0) decoder.NextSource(32);  // A time limit.
  decoder.MakePoll();
  return [=](Warp& warp, LaneMask active) {
    Lanes<uint64_t> parities = ReadWidened(warp, phase);
    if (!takes_parity) {
      for (uint64_t& parity : parities) parity %= 2;
    }
    ForEachMbarrier(warp, address, active, [&](const MbarrierAccess& access) {
      for (LaneMask left = access.lanes; left != 0;) {
        const uint64_t parity = parities[std::countr_zero(left)];
        LaneMask lanes = 0;
        for (int lane : SetBits(left)) lanes |= parities[lane] == parity ? kLaneBits[lane] : 0;
        const bool over =
            warp.block.mbarriers.Poll({warp, lanes, access.address}, parity, acquires);
        Write(warp, is_over, over ? kAllLanes : 0, lanes);
        left &= ~lanes;
      }
    });
  };
}

Operation DecodeMbarrier(Decoder& decoder) {
  decoder.TakeType("b64");
  if (decoder.Take("init")) return DecodeInit(decoder);
  if (decoder.Take("inval")) return DecodeInvalidate(decoder);
  if (decoder.Take("arrive")) return DecodeArrive(decoder);
  if (decoder.Take("expect_tx")) return DecodeExpect(decoder);
  return DecodeWait(decoder, decoder.RequireOneOf({"test_wait", "try_wait"}) == 1);
}

constexpr Opcode kOpcodes[] = {{"mbarrier", "barrier", DecodeMbarrier}};

}  // namespace

std::span<const Opcode> MbarrierOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
