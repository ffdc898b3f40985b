#include "compiler/targets/nvidia/mma/mma_routine.h"

#include <bit>

#include "compiler/targets/gpu/registers.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/mma/mma_tiles.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

// The formats that NVIDIA's instructions know.
bool IsOwnFp8(DType dtype) { return dtype == DType::kE4M3 || dtype == DType::kE5M2; }

// fp8 that cannot stay as it is becomes this on its way into shared memory.
DType WideDType(const Needs& needs) {
  return IsFp8(needs.product_dtype()) ? DType::kF16 : needs.product_dtype();
}

Arithmetic::Split SplitFor(const MatrixNeed& stream, const Needs& needs) {
  using enum Arithmetic::Split;
  if (WideDType(needs) != DType::kF32 || needs.coarse) return kNone;
  if (needs.streams_left_side()) return kInTwo;
  if (stream.summed == kOverRows) return stream.dtype() == DType::kF32 ? kRightInThree : kInTwo;
  // A plain sum of so few terms is hardly rounded, so it would not hide a lost bit.
  constexpr int kFewTerms = 32;
  return stream.width <= kFewTerms ? kInThree : kInTwo;
}

Arithmetic ArithmeticFor(const MatrixNeed& stream, const Needs& needs, const Blueprint& blueprint,
                         const Chip& chip) {
  const DType wide = WideDType(needs);
  Arithmetic arithmetic{.left = wide,
                        .staged = wide,
                        .split = SplitFor(stream, needs),
                        .converts_fp8 = chip.converts_fp8(),
                        .slices = blueprint.slices};
  arithmetic.decodes = needs.Decodes(stream) && stream.format != wide;
  if (wide == DType::kF32 || arithmetic.decodes || !IsOwnFp8(stream.dtype())) return arithmetic;
  arithmetic.staged = stream.dtype();
  const DType narrow = stream.summed == kOverRows ? DType::kE4M3 : needs.left_side().dtype();
  arithmetic.left = blueprint.fp8 != 0 ? narrow : DType::kF16;
  return arithmetic;
}

// Weights are at most 1, or 2^8 with `defer`. The gain takes them near the top of a format that
// has less range than the caller's.
float WeightGain(const Arithmetic& arithmetic, DType wide) {
  if (IsFp8(arithmetic.left)) return 256;
  return arithmetic.left == wide ? 1 : 128;
}

// With what passes through the ring before and after the loop.
int RingBytes(const Needs& needs, const Blueprint& blueprint, const MmaPlan& plan) {
  int bytes = blueprint.stages * plan.stage_bytes + plan.decoded_bytes;
  for (size_t i = 0; i < needs.held.size(); ++i) {
    const int columns = plan.streams.at(i).Padded(needs.held[i].width);
    bytes = std::max(bytes, (blueprint.stages - 1) * plan.stage_bytes +
                                SharedTile::Bytes(blueprint.block_q, columns, plan.held));
  }
  if (!plan.stages_output) return bytes;
  for (const MatrixNeed& result : needs.results) {
    const int columns = plan.streams[1].Padded(result.width);
    bytes = std::max(bytes, SharedTile::Bytes(blueprint.block_q, columns, result.dtype()));
  }
  return bytes;
}

MmaPlan PlanFor(const Needs& needs, const Blueprint& blueprint, const Chip& chip) {
  const std::array streams = {ArithmeticFor(needs.streams[0], needs, blueprint, chip),
                              ArithmeticFor(needs.streams[1], needs, blueprint, chip)};
  const auto buffer = [&](int i) {
    return SharedTile(0, blueprint.block_k, streams[i].Padded(needs.streams[i].width),
                      streams[i].staged);
  };
  const bool nested = needs.nested && buffer(0).panel_bytes() == buffer(1).panel_bytes();
  int stage_bytes = 0;
  int decoded_bytes = 0;
  for (int i = 0; i < (nested ? 1 : 2); ++i) {
    const MatrixNeed& stream = needs.streams[i];
    (streams[i].decodes ? decoded_bytes : stage_bytes) += buffer(i).bytes();
    if (streams[i].decodes)
      stage_bytes += StoredRows(0, blueprint.block_k, stream.format, stream.width).bytes();
  }
  const auto can_be_staged = [](const MatrixNeed& result) {
    return result.contiguous_rows() && SizeOf(result.dtype()) <= 2;
  };
  MmaPlan plan{.streams = streams,
               .held = blueprint.fp8 != 0 ? needs.left_side().dtype() : WideDType(needs),
               .weight_gain = WeightGain(streams[1], WideDType(needs)),
               .aligned = needs.aligned,
               .nested = nested,
               .stages_output = needs.aligned && std::ranges::all_of(needs.results, can_be_staged),
               .stage_bytes = stage_bytes,
               .decoded_bytes = decoded_bytes};
  for (const MatrixNeed& operand : needs.held) plan.held_names.push_back(operand.name);
  plan.ring_bytes = RingBytes(needs, blueprint, plan);
  return plan;
}

// Fitted to what ptxas needs without spilling.
int Registers(const Needs& needs, const Blueprint& blueprint, const MmaPlan& plan) {
  constexpr int kAddresses = 30;
  constexpr int kStreamedFragments = 60;
  constexpr int kRowState = 10;
  constexpr int kPages = 8;
  constexpr int kSlice = 16;
  constexpr int kPasses = 8;
  constexpr int kConversion = 24;
  constexpr int kSplitFragments = 16;
  const auto& [first, last] = plan.streams;
  const int overlapping_runs = last.split == Arithmetic::Split::kRightInThree ? 72 : 48;
  const int squares = blueprint.warp_rows() / kFragment * (blueprint.block_k / kFragment);
  const int splitting = first.splits() ? kSplitFragments + (squares - 1) * overlapping_runs : 0;
  // For each strip of 16 rows.
  int strip = first.splits() ? kSplitFragments : 0;
  for (const MatrixNeed& operand : needs.held)
    strip += first.Padded(operand.width) / blueprint.slices * SizeOf(first.left) / 8;
  for (const int width : needs.sums) strip += last.Padded(width) / blueprint.slices / 2;
  if (needs.intermediates > 0) {
    // Each further accumulator has a left side of its own.
    const int tiles = needs.intermediates + std::ssize(needs.sums) - 1;
    strip += tiles * blueprint.block_k / 2 + kRowState;
  }
  return blueprint.warp_rows() / kFragment * strip + kAddresses +
         (needs.streams_left_side() ? kStreamedFragments : 0) + (needs.paged() ? kPages : 0) +
         (blueprint.slices > 1 ? kSlice : 0) + splitting +
         (IsFp8(first.staged) || IsFp8(last.staged) || plan.decoded_bytes > 0 ? kConversion : 0) +
         (needs.held.size() > 1 ? kPasses : 0);
}

std::optional<std::string> WhyNotInFp8(const Needs& needs, const Blueprint& blueprint,
                                       const Chip& chip) {
  if (!chip.has_fp8_mma()) return Format("{} has no fp8 mma.sync", chip.name);
  for (const MatrixNeed& input : needs.inputs()) {
    if (!IsOwnFp8(input.dtype()) || input.format.has_scales())
      return Format("fp8=1 needs {} in e4m3 or e5m2, with no scales", input.name);
  }
  if (blueprint.defer != 0) return "fp8 weights have no room for defer";
  if (blueprint.block_k % kDepthBytes != 0) return "with fp8=1, bk must be a multiple of 32";
  return std::nullopt;
}

std::optional<std::string> WhyNotByTma(const Needs& needs, const Blueprint& blueprint,
                                       const Chip& chip) {
  if (!chip.has_tma()) return Format("{} has no TMA", chip.name);
  if (needs.swaps_sides || needs.streams_left_side())
    return Format("it takes no tma in {}", needs.operation);
  const MmaPlan plan = PlanFor(needs, blueprint, chip);
  for (size_t i = 0; i < needs.streams.size(); ++i) {
    const MatrixNeed& stream = needs.streams[i];
    if (!needs.aligned || !stream.contiguous_rows() || stream.home != MatrixNeed::Home::kTensor ||
        stream.has_neighbours || plan.nested) {
      return Format(
          "tma=1 needs {} in a tensor of its own, with aligned rows, and with no pages, lengths, "
          "offsets or lists",
          stream.name);
    }
    if (stream.format != plan.streams[i].staged || SizeOf(stream.dtype()) > 2)
      return Format("tma=1 needs {} in fp8 or in the 16-bit dtype of {}, with nothing to convert",
                    stream.name, needs.left_side().name);
  }
  // So that each buffer starts where a swizzle does.
  if (blueprint.block_k % 32 != 0 || blueprint.block_k > kWidest || blueprint.stages < 2)
    return "tma=1 takes 2 stages or more, and a bk up to 256 that is a multiple of 32";
  return std::nullopt;
}

int MbarrierOffset(const MmaPlan& plan, const Blueprint& blueprint) {
  return plan.ring_bytes + Strip::ExchangeBytes(blueprint);
}

}  // namespace

std::optional<std::string> MmaRoutine::WhyIllegal(const Needs& needs,
                                                  const Blueprint& blueprint) const {
  if (blueprint.warp_rows() % kFragment != 0 || blueprint.block_k % kFragment != 0) {
    return "bq / warps and bk must be multiples of 16";
  }
  if (blueprint.block_n % kFragment != 0) return "bn must be a multiple of 16";
  const int least_stages = needs.streams_left_side() ? 2 : 1;
  if (blueprint.stages < least_stages || blueprint.unroll != 1)
    return Format("it takes unroll=1, and stages={} or more", least_stages);
  if (!std::has_single_bit(static_cast<unsigned>(blueprint.slices)))
    return "slices must be a power of two";
  if (blueprint.slices > 1 && blueprint.warps / blueprint.slices > Strip::kMostThatExchange)
    return Format("warps / slices must be at most {}", Strip::kMostThatExchange);
  if (auto why = blueprint.fp8 != 0 ? WhyNotInFp8(needs, blueprint, chip_) : std::nullopt)
    return why;
  if (auto why = blueprint.tma != 0 ? WhyNotByTma(needs, blueprint, chip_) : std::nullopt)
    return why;
  const int limit =
      std::min(kMostRegisters, kRegistersPerSm / kWarpLanes / RoundUp(blueprint.warps, 4));
  return WhyTooManyRegisters(Registers(needs, blueprint, PlanFor(needs, blueprint, chip_)), limit);
}

LaunchShape MmaRoutine::Fit(const Needs& needs, const Blueprint& blueprint) const {
  const MmaPlan plan = PlanFor(needs, blueprint, chip_);
  LaunchShape shape{.threads = blueprint.warps * kWarpLanes,
                    .scratch_bytes = MbarrierOffset(plan, blueprint)};
  if (blueprint.tma != 0) {
    shape.scratch_bytes += blueprint.stages * ptx::kMbarrierBytes;
    shape.tensor_maps = needs.held.size();
    for (size_t i = 0; i < needs.streams.size(); ++i) {
      const Arithmetic& stream = plan.streams[i];
      const SharedTile buffer(0, blueprint.block_k, stream.Padded(needs.streams[i].width),
                              stream.staged);
      shape.boxes.at(shape.tensor_maps++) = {buffer.rows, buffer.panel_bytes()};
    }
  }
  int registers = Registers(needs, blueprint, plan);
  // A load for each element takes as many registers again as the tile does.
  if (needs.gathers) registers += blueprint.warp_rows() * blueprint.block_k / kWarpLanes;
  // ptxas needs a few more for Blackwell, most of all with a long block.
  if (chip_.capability >= 100) registers += blueprint.block_k < 128 ? 10 : 24;
  shape.resident_blocks =
      std::max(chip_.Occupancy(shape.threads, registers, shape.scratch_bytes), 1);
  return shape;
}

std::unique_ptr<tile::TileKind> MmaRoutine::MakeTiles(const Needs& needs,
                                                      const Blueprint& blueprint) const {
  MmaPlan plan = PlanFor(needs, blueprint, chip_);
  if (blueprint.tma != 0) {
    plan.boxes = {MbarrierOffset(plan, blueprint), static_cast<int>(needs.held.size()),
                  barrier_timeout_ms_};
  }
  return std::make_unique<MmaTiles>(plan, blueprint,
                                    tile::Emitter::Current().DynamicMemory(kSharedSpace),
                                    GpuPrimitives::Current().block());
}

}  // namespace jitattn::nvidia
