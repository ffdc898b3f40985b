#include "compiler/targets/amd/matrix/matrix_plan.h"

#include <bit>

#include "compiler/targets/amd/lds/lds_image.h"
#include "support/integers.h"

namespace jitattn::amd {
namespace {

using tile::Axis;

// CDNA 2 flushes subnormal inputs, and some fp8 values are subnormal in f16.
DType Widened(const Chip& chip, DType left) {
  if (!IsFp8(left)) return left;
  return chip.cdna == 2 ? DType::kBF16 : DType::kF16;
}

bool IsAllFp8(const Chip& chip, const Needs& needs) {
  return !needs.wide_range && std::ranges::all_of(needs.inputs(), [&](const MatrixNeed& each) {
    return chip.IsNativeFp8(each.dtype()) && !each.format.has_scales();
  });
}

}  // namespace

MatrixPlan::MatrixPlan(const Chip& on, const Needs& needs, const Blueprint& choices)
    : chip(on),
      blueprint(choices),
      fragments(on, choices.square),
      aligned(needs.aligned),
      streams_left_side(needs.streams_left_side()),
      nested(needs.nested && !needs.swaps_sides),
      fp8(IsAllFp8(on, needs)),
      held_dtype(fp8 ? needs.left_side().dtype() : Widened(on, needs.product_dtype())),
      groups(fragments.groups),
      run(kChunkBytes / SizeOf(held_dtype)) {
  for (size_t i = 0; i < decodes.size(); ++i) {
    const MatrixNeed& stream = needs.streams[i];
    stream_dtypes[i] = fp8 ? stream.dtype() : held_dtype;
    decodes[i] = needs.Decodes(stream) && !(nested && i > 0);
    if (decodes[i])
      stored_bytes += StoredRows(0, blueprint.block_k, stream.format, stream.width).bytes();
  }
  if (blueprint.relay != 0) {
    const int squares = CeilDiv(needs.streams[0].width, blueprint.square);
    relay_parts = std::min<int>(blueprint.warps, std::bit_ceil<unsigned>(squares));
    relay_squares = CeilDiv(squares, relay_parts);
  }
  // Where each wave would have to transpose for itself, only to save LDS or a second fetch.
  LayOut(needs, in_f32() || reads_transposed() || nested);
  if (!one_image && needs.swaps_sides && lds_bytes() > chip.lds_bytes) LayOut(needs, true);

  words_read_at_once = 4 * gcn::kChunkWords;
  if (Registers(needs) > std::min(chip.simd.RegistersFor(std::max(blueprint.waves, 1)), 256))
    words_read_at_once /= 2;
  registers = Registers(needs);
  // With half as many lanes, each has twice the pieces to move.
  constexpr int kAddressesOfFourImages = 40;
  const bool is_crowded =
      needs.swaps_sides &&
      registers + kAddressesOfFourImages > chip.simd.RegistersFor(std::max(blueprint.waves, 1));
  addresses_afresh = chip.rdna > 0 ? needs.paged() || blueprint.slices > 1 || is_crowded
                                   : needs.paged() && blueprint.slices > 1;
}

void MatrixPlan::LayOut(const Needs& needs, bool in_one_image) {
  constexpr int kUsualRun = 8;
  one_image = in_one_image;
  fan = one_image && !in_f32() && !reads_transposed() ? kQuad : 1;
  column_run = one_image ? fan * fragments.adjacent_rows : kUsualRun;
  granule = std::max(kLineColumns, fan * blueprint.square);

  const auto padded = [&](const MatrixNeed& stream) {
    const int summed = needs.swaps_sides ? kOverColumns | kOverRows : stream.summed;
    const int multiple = std::max((summed & kOverColumns) != 0 ? round() : 1,
                                  (summed & kOverRows) != 0 ? granule : 1);
    return RoundUp(stream.width, multiple * blueprint.slices);
  };
  depth = padded(needs.streams[0]);
  width = padded(needs.streams[1]);
  stage_bytes = 0;
  for (int i = 0; i < (nested ? 1 : 2); ++i) {
    const int images = !one_image && needs.streams[i].summed == (kOverColumns | kOverRows) ? 2 : 1;
    stage_bytes += images * blueprint.block_k *
                   ImageColumns(i == 0 ? Axis::kDepth : Axis::kColumn) * SizeOf(held_dtype);
  }

  if (blueprint.slices == 1) return;
  exchanged_words = RoundUp(blueprint.warp_rows() * blueprint.block_k / chip.lanes(), kQuad);
  while (exchanged_words % (2 * kQuad) == 0 && lds_bytes() > chip.lds_bytes) exchanged_words /= 2;
}

int MatrixPlan::ImageColumns(Axis axis) const {
  return nested ? RoundUp(std::max(depth, width), granule) : Columns(axis);
}

int MatrixPlan::relay_start() const {
  return exchange_start() + blueprint.warps * chip.lanes() * exchanged_words * gcn::kWordBytes;
}

int MatrixPlan::lds_bytes() const {
  return relay_start() +
         blueprint.relay * blueprint.block_k * blueprint.block_q * SizeOf(held_dtype);
}

tile::Expr MatrixPlan::Slice() const {
  return blueprint.slices == 1 ? 0 : tile::Primitives::Current().WarpIndex() % blueprint.slices;
}

// Fitted to what LLVM needs without spilling.
int MatrixPlan::Registers(const Needs& needs) const {
  constexpr int kAddresses = 24;
  constexpr int kChainsAndAddresses = 56;
  const int step = blueprint.block_k;
  int columns = 0;
  for (size_t i = 0; i < needs.held.size(); ++i)
    columns += (i == 0 ? depth : width) / run * fragments.words();
  if (needs.swaps_sides) {
    columns += needs.sums.size() > 1 ? depth + width : std::max(depth, width);
  } else {
    columns += width;
  }
  int row = columns / blueprint.slices + (streams_left_side ? step / 2 : 0);
  // What a tile gathers comes with 64-bit addresses.
  if (needs.intermediates > 0) row += needs.intermediates * step + (needs.gathers ? 2 * step : 0);
  // LLVM reads about half of the slices' parts before it adds any.
  if (chip.rdna > 0 && blueprint.slices > 1) row += blueprint.slices * step / 2;
  const int in_flight =
      std::max(stage_bytes, stored_bytes) / gcn::kWordBytes / (blueprint.warps * chip.lanes());
  const int numbers = needs.numbers_for_a_row * step / groups;
  const int relayed = relay_squares * blueprint.block_q / round() * fragments.words();
  return blueprint.warp_rows() * row / chip.lanes() + relayed + numbers +
         (in_f32() ? kChainsAndAddresses : 0) + 2 * in_flight + 2 * words_read_at_once + kAddresses;
}

float MatrixPlan::weight_gain() const {
  if (fp8) return (Info(weights()).largest < 256 ? 128 : 256) * (blueprint.defer != 0 ? 0.5F : 1);
  return flushes() ? 0x1p15F : 1;
}

float MatrixPlan::weight_headroom() const { return fp8 ? 3.25F : flushes() ? 1 : 256; }

}  // namespace jitattn::amd
