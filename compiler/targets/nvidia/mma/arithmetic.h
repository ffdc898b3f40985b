#pragma once

#include <functional>
#include <optional>

#include "compiler/targets/nvidia/shared_tile.h"
#include "compiler/tile/tile.h"

namespace jitattn::nvidia {

inline constexpr int kDepthBytes = 32;  // Of each side of one instruction.

// How the products with one stream are made.
struct Arithmetic {
  DType left;    // As the instruction takes it. f32 stands for TF32.
  DType staged;  // The stream, in shared memory.
  // An f32 is split in two, and takes three products.
  bool splits = false;
  bool keeps_every_bit = false;  // Or in three, and takes six.
  bool converts_fp8 = false;     // The chip has an instruction for that.
  // The warps of a strip take the stream's columns in turn, a granule at a time.
  int slices = 1;

  // Whether the stream's bytes become f16 in registers.
  bool widens() const { return IsFp8(staged) && !IsFp8(left); }
  DType right() const { return widens() ? left : staged; }
  // The elements that one instruction sums over.
  int depth() const { return kDepthBytes / SizeOf(left); }
  int granule() const { return IsFp8(staged) ? 32 : 16; }
  // To whole granules for each slice.
  int Padded(int columns) const;
  // For `block` rows of the stream.
  SharedTile Staging(const tile::Expr& address, const tile::Matrix& source, int block) const;
};

// One side of a product: `count` strips of 16 rows or columns, each `steps` instructions deep.
struct Side {
  int count;
  int steps;
  // Four registers. A right side has two for each 8 columns.
  std::function<tile::Registers(int strip, int step)> fragment;
};

// addend + left x right, with eight registers for each square of 16 x 16, row of squares by row.
tile::Registers MultiplySides(const Arithmetic& arithmetic, const Side& left, const Side& right,
                              const std::optional<tile::Registers>& addend);

}  // namespace jitattn::nvidia
