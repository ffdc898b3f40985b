#pragma once

#include "compiler/contract/needs.h"
#include "compiler/targets/amd/matrix/fragments.h"

namespace jitattn::amd {

inline constexpr int kLineColumns = 32;

// How a matrix routine shares out a unit.
//
// Products are transposed: a stream is the instruction's left side, and the block's rows lie along
// the lanes of its right side and its result. So one product's result is already where the next
// wants it. The lanes that share a row form `groups` groups, and each holds runs of the other axis
// in turn. A left side that is streamed comes through LDS too.
//
// The waves that share a strip of rows take turns at the columns: by rounds in a product that sums
// over those, and by granules in the sums.
struct MatrixPlan {
  MatrixPlan(const Chip& on, const Needs& needs, const Blueprint& choices);

  // Of the left side of a product that sums over a stream's rows.
  DType weights() const { return fp8 ? chip.e4m3 : stream_dtypes[1]; }
  float weight_gain() const;
  float weight_headroom() const;
  // Whether products take subnormal f16 elements as zero.
  bool flushes() const { return chip.cdna == 2 && weights() == DType::kF16; }
  bool in_f32() const { return held_dtype == DType::kF32; }
  bool reads_transposed() const { return chip.cdna >= 4 && SizeOf(held_dtype) == 2; }
  // The elements that the groups hold between them, a chunk each.
  int round() const { return groups * run; }
  int strips() const { return blueprint.warp_rows() / blueprint.square; }

  // Each of these is of the stream that has this axis, which is Axis::kDepth for the first.
  int Columns(tile::Axis axis) const { return axis == tile::Axis::kDepth ? depth : width; }
  int ImageColumns(tile::Axis axis) const;
  DType StreamDType(tile::Axis axis) const {
    return stream_dtypes[axis == tile::Axis::kColumn ? 1 : 0];
  }

  // This wave's, among those that share its strip.
  tile::Expr Slice() const;

  // LDS holds the stages, then StoredRows, and then what waves pass to each other.
  int exchange_start() const { return blueprint.stages * stage_bytes + stored_bytes; }
  int relay_start() const;
  int lds_bytes() const;

  Chip chip;
  Blueprint blueprint;
  Fragments fragments;
  bool aligned;
  bool streams_left_side;
  bool nested;
  bool fp8;
  // As they are multiplied: fp8 that the chip lacks is widened.
  DType held_dtype;
  std::array<DType, 2> stream_dtypes;
  int groups;
  int run;  // The elements in 16 bytes.
  // The streams that pass through StoredRows.
  std::array<bool, 2> decodes{};
  int stored_bytes = 0;

  // A stream has only a RowImage, however it is summed.
  bool one_image = false;
  int fan = 1;         // That of a Side that sums over rows.
  int column_run = 0;  // The adjacent columns that a lane has of a sum.
  int granule = 0;
  int depth = 0;  // Axis::kDepth and Axis::kColumn, padded.
  int width = 0;
  int stage_bytes = 0;
  int exchanged_words = 0;  // Of each lane, at a time.
  // The parts into which waves cut the columns of a relay's product, and the squares in each.
  int relay_parts = 1;
  int relay_squares = 0;

  // Each piece's addresses are worked out for every block, and take no registers in between.
  bool addresses_afresh = false;
  int words_read_at_once;  // From LDS, by each lane. As many again are in use meanwhile.
  int registers;           // An estimate.

 private:
  void LayOut(const Needs& needs, bool in_one_image);
  int Registers(const Needs& needs) const;
};

}  // namespace jitattn::amd
