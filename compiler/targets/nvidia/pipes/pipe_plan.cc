#include "compiler/targets/nvidia/pipes/pipe_plan.h"

#include <algorithm>
#include <numeric>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/integers.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

using Home = MatrixNeed::Home;
using Copy = PipePlan::Copy;

Copy CopyFor(const MatrixNeed& input, bool aligned) {
  // Only a matrix from a directory is copied in whichever orientation its memory has.
  const bool lines = input.contiguous_rows() ||
                     (input.home == Home::kDirectory && input.layout == LayoutClass::kColumns);
  if (!aligned || !lines || Info(input.dtype()).specials == Specials::kSignNan)
    return Copy::kRegisters;
  return input.home == Home::kPages ? Copy::kAsync : Copy::kTma;
}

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

Box BoxFor(const PipePlan::Ring& ring) {
  const MatrixNeed& input = ring.input;
  if (ring.copy != PipePlan::Copy::kTma || ring.nested) return {};
  if (!IsTurned(input)) return {ring.box_rows, ring.ArrivingAt(0).panel_bytes()};
  return {input.width, SharedTile(0, input.width, ring.rows, input.dtype()).panel_bytes()};
}

}  // namespace

SharedTile PipePlan::Ring::At(const tile::Expr& address) const {
  return {address, rows, input.width, dtype, column_parts};
}

SharedTile PipePlan::Ring::ArrivingAt(const tile::Expr& address) const {
  return conversion == Conversion::kNone ? At(address)
                                         : SharedTile(address, rows, input.width, input.dtype());
}

PipePlan::PipePlan(const Needs& needs, const Blueprint& choices, const PipeStyle& style)
    : PipeStyle(style),
      blueprint(choices),
      results(needs.results),
      aligned(needs.aligned),
      consumers(blueprint.warps / ptx::kWarpgroupWarps),
      strips(consumers / blueprint.slices),
      fp8(IsFp8(needs.left_side().dtype())),
      left_dtype(needs.left_side().dtype()) {
  for (size_t i = 0; i < needs.held.size(); ++i)
    rings.push_back(RingFor(needs, needs.held[i], /*held=*/true, i));
  for (size_t i = 0; i < needs.streams.size(); ++i)
    rings.push_back(RingFor(needs, needs.streams[i], /*held=*/false, i));
  if (Ring& whole = rings[needs.held.size()], &part = rings.back(); needs.nested) {
    const int part_bytes = part.At(0).row_bytes / blueprint.slices;
    if (part.conversion == whole.conversion && part_bytes % whole.At(0).panel_bytes() == 0 &&
        part.At(0).row_bytes <= whole.At(0).row_bytes) {
      part.nested = whole.shared = true;
      whole.zeroes_tail = part.zeroes_tail;
    }
  }
  for (const Ring& ring : rings) {
    if (ring.numbers > 0 || ring.zeroes_tail) copiers = std::max(copiers, kWarpLanes);
    // A relay needs one of the producer's warps for its usher.
    if (ring.copy != Copy::kTma || ring.conversion != Conversion::kNone ||
        (ring.zeroes_tail && blueprint.relay == 0)) {
      copiers = most_copiers;
    }
  }
}

PipePlan::Ring PipePlan::RingFor(const Needs& needs, const MatrixNeed& input, bool held,
                                 size_t place) const {
  const MatrixNeed& other = needs.swaps_sides ? (held ? needs.streams : needs.held)[place] : input;
  // The same buffers serve every pass.
  const bool over_rows = needs.swaps_sides || (input.summed & kOverRows) != 0;
  const bool relayed = blueprint.relay != 0 && place == 0;
  Ring ring{.input = input,
            .held = held,
            .copy = std::max(CopyFor(input, aligned), CopyFor(other, aligned)),
            .numbers = !held && place == 0 ? needs.numbers_for_a_row : 0,
            .dtype = fp8 ? input.dtype() : left_dtype,
            .rows = held ? strip_rows : blueprint.block_k,
            .column_parts = std::max(over_rows ? blueprint.slices : 1, relayed ? relay_parts : 1),
            .stages = held ? 1 : blueprint.stages};
  ring.box_rows = needs.swaps_sides ? std::gcd(strip_rows, blueprint.block_k) : ring.rows;
  ring.zeroes_tail = ring.copy == Copy::kTma && (held ? relayed : over_rows) &&
                     (input.has_neighbours || other.has_neighbours);
  if (fp8 && over_rows && transposes_fp8) ring.conversion = Conversion::kTransposes;
  if (ring.dtype != input.dtype() && ring.copy != Copy::kRegisters)
    ring.conversion = Conversion::kWidens;
  if (!held && needs.Decodes(input)) {
    ring.copy = Copy::kAsync;
    ring.conversion = Conversion::kDecodes;
    ring.zeroes_tail = false;
  }
  return ring;
}

int PipePlan::Whole(int bytes) {
  constexpr int kSwizzlePeriod = 1024;
  return RoundUp(bytes, kSwizzlePeriod);
}

void PipePlan::LayOutRings(const Needs& needs) {
  for (const MatrixNeed& result : results) {
    if (Stages(result)) strip_bytes = std::max(strip_bytes, Whole(ResultAt(0, result).bytes()));
  }
  const bool has_outbox = needs.held.empty() || blueprint.outbox != 0;
  shared_bytes = has_outbox ? strips * strip_bytes : 0;
  int mbarriers = 0;
  for (Ring& ring : rings) {
    if (ring.nested) continue;
    ring.stride = Whole(ring.At(0).bytes() + ring.numbers * ring.rows * tile::kF32.bytes());
    if (!has_outbox && &ring == &rings[0])
      ring.stride = strip_bytes = std::max(ring.stride, strip_bytes);
    ring.offset = Take((ring.held ? strips : ring.stages) * ring.stride);
    ring.first_mbarrier = std::exchange(mbarriers, mbarriers + 2 * ring.stages + 2);
    if (ring.conversion == Conversion::kNone) continue;
    ring.arriving_stride =
        Whole(ring.conversion == Conversion::kDecodes ? ring.StoredAt(0).bytes()
                                                      : ring.ArrivingAt(0).bytes());
    ring.arriving_offset = Take(2 * ring.arriving_stride);
  }
  spare_mbarrier = mbarriers;
}

void PipePlan::LayOutMbarriers() {
  constexpr int kMbarrierSpace = 512;
  mbarrier_offset = Take(kMbarrierSpace);
}

std::optional<std::string> PipePlan::WhyIllegal(const Needs& needs) const {
  if (needs.product_dtype() == DType::kF32) return "it does not multiply f32";
  const bool plain = fp8 || needs.swaps_sides || needs.streams_left_side();
  for (const Ring& ring : rings) {
    const MatrixNeed& input = ring.input;
    if (ring.copy == Copy::kRegisters && (plain || blueprint.gather == 0))
      return WhyNotCopied(input, needs.aligned);
    if (plain && (SizeOf(input.dtype()) != SizeOf(left_dtype) || input.format.has_scales())) {
      return Format("{} is {}{}, which {} cannot mix with {}", input.name, Name(input.dtype()),
                    input.format.has_scales() ? " with scales" : "", needs.operation,
                    Name(left_dtype));
    }
  }
  if (fp8 && needs.swaps_sides) return Format("it takes no fp8 in {}", needs.operation);
  for (const int width : needs.sums) {
    if (CeilDiv(width, blueprint.slices) > kWidest)
      return Format("it sums up to {} columns, and there are {}", kWidest * blueprint.slices,
                    width);
  }
  if (blueprint.split != 0 && needs.streams_left_side())
    return Format("it takes no split in {}", needs.operation);
  if (blueprint.split != 0 && blueprint.persistent != 0) return "persistent takes no split";
  return std::nullopt;
}

LaunchShape PipePlan::Shape(const Needs& needs) const {
  LaunchShape shape{.scratch_bytes = shared_bytes};
  int count = 0;
  for (const Ring& ring : rings) shape.boxes.at(count++) = BoxFor(ring);
  for (const MatrixNeed& result : results) {
    shape.boxes.at(count++) =
        StoresByTma(result) ? Box{strip_rows, ResultAt(0, result).panel_bytes()} : Box{};
  }
  // A directory has its own.
  if (needs.left_side().home != Home::kDirectory) shape.tensor_maps = count;
  return shape;
}

bool PipePlan::widens() const {
  return std::ranges::any_of(
      rings, [](const Ring& ring) { return ring.conversion >= Conversion::kWidens; });
}

const PipePlan::Ring& PipePlan::RingOf(std::string_view name) const {
  return rings.at(*BoxOf(name));
}

std::optional<int> PipePlan::BoxOf(std::string_view name) const {
  const auto ring =
      std::ranges::find(rings, name, [](const Ring& each) { return each.input.name; });
  if (ring != rings.end()) return ring - rings.begin();
  const auto result = std::ranges::find(results, name, &MatrixNeed::name);
  if (result == results.end()) return std::nullopt;
  return rings.size() + (result - results.begin());
}

bool PipePlan::Stages(const MatrixNeed& result) const {
  return aligned && result.contiguous_rows() && SizeOf(result.dtype()) <= 2;
}

bool PipePlan::StoresByTma(const MatrixNeed& result) const {
  // TMA would store over the rows that follow.
  return Stages(result) && result.home == Home::kTensor && !result.has_neighbours;
}

SharedTile PipePlan::ResultAt(const tile::Expr& address, const MatrixNeed& result) const {
  return {address, strip_rows, result.width, result.dtype(), blueprint.slices};
}

const MatrixNeed* PipePlan::StagedResult(const tile::Matrix& matrix) const {
  const auto result = results[0].home == Home::kDirectory
                          ? results.begin()
                          : std::ranges::find(results, matrix.name, &MatrixNeed::name);
  return result != results.end() && Stages(*result) ? &*result : nullptr;
}

SharedTile PipePlan::Staged(const tile::Matrix& block) const {
  const Ring& ring = RingOf(block.name);
  SharedTile staged = ring.At(block.data);
  if (ring.nested) staged.swizzle = (&ring - 1)->At(0).swizzle;
  return staged;
}

}  // namespace jitattn::nvidia
