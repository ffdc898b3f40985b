#include "compiler/targets/amd/matrix/matrix_routine.h"

#include <bit>

#include "compiler/targets/amd/lds/row_reader.h"
#include "compiler/targets/amd/matrix/matrix_tiles.h"
#include "compiler/targets/gpu/registers.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn::amd {

std::optional<std::string> MatrixRoutine::WhyIllegal(const Needs& needs,
                                                     const Blueprint& blueprint) const {
  if (auto why = WhyNoInstruction(needs, blueprint)) return why;
  if (blueprint.warp_rows() % blueprint.square != 0) return "bq / warps must be a multiple of tile";
  if (blueprint.stages < 1 || blueprint.stages > 2 || blueprint.unroll != 1) {
    return "it takes unroll=1 and 1 or 2 stages";
  }
  if (const int least = CeilDiv(blueprint.warps, kSimds); blueprint.waves < least) {
    return Format("{} warps need waves={} or more", blueprint.warps, least);
  }
  if (!std::has_single_bit(static_cast<unsigned>(blueprint.slices)))
    return "slices must be a power of two";
  const MatrixPlan plan(chip_, needs, blueprint);
  if (blueprint.defer != 0 && plan.weight_headroom() == 1)
    return "its weights have no room for defer=1";
  const int step = std::max(plan.streams_left_side ? kLineColumns : blueprint.square, plan.round());
  if (blueprint.block_k % step != 0 || blueprint.block_k > kMostBufferRows) {
    return Format("bk must be a multiple of {} up to {}", step, kMostBufferRows);
  }
  const auto is_power = [](unsigned count) { return std::has_single_bit(count); };
  if (blueprint.relay != 0 && (blueprint.fused == 0 || blueprint.block_q % plan.round() != 0 ||
                               !is_power(blueprint.warps) || !is_power(blueprint.block_k))) {
    return Format(
        "a relay takes fused=1, a multiple of {} for bq, and powers of two for bk and warps",
        plan.round());
  }
  const auto is_odd_block = [](const MatrixNeed& stream) {
    return stream.home == MatrixNeed::Home::kDirectory &&
           (stream.width % 32 != 0 || stream.width > kMostBufferRows);
  };
  if (needs.AnyStream(is_odd_block) ||
      (plan.streams_left_side && blueprint.warp_rows() % 32 != 0)) {
    return Format("bq / warps and bn must be multiples of 32, and bq and bn at most {}",
                  kMostBufferRows);
  }
  return WhyTooManyRegisters(plan.registers, chip_.simd.RegistersFor(blueprint.waves));
}

LaunchShape MatrixRoutine::Fit(const Needs& needs, const Blueprint& blueprint) const {
  const int threads = blueprint.warps * chip_.lanes();
  const int bytes = MatrixPlan(chip_, needs, blueprint).lds_bytes();
  return {.threads = threads,
          .scratch_bytes = bytes,
          .resident_blocks = std::max(
              chip_.Occupancy(threads, chip_.simd.RegistersFor(blueprint.waves), bytes), 1),
          .waves = blueprint.waves};
}

std::unique_ptr<tile::TileKind> MatrixRoutine::MakeTiles(const Needs& needs,
                                                         const Blueprint& blueprint) const {
  return std::make_unique<MatrixTiles>(MatrixPlan(chip_, needs, blueprint),
                                       GpuPrimitives::Current().block());
}

}  // namespace jitattn::amd
