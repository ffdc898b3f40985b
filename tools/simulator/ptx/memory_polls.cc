#include "tools/simulator/ptx/memory_polls.h"

#include <bit>
#include <format>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/text/types.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {

void MemoryPolls::StartBlock() {
  latest_.clear();
  repeats_.fill(0);
}

void MemoryPolls::Note(Warp& warp, LaneMask lanes, const Lanes<uint64_t>& addresses,
                       std::span<const Register> results) {
  uint64_t digest = lanes;
  auto absorb = [&](const Lanes<uint64_t>& values, int bits) {
    for (int lane : SetBits(lanes)) {
      digest = std::rotl(digest ^ (values[lane] & LowBits(bits)), 29) * 0x9e3779b97f4a7c15;
    }
  };
  absorb(addresses, 64);
  for (Register result : results) absorb(ReadWidened(warp, result), result.bits);

  Poll& poll = latest_[{warp.index, warp.pc}];
  if (poll.digest == digest) {
    ++repeats_[warp.index];
    warp.has_polled_in_vain = true;
    return;
  }
  const int first = std::countr_zero(lanes);
  poll = {digest, addresses[first],
          ReadWidened(warp, results.front())[first] & LowBits(results.front().bits)};
  repeats_[warp.index] = 0;
  ++changes_;
}

bool MemoryPolls::IsAtPoll(const Warp& warp) const {
  return latest_.contains({warp.index, warp.pc});
}

std::string MemoryPolls::DescribeWait(const Warp& warp) const {
  const Poll& poll = latest_.at({warp.index, warp.pc});
  return std::format(
      "address {:#x} stays {:#x}; blocks run one at a time, so no other can write it", poll.address,
      poll.value);
}

uint64_t MemoryPolls::RepeatsOf(const Warp& warp) const { return repeats_[warp.index]; }

}  // namespace jitattn::sim::ptx
