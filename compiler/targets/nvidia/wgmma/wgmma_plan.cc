#include "compiler/targets/nvidia/wgmma/wgmma_plan.h"

#include <algorithm>
#include <numeric>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using Home = MatrixNeed::Home;
using Copy = WgmmaPlan::Copy;

constexpr int kSwizzlePeriod = 1024;
constexpr int kMbarrierSpace = 512;

int Whole(int bytes) { return RoundUp(bytes, kSwizzlePeriod); }

Copy CopyFor(const MatrixNeed& input, bool aligned) {
  // Only a matrix from a directory is copied in whichever orientation its memory has.
  const bool lines = input.contiguous_rows() ||
                     (input.home == Home::kDirectory && input.layout == LayoutClass::kColumns);
  if (!aligned || !lines || Info(input.dtype()).specials == Specials::kSignNan)
    return Copy::kRegisters;
  return input.home == Home::kPages ? Copy::kAsync : Copy::kTma;
}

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

}  // namespace

SharedTile WgmmaPlan::Ring::At(const tile::Expr& address) const {
  return {address, rows, input.width, dtype, column_parts};
}

SharedTile WgmmaPlan::Ring::ArrivingAt(const tile::Expr& address) const {
  return conversion == Conversion::kNone ? At(address)
                                         : SharedTile(address, rows, input.width, input.dtype());
}

WgmmaPlan::WgmmaPlan(const Needs& needs, const Blueprint& choices)
    : blueprint(choices),
      results(needs.results),
      aligned(needs.aligned),
      consumers(blueprint.warps / ptx::kWarpgroupWarps),
      strips(consumers / blueprint.slices),
      fp8(IsFp8(needs.left_side().dtype())),
      left_dtype(needs.left_side().dtype()),
      sum_chunk(fp8 && results[0].width > 128 ? 32 : RoundUp(results[0].width, kFragment)),
      relay_parts(blueprint.relay != 0 && blueprint.block_k == kWarpgroupRows ? consumers : 1) {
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
      copiers = ptx::kWarpgroupThreads;
    }
  }
  LayOutMemory(needs);
  // A step that swaps sides is done with its last stream early, so that one can spare a stage.
  if (needs.swaps_sides && shared_bytes > FindChip("sm_90a")->shared_bytes) {
    --rings.back().stages;
    LayOutMemory(needs);
  }
  ShareOutRegisters(needs);
}

WgmmaPlan::Ring WgmmaPlan::RingFor(const Needs& needs, const MatrixNeed& input, bool held,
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
            .rows = held ? kWarpgroupRows : blueprint.block_k,
            .column_parts = std::max(over_rows ? blueprint.slices : 1, relayed ? relay_parts : 1),
            .stages = held ? 1 : blueprint.stages};
  ring.box_rows = needs.swaps_sides ? std::gcd(kWarpgroupRows, blueprint.block_k) : ring.rows;
  ring.zeroes_tail = ring.copy == Copy::kTma && (held ? relayed : over_rows) &&
                     (input.has_neighbours || other.has_neighbours);
  if (fp8 && over_rows) ring.conversion = Conversion::kTransposes;
  if (ring.dtype != input.dtype() && ring.copy != Copy::kRegisters)
    ring.conversion = Conversion::kWidens;
  if (!held && needs.Decodes(input)) {
    ring.copy = Copy::kAsync;
    ring.conversion = Conversion::kDecodes;
    ring.zeroes_tail = false;
  }
  return ring;
}

void WgmmaPlan::LayOutMemory(const Needs& needs) {
  for (const MatrixNeed& result : results) {
    if (Stages(result)) strip_bytes = std::max(strip_bytes, Whole(ResultAt(0, result).bytes()));
  }
  const bool has_outbox = needs.held.empty() || blueprint.outbox != 0;
  int end = has_outbox ? strips * strip_bytes : 0;
  const auto take = [&](int bytes) { return std::exchange(end, end + bytes); };
  int mbarriers = 0;
  for (Ring& ring : rings) {
    if (ring.nested) continue;
    ring.stride = Whole(ring.At(0).bytes() + ring.numbers * ring.rows * tile::kF32.bytes());
    if (!has_outbox && &ring == &rings[0])
      ring.stride = strip_bytes = std::max(ring.stride, strip_bytes);
    ring.offset = take((ring.held ? strips : ring.stages) * ring.stride);
    ring.first_mbarrier = std::exchange(mbarriers, mbarriers + 2 * ring.stages + 2);
    if (ring.conversion == Conversion::kNone) continue;
    ring.arriving_stride =
        Whole(ring.conversion == Conversion::kDecodes ? ring.StoredAt(0).bytes()
                                                      : ring.ArrivingAt(0).bytes());
    ring.arriving_offset = take(2 * ring.arriving_stride);
  }
  spare_mbarrier = mbarriers;

  // With one more buffer than a step fills, a single barrier orders each. A step that fills just
  // one has large tiles, and pays a second barrier to save the room.
  const int sums = needs.sums.size();
  exchanges = blueprint.slices == 1 ? 2 * blueprint.relay : sums == 1 ? 1 : sums + 1;
  exchange_offset = take(exchanges * Whole(ExchangeAt(0).bytes()));
  row_exchange_offset =
      take(blueprint.slices == 1 ? 0 : 2 * consumers * kWarpgroupRows * tile::kF32.bytes());
  mbarrier_offset = take(kMbarrierSpace);
  shared_bytes = end;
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
  const bool widens = std::ranges::any_of(
      rings, [](const Ring& ring) { return ring.conversion >= Conversion::kWidens; });
  consumer_registers = (pool - (widens ? 72 : busy ? 56 : 32)) / consumers / 8 * 8;
  producer_registers = pool - consumers * consumer_registers;
}

const WgmmaPlan::Ring& WgmmaPlan::RingOf(std::string_view name) const {
  return rings.at(*BoxOf(name));
}

std::optional<int> WgmmaPlan::BoxOf(std::string_view name) const {
  const auto ring =
      std::ranges::find(rings, name, [](const Ring& each) { return each.input.name; });
  if (ring != rings.end()) return ring - rings.begin();
  const auto result = std::ranges::find(results, name, &MatrixNeed::name);
  if (result == results.end()) return std::nullopt;
  return rings.size() + (result - results.begin());
}

bool WgmmaPlan::Stages(const MatrixNeed& result) const {
  return aligned && result.contiguous_rows() && SizeOf(result.dtype()) <= 2;
}

bool WgmmaPlan::StoresByTma(const MatrixNeed& result) const {
  // TMA would store over the rows that follow.
  return Stages(result) && result.home == Home::kTensor && !result.has_neighbours;
}

SharedTile WgmmaPlan::ResultAt(const tile::Expr& address, const MatrixNeed& result) const {
  return {address, kWarpgroupRows, result.width, result.dtype(), blueprint.slices};
}

SharedTile WgmmaPlan::ExchangeAt(const tile::Expr& address) const {
  return {address, blueprint.block_q, blueprint.block_k, left_dtype};
}

}  // namespace jitattn::nvidia
