#include "compiler/targets/nvidia/wgmma/wgmma_plan.h"

#include <algorithm>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

constexpr int kSwizzlePeriod = 1024;
constexpr int kMbarrierSpace = 512;

int BufferBytes(int rows, const MatrixNeed& matrix) {
  return RoundUp(SharedTile::Bytes(rows, matrix.width, matrix.dtype()), kSwizzlePeriod);
}

int ConsumerRegisters(const Needs& needs, const Blueprint& blueprint, bool fp8, int sum_chunk) {
  constexpr int kAddressesAndRows = 40;
  const int sums = RoundUp(needs.sums[0], kFragment);
  const int products = needs.intermediates * blueprint.block_k / 2;
  const int rounded = products / (fp8 ? 4 : 2);
  const int partial_sums = fp8 ? sum_chunk / 2 : 0;
  // In a loop over items, ptxas keeps several parts of a split product alive.
  const int parts = sum_chunk < sums && blueprint.persistent != 0 ? 40 : 0;
  // Most of a product's own loads are in flight at once.
  const int gathered = needs.gathers ? products * 3 / 4 : 0;
  return kAddressesAndRows + parts + gathered + sums / 2 +
         (blueprint.overlap != 0 ? products + rounded + partial_sums
                                 : std::max(products, rounded + partial_sums));
}

}  // namespace

WgmmaPlan::WgmmaPlan(const Needs& needs, const Blueprint& choices)
    : blueprint(choices),
      result(needs.results[0]),
      left_dtype(needs.left_side().dtype()),
      consumers(blueprint.warps / ptx::kWarpgroupWarps),
      fp8(IsFp8(left_dtype)),
      // TMA would store over the rows that follow.
      stages_output(result.contiguous_rows() && result.format.bits <= 16 && !result.has_neighbours),
      sum_chunk(fp8 && result.width > 128 ? 32 : RoundUp(result.width, kFragment)) {
  if (stages_output) slice_bytes = BufferBytes(kWarpgroupRows, result);
  for (const MatrixNeed& operand : needs.held)
    slice_bytes = std::max(slice_bytes, BufferBytes(kWarpgroupRows, operand));
  for (const MatrixNeed& operand : needs.held)
    rings.push_back({.input = operand, .held = true, .stride = slice_bytes});

  arriving_offset = consumers * slice_bytes;
  int arriving_bytes = 0;
  for (const MatrixNeed& stream : needs.streams) {
    const bool over_rows = (stream.summed & kOverRows) != 0;
    const Ring& ring = rings.emplace_back(Ring{.input = stream,
                                               .offset = arriving_offset,
                                               .stride = BufferBytes(blueprint.block_k, stream),
                                               .zeroes_tail = over_rows && stream.has_neighbours,
                                               .transposes = over_rows && fp8});
    arriving_offset += blueprint.stages * ring.stride;
    if (ring.transposes) arriving_bytes = 2 * ring.stride;
    whole_producer = whole_producer || ring.zeroes_tail || ring.transposes;
  }
  mbarrier_offset = arriving_offset + arriving_bytes;
  shared_bytes = mbarrier_offset + kMbarrierSpace;

  launch_registers = kRegistersPerSm / ptx::kWarpgroupThreads / (consumers + 1) / 8 * 8;
  const int pool = launch_registers * (consumers + 1);
  // The least with which ptxas does not spill the producer.
  const bool looks_up = needs.streams[0].home == MatrixNeed::Home::kDirectory;
  consumer_registers = (pool - (whole_producer || looks_up ? 56 : 32)) / consumers / 8 * 8;
  producer_registers = pool - consumers * consumer_registers;
  needed_registers = ConsumerRegisters(needs, blueprint, fp8, sum_chunk);
}

}  // namespace jitattn::nvidia
