#include "compiler/targets/nvidia/wgmma/wgmma_routine.h"

#include "compiler/targets/gpu/registers.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/wgmma/wgmma_tiles.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

std::optional<std::string> WhyNotTheseSwitches(const WgmmaPlan& plan) {
  const Blueprint& blueprint = plan.blueprint;
  if (plan.fp8 && blueprint.defer != 0) return "fp8 weights have no room for defer=1";
  if (plan.sum_chunk < plan.results[0].width && blueprint.overlap != 0)
    return "fp8 makes so wide a product in parts, which cannot overlap";
  if (blueprint.slices > 1 && (plan.fp8 || blueprint.overlap != 0 || blueprint.turns != 0))
    return "slices take no fp8, overlap or turns";
  if (plan.consumers == 1 && blueprint.turns != 0) return "one consumer takes no turns";
  if (blueprint.relay != 0 &&
      (plan.consumers != 2 || (blueprint.block_k != 64 && blueprint.block_k != 128))) {
    return "relay takes warps=8, and bk=64 or bk=128";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> WgmmaRoutine::WhyIllegal(const Needs& needs,
                                                    const Blueprint& blueprint) const {
  const bool sliced = blueprint.slices > 1;
  if (blueprint.warps % ptx::kWarpgroupWarps != 0 || blueprint.warps > 12 ||
      blueprint.warp_rows() != kFragment ||
      (sliced && (blueprint.slices != 2 || blueprint.warps != 8))) {
    return "it takes 4, 8 or 12 warps with bq = 16 x warps, or bq=64,warps=8,slices=2";
  }
  if (blueprint.stages < 2 || blueprint.unroll != 1)
    return "it takes unroll=1 and at least 2 stages";
  const WgmmaPlan plan(needs, blueprint);
  if (auto why = plan.WhyIllegal(needs)) return why;
  const int depth = plan.fp8 || sliced ? 32 : 16;
  if (blueprint.block_k % depth != 0 || blueprint.block_k > kWidest) {
    return Format("bk must be a multiple of {} up to {}", depth, kWidest);
  }
  if (blueprint.block_n % kFragment != 0) return Format("bn must be a multiple of {}", kFragment);
  if (auto why = WhyNotTheseSwitches(plan)) return why;
  return WhyTooManyRegisters(plan.needed_registers, plan.consumer_registers);
}

LaunchShape WgmmaRoutine::Fit(const Needs& needs, const Blueprint& blueprint) const {
  const WgmmaPlan plan(needs, blueprint);
  LaunchShape shape = plan.Shape(needs);
  shape.threads = (plan.consumers + 1) * ptx::kWarpgroupThreads;
  shape.registers = plan.launch_registers;
  return shape;
}

std::unique_ptr<tile::TileKind> WgmmaRoutine::MakeTiles(const Needs& needs,
                                                        const Blueprint& blueprint) const {
  return std::make_unique<WgmmaTiles>(WgmmaPlan(needs, blueprint),
                                      PipeThread::Current(barrier_timeout_ms_));
}

}  // namespace jitattn::nvidia
