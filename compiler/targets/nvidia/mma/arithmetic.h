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
  // Into how many TF32 numbers each side's f32 is split. Two hold all but its last bit.
  enum class Split : uint8_t {
    kNone,
    kInTwo,         // Three products.
    kRightInThree,  // Four, so that a left side of 1 gives the right side back.
    kInThree,       // Six.
  };
  Split split = Split::kNone;
  // The sides have changed places since an earlier pass, whose bits the product must still give.
  bool swapped = false;
  bool converts_fp8 = false;  // The chip has an instruction for that.
  // The stream arrives as StoredRows, and the block decodes each stage into one more buffer.
  bool decodes = false;
  // The warps of a strip take the stream's columns in turn, a granule at a time.
  int slices = 1;

  bool splits() const { return split != Split::kNone; }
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

// The sum of `count` terms, pairwise, with the even ones apart from the odd ones. So it has the
// same bits if 2, 4 or 8 slices take the terms in turn, and their sums are added in this way too.
// `add` returns a term plus the sum so far, if there is one.
using AddTerm = std::function<tile::Registers(int, const std::optional<tile::Registers>&)>;
tile::Registers SumAsSlicesWould(int count, int slices, const AddTerm& add);

// addend + left x right, with eight registers for each square of 16 x 16, row of squares by row.
tile::Registers MultiplySides(const Arithmetic& arithmetic, const Side& left, const Side& right,
                              const std::optional<tile::Registers>& addend);
// The same, for this slice's part of a sum over the stream's columns.
tile::Registers MultiplyOverColumns(const Arithmetic& arithmetic, const Side& left,
                                    const Side& right);

}  // namespace jitattn::nvidia
