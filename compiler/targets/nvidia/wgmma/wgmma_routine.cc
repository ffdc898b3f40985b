#include "compiler/targets/nvidia/wgmma/wgmma_routine.h"

#include "compiler/targets/gpu/registers.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/nvidia_primitives.h"
#include "compiler/targets/nvidia/wgmma/wgmma_tiles.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

using Home = MatrixNeed::Home;

constexpr int kWidest = 256;  // Both for a TMA box and for a wgmma.

bool IsTurned(const MatrixNeed& matrix) {
  return matrix.home == Home::kDirectory && matrix.layout == LayoutClass::kColumns;
}

std::string WhyNotCopied(const MatrixNeed& input, bool aligned) {
  if (Info(input.dtype()).specials == Specials::kSignNan)
    return Format("{} is {}, which no instruction widens", input.name, Name(input.dtype()));
  if (!aligned) return "TMA needs 16-byte rows and positive strides";
  return Format("TMA needs {}'s rows{} to be contiguous", input.name,
                input.home == Home::kDirectory ? " or columns" : "");
}

std::optional<std::string> WhyNotTheseInputs(const Needs& needs, const WgmmaPlan& plan) {
  if (needs.product_dtype() == DType::kF32) return "it does not multiply f32";
  const bool plain = plan.fp8 || needs.swaps_sides || needs.streams_left_side();
  for (const WgmmaPlan::Ring& ring : plan.rings) {
    const MatrixNeed& input = ring.input;
    if (ring.copy == WgmmaPlan::Copy::kRegisters && (plain || plan.blueprint.gather == 0))
      return WhyNotCopied(input, needs.aligned);
    if (plain && (SizeOf(input.dtype()) != SizeOf(plan.left_dtype) || input.format.has_scales())) {
      return Format("{} is {}{}, which {} cannot mix with {}", input.name, Name(input.dtype()),
                    input.format.has_scales() ? " with scales" : "", needs.operation,
                    Name(plan.left_dtype));
    }
  }
  if (plan.fp8 && needs.swaps_sides) return Format("it takes no fp8 in {}", needs.operation);
  for (const int width : needs.sums) {
    if (CeilDiv(width, plan.blueprint.slices) > kWidest)
      return Format("each slice sums up to {} columns, and there are {}", kWidest, width);
  }
  return std::nullopt;
}

std::optional<std::string> WhyNotTheseSwitches(const Needs& needs, const WgmmaPlan& plan) {
  const Blueprint& blueprint = plan.blueprint;
  if (plan.fp8 && blueprint.defer != 0) return "fp8 weights have no room for defer=1";
  if (plan.sum_chunk < plan.results[0].width && blueprint.overlap != 0)
    return "fp8 makes so wide a product in parts, which cannot overlap";
  if (blueprint.slices > 1 && (plan.fp8 || blueprint.overlap != 0 || blueprint.turns != 0))
    return "slices take no fp8, overlap or turns";
  if (plan.consumers == 1 && blueprint.turns != 0) return "one consumer takes no turns";
  if (blueprint.split != 0 && needs.streams_left_side())
    return Format("it takes no split in {}", needs.operation);
  if (blueprint.split != 0 && blueprint.persistent != 0) return "persistent takes no split";
  if (blueprint.relay != 0 &&
      (plan.consumers != 2 || (blueprint.block_k != 64 && blueprint.block_k != 128))) {
    return "relay takes warps=8, and bk=64 or bk=128";
  }
  return std::nullopt;
}

Box BoxFor(const WgmmaPlan::Ring& ring) {
  const MatrixNeed& input = ring.input;
  if (ring.copy != WgmmaPlan::Copy::kTma || ring.nested) return {};
  if (!IsTurned(input)) return {ring.box_rows, ring.ArrivingAt(0).panel_bytes()};
  return {input.width, SharedTile(0, input.width, ring.rows, input.dtype()).panel_bytes()};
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
  if (auto why = WhyNotTheseInputs(needs, plan)) return why;
  const int depth = plan.fp8 || sliced ? 32 : 16;
  if (blueprint.block_k % depth != 0 || blueprint.block_k > kWidest) {
    return Format("bk must be a multiple of {} up to {}", depth, kWidest);
  }
  if (blueprint.block_n % kFragment != 0) return Format("bn must be a multiple of {}", kFragment);
  if (auto why = WhyNotTheseSwitches(needs, plan)) return why;
  return WhyTooManyRegisters(plan.needed_registers, plan.consumer_registers);
}

LaunchShape WgmmaRoutine::Fit(const Needs& needs, const Blueprint& blueprint) const {
  const WgmmaPlan plan(needs, blueprint);
  LaunchShape shape{.threads = (plan.consumers + 1) * ptx::kWarpgroupThreads,
                    .scratch_bytes = plan.shared_bytes,
                    .registers = plan.launch_registers};
  int count = 0;
  for (const WgmmaPlan::Ring& ring : plan.rings) shape.boxes.at(count++) = BoxFor(ring);
  for (const MatrixNeed& result : plan.results) {
    shape.boxes.at(count++) = plan.StoresByTma(result)
                                  ? Box{kWarpgroupRows, plan.ResultAt(0, result).panel_bytes()}
                                  : Box{};
  }
  // A directory has its own.
  if (needs.left_side().home != Home::kDirectory) shape.tensor_maps = count;
  return shape;
}

std::unique_ptr<tile::TileKind> WgmmaRoutine::MakeTiles(const Needs& needs,
                                                        const Blueprint& blueprint) const {
  NvidiaPrimitives& target = NvidiaPrimitives::Current();
  // A descriptor has room for only these bits, and a block that is in no cluster has no others.
  const tile::Expr shared = tile::Emitter::Current().DynamicMemory(kSharedSpace) & 0x3ffff;
  const Team warpgroup{target.block().member % ptx::kWarpgroupThreads, ptx::kWarpgroupThreads};
  return std::make_unique<WgmmaTiles>(
      WgmmaPlan(needs, blueprint),
      WgmmaThread{shared, target.tensor_maps(), target.WarpIndex() / ptx::kWarpgroupWarps,
                  warpgroup, barrier_timeout_ms_});
}

}  // namespace jitattn::nvidia
