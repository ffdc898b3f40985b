#include "compiler/targets/nvidia/wgmma/wgmma_plan.h"

#include <algorithm>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using Home = MatrixNeed::Home;

int ConsumerRegisters(const Needs& needs, const WgmmaPlan& plan) {
  const int addresses_and_rows = plan.fp8 ? 40 : 32;
  const Blueprint& blueprint = plan.blueprint;
  int sums = 0;
  for (const int width : needs.sums) sums += RoundUp(CeilDiv(width, blueprint.slices), kFragment);
  const int tile = blueprint.block_k / blueprint.slices / 2;
  if (needs.intermediates > 1) {
    // Two products are live, and later their rounded forms with the relay's.
    const int relayed = blueprint.relay * blueprint.block_k *
                        RoundUp(needs.sums[0], kRelayedColumns) /
                        (plan.consumers * ptx::kWarpgroupThreads);
    return addresses_and_rows + sums / 2 +
           std::max((needs.gathers ? 3 : 2) * tile, (blueprint.slices > 1 ? 0 : tile) + relayed);
  }
  const int products = needs.intermediates * tile;
  const int rounded = products / (plan.fp8 ? 4 : 2);
  const int partial_sums = plan.fp8 ? plan.sum_chunk / 2 : 0;
  // ptxas keeps some of a split product's parts alive, and more in a loop over items.
  const int parts = plan.sum_chunk < sums ? (blueprint.persistent != 0 ? 40 : 24) : 0;
  // Most of a product's own loads are in flight at once.
  const int gathered = needs.gathers ? products * 3 / 4 : 0;
  return addresses_and_rows + parts + gathered + sums / 2 +
         (blueprint.overlap != 0 ? products + rounded + partial_sums
                                 : std::max(products, rounded + partial_sums));
}

PipeStyle StyleFor(const Blueprint& blueprint) {
  const bool by_columns = blueprint.relay != 0 && blueprint.block_k == kWarpgroupRows;
  return {.strip_rows = kWarpgroupRows,
          .most_copiers = ptx::kWarpgroupThreads,
          .transposes_fp8 = true,
          .overlaps = blueprint.overlap != 0,
          .stream_releases = blueprint.warps,
          .held_releases = blueprint.warps,
          .relay_parts = by_columns ? blueprint.warps / ptx::kWarpgroupWarps : 1};
}

}  // namespace

WgmmaPlan::WgmmaPlan(const Needs& needs, const Blueprint& choices)
    : PipePlan(needs, choices, StyleFor(choices)),
      sum_chunk(fp8 && results[0].width > 128 ? 32 : RoundUp(results[0].width, kFragment)) {
  LayOutMemory(needs);
  // A step that swaps sides is done with its last stream early, so that one can spare a stage.
  if (needs.swaps_sides && shared_bytes > FindChip("sm_90a")->shared_bytes) {
    --rings.back().stages;
    LayOutMemory(needs);
  }
  ShareOutRegisters(needs);
}

void WgmmaPlan::LayOutMemory(const Needs& needs) {
  LayOutRings(needs);
  // With one more buffer than a step fills, a single barrier orders each. A step that fills just
  // one has large tiles, and pays a second barrier to save the room.
  const int sums = needs.sums.size();
  exchanges = blueprint.slices == 1 ? 2 * blueprint.relay : sums == 1 ? 1 : sums + 1;
  exchange_offset = Take(exchanges * Whole(ExchangeAt(0).bytes()));
  row_exchange_offset =
      Take(blueprint.slices == 1 ? 0 : 2 * consumers * kWarpgroupRows * tile::kF32.bytes());
  LayOutMbarriers();
}

void WgmmaPlan::ShareOutRegisters(const Needs& needs) {
  needed_registers = ConsumerRegisters(needs, *this);
  if (consumers == 1) {
    consumer_registers = kMostRegisters;
    return;
  }
  launch_registers = kRegistersPerSm / ptx::kWarpgroupThreads / (consumers + 1) / 8 * 8;
  const int pool = launch_registers * (consumers + 1);
  // The least with which ptxas does not spill the producer.
  const Ring& stream = rings.back();
  // Beside a product in parts, the consumers need them more.
  const bool yields = sum_chunk < results[0].width && blueprint.persistent == 0;
  const bool busy = !yields && (copiers > kWarpLanes || stream.zeroes_tail ||
                                stream.input.home == Home::kDirectory);
  consumer_registers = (pool - (widens() ? 72 : busy ? 56 : 32)) / consumers / 8 * 8;
  producer_registers = pool - consumers * consumer_registers;
}

SharedTile WgmmaPlan::ExchangeAt(const tile::Expr& address) const {
  return {address, blueprint.block_q, blueprint.block_k, left_dtype};
}

}  // namespace jitattn::nvidia
