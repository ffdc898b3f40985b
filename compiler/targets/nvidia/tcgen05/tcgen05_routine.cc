#include "compiler/targets/nvidia/tcgen05/tcgen05_routine.h"

#include "compiler/targets/gpu/registers.h"
#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/tcgen05/tcgen05_tiles.h"
#include "support/text.h"

namespace jitattn::nvidia {

std::optional<std::string> Tcgen05Routine::WhyIllegal(const Needs& needs,
                                                      const Blueprint& blueprint) const {
  if ((blueprint.warps != 4 && blueprint.warps != 8) || blueprint.warp_rows() != kWarpLanes)
    return "it takes bq=128,warps=4 or bq=256,warps=8";
  if (blueprint.stages < 2 || blueprint.unroll != 1)
    return "it takes unroll=1 and at least 2 stages";
  const Tcgen05Plan plan(needs, blueprint);
  if (auto why = plan.WhyIllegal(needs)) return why;
  const int depth = plan.fp8 ? 32 : 16;
  if (blueprint.block_k % depth != 0 || blueprint.block_k > kWidest)
    return Format("bk must be a multiple of {} up to {}", depth, kWidest);
  if (blueprint.block_n % kColumnGranule != 0)
    return Format("bn must be a multiple of {}", kColumnGranule);
  if (plan.fp8 && blueprint.defer != 0) return "fp8 weights have no room for defer=1";
  if (const int columns = plan.strips * plan.strip_columns(); columns > ptx::kTensorColumns)
    return Format("it needs {} columns of tensor memory and the limit is {}", columns,
                  ptx::kTensorColumns);
  return WhyTooManyRegisters(plan.needed_registers, plan.consumer_registers);
}

LaunchShape Tcgen05Routine::Fit(const Needs& needs, const Blueprint& blueprint) const {
  const Tcgen05Plan plan(needs, blueprint);
  LaunchShape shape = plan.Shape(needs);
  shape.threads = plan.warpgroups() * ptx::kWarpgroupThreads;
  shape.registers = plan.launch_registers;
  return shape;
}

std::unique_ptr<tile::TileKind> Tcgen05Routine::MakeTiles(const Needs& needs,
                                                          const Blueprint& blueprint) const {
  return std::make_unique<Tcgen05Tiles>(Tcgen05Plan(needs, blueprint),
                                        PipeThread::Current(barrier_timeout_ms_));
}

}  // namespace jitattn::nvidia
