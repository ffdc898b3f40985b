#include "compiler/targets/amd/matrix/matrix_plan.h"

#include "compiler/targets/amd/lds/row_reader.h"
#include "compiler/targets/gpu/stored_rows.h"
#include "support/integers.h"

namespace jitattn::amd {
namespace {

constexpr int kLineColumns = 32;

// CDNA 2 flushes subnormal inputs, and some fp8 values are subnormal in f16.
DType Widened(const Chip& chip, DType left) {
  return left == DType::kBF16 || (IsFp8(left) && chip.cdna == 2) ? DType::kBF16 : DType::kF16;
}

}  // namespace

MatrixPlan::MatrixPlan(const Chip& on, const Needs& needs, const Blueprint& choices)
    : chip(on),
      blueprint(choices),
      fragments(on, choices.square),
      aligned(needs.aligned),
      streams_left_side(needs.streams_left_side()),
      fp8(std::ranges::all_of(needs.inputs(),
                              [&](const MatrixNeed& each) {
                                return on.IsNativeFp8(each.dtype()) && !each.format.has_scales();
                              })),
      groups(fragments.groups),
      run(fp8 ? 16 : 8) {
  const MatrixNeed& first = needs.streams[0];
  const MatrixNeed& last = needs.streams[1];
  const DType widened = Widened(chip, needs.left_side().dtype());
  held_dtype = fp8 ? needs.left_side().dtype() : widened;
  plain_dtype = fp8 ? first.dtype() : widened;
  transposed_dtype = fp8 ? last.dtype() : widened;

  // Streams that are summed both ways share one size of image.
  const bool alike = needs.AnyStream(
      [](const MatrixNeed& each) { return each.summed == (kOverColumns | kOverRows); });
  const int widest = RoundUp(std::max(first.width, last.width), kLineColumns);
  depth = alike ? widest : RoundUp(first.width, groups * run);
  width = alike ? widest : RoundUp(last.width, kLineColumns);
  for (const MatrixNeed& stream : needs.streams) {
    if ((stream.summed & kOverColumns) != 0) stage_bytes += ImageBytes(depth);
    if ((stream.summed & kOverRows) != 0)
      stage_bytes += ImageBytes(alike ? widest : RoundUp(stream.width, kLineColumns));
  }
  for (size_t i = 0; i < decodes.size(); ++i) {
    const MatrixNeed& stream = needs.streams[i];
    decodes[i] = needs.Decodes(stream);
    if (decodes[i])
      stored_bytes += StoredRows(0, blueprint.block_k, stream.format, stream.width).bytes();
  }
  registers = Registers(needs);
}

int MatrixPlan::ImageBytes(int columns) const {
  return blueprint.block_k * columns / run * kChunkBytes;
}

// Fitted to what LLVM needs without spilling.
int MatrixPlan::Registers(const Needs& needs) const {
  constexpr int kAddressesAndFragments = 40;
  const int step = blueprint.block_k;
  int row = std::ssize(needs.held) * (depth / run * fragments.words()) +
            std::ssize(needs.sums) * width + (streams_left_side ? step / 2 : 0);
  // One tile is held rounded too, and what it gathers comes with 64-bit addresses.
  if (needs.intermediates > 0)
    row += needs.intermediates * step + step * (needs.gathers ? 5 : 1) / 2;
  const int in_flight =
      std::max(stage_bytes, stored_bytes) / gcn::kWordBytes / (blueprint.warps * chip.lanes());
  return blueprint.warp_rows() * row / chip.lanes() + in_flight * (streams_left_side ? 5 : 7) / 2 +
         kAddressesAndFragments;
}

float MatrixPlan::weight_gain() const {
  if (fp8) return Info(weights()).largest < 256 ? 128 : 256;
  return flushes() ? 0x1p15F : 1;
}

}  // namespace jitattn::amd
