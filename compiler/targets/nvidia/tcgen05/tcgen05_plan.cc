#include "compiler/targets/nvidia/tcgen05/tcgen05_plan.h"

#include <bit>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/tcgen05/blackwell_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

PipeStyle StyleFor(const Blueprint& blueprint) {
  return {.strip_rows = ptx::kTensorLanes,
          .most_copiers = ptx::kWarpgroupThreads - kWarpLanes,
          .transposes_fp8 = false,
          .overlaps = true,
          .stream_releases = 1,
          .held_releases = blueprint.warps + 1};
}

}  // namespace

Tcgen05Plan::Tcgen05Plan(const Needs& needs, const Blueprint& choices)
    : PipePlan(needs, choices, StyleFor(choices)),
      exchanges(std::max<int>(needs.held.size(), 1)),
      slot_axis(needs.streams_left_side() ? tile::Axis::kColumn : tile::Axis::kStream),
      slot_columns(needs.streams_left_side() ? needs.sums[0] : blueprint.block_k) {
  // With nothing held, the consumers give no left sides, and the sums are themselves the product.
  if (!needs.streams_left_side()) {
    for (const int width : needs.sums)
      sum_columns += sums.emplace_back(RoundUp(width, kColumnGranule));
  }
  if (strips * strip_columns() > ptx::kTensorColumns) depth = 1;

  constexpr int kSignalSpace = 256;
  LayOutRings(needs);
  factors_offset = Take(blueprint.correct * depth * blueprint.block_q * tile::kWordBytes);
  signals_offset = Take(kSignalSpace);
  LayOutMbarriers();
  ShareOutRegisters(needs);
}

int Tcgen05Plan::SumsAt(tile::Axis axis) const {
  return axis == tile::Axis::kColumn ? sum_columns - sums.back() : 0;
}

int Tcgen05Plan::allocated_columns() const {
  constexpr unsigned kFewest = 32;
  return std::max(std::bit_ceil(static_cast<unsigned>(strips * strip_columns())), kFewest);
}

void Tcgen05Plan::ShareOutRegisters(const Needs& needs) {
  constexpr int kAddressesAndRows = 40;
  constexpr int kRunOfSums = 32;
  const int tiles = static_cast<int>(needs.held.size()) + (needs.gathers ? 1 : 0);
  needed_registers = kAddressesAndRows + kRunOfSums + tiles * blueprint.block_k;
  consumer_registers = kMostRegisters;
  if (warpgroups() <= 2) return;

  launch_registers = kRegistersPerSm / ptx::kWarpgroupThreads / warpgroups() / 8 * 8;
  corrector_registers = 40 * blueprint.correct;
  const int pool = launch_registers * warpgroups() - corrector_registers;
  // The least with which ptxas does not spill the producer.
  const int least = widens() || copiers > kWarpLanes || needs.streams_left_side() ? 72 : 56;
  consumer_registers = std::min((pool - least) / consumers, kMostRegisters) / 8 * 8;
  producer_registers = std::min(pool - consumers * consumer_registers, launch_registers - 8);
}

}  // namespace jitattn::nvidia
