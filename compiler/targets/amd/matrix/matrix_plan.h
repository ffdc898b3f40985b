#pragma once

#include "compiler/contract/needs.h"
#include "compiler/targets/amd/matrix/fragments.h"

namespace jitattn::amd {

// How a matrix routine shares out a unit.
//
// Products are transposed: a stream is the instruction's left side, and the block's rows lie along
// the lanes of its right side and its result. So one product's result is already where the next
// wants it. The lanes that share a row form `groups` groups, and each holds runs of the other axis
// in turn. A left side that is streamed comes through LDS too.
struct MatrixPlan {
  MatrixPlan(const Chip& on, const Needs& needs, const Blueprint& choices);

  // Of the left side of a product that sums over a stream's rows.
  DType weights() const { return fp8 ? chip.e4m3 : transposed_dtype; }
  float weight_gain() const;
  // Whether products take subnormal f16 elements as zero.
  bool flushes() const { return chip.cdna == 2 && weights() == DType::kF16; }
  // In LDS, of one block of a stream that is so wide.
  int ImageBytes(int columns) const;

  int lds_bytes(int stages) const { return stages * stage_bytes + stored_bytes; }

  static constexpr int kColumnRun = 8;

  Chip chip;
  Blueprint blueprint;
  Fragments fragments;
  bool aligned;
  bool streams_left_side;
  bool fp8;
  // As they are multiplied: fp8 that the chip lacks is widened.
  DType held_dtype;
  DType plain_dtype;       // Of a stream whose columns are summed over.
  DType transposed_dtype;  // And of one whose rows are.
  int groups;
  int run;    // The elements in 16 bytes.
  int depth;  // Axis::kDepth and Axis::kColumn, padded.
  int width;
  int stage_bytes = 0;
  // The streams that pass through StoredRows, which follow the stages.
  std::array<bool, 2> decodes{};
  int stored_bytes = 0;
  int registers;  // An estimate.

 private:
  int Registers(const Needs& needs) const;
};

}  // namespace jitattn::amd
