// Where each element of a tile lives: a map from (warp, lane, register) to named axes.
//
// Each of the three indices is written in mixed radix, least significant digit first, and each
// digit moves along one axis. The accumulator of a 16 x 8 matrix instruction is
//
//   registers {{kStream, 2, 1}, {kRow, 2, 8}}          0   1   2   3  ..
//   lanes     {{kStream, 4, 2}, {kRow, 8, 1}}    row 0  L0  L0  L1  L1      (registers 0, 1)
//                                               row 1  L4  L4  L5  L5
//                                               row 8  L0  L0  L1  L1      (registers 2, 3)
//
// A tile too large for registers has a *swept* axis as well, which a loop walks. A CPU holds 64
// rows in four 16-lane vectors and sweeps the stream:
//
//   registers {{kRow, 4, 16}}   lanes {{kRow, 16, 1}}   swept {kStream, 128, 1}
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/tile/expr.h"

namespace jitattn::tile {

enum class Axis : uint8_t {
  kRow,     // The rows that a block holds.
  kStream,  // The rows of the streams that it walks.
  kDepth,   // The columns that those two share, and that a product of them sums over.
  kColumn,  // The columns of a product that sums over kStream.
};

struct Digit {
  Axis axis;
  int size;
  int stride;  // Zero where every value of the digit holds a copy.

  bool operator==(const Digit&) const = default;
};

struct Position : std::array<int, 4> {
  int& operator[](Axis axis) { return data()[static_cast<size_t>(axis)]; }
  int operator[](Axis axis) const { return data()[static_cast<size_t>(axis)]; }
};

struct Layout {
  std::vector<Digit> registers;
  std::vector<Digit> lanes;
  std::vector<Digit> warps;
  std::optional<Digit> swept;

  bool operator==(const Layout&) const = default;

  int RegisterCount() const;
  // How far one warp reaches along an axis.
  int Extent(Axis axis) const;
  // And how far all the warps do.
  int Span(Axis axis) const;
  bool Has(Axis axis) const;
  // Whether each element of `other` is in the lanes that need it to combine with this layout.
  bool Covers(const Layout& other) const;

  // How far a register's element is from that of register 0 in the same lane.
  Position OffsetOf(int index) const;
  // The inverse, ignoring the axes that this layout lacks.
  int RegisterAt(const Position& offset) const;
  // The coordinate of register 0 in this lane of this warp.
  Expr Origin(Axis axis, const Expr& warp, const Expr& lane) const;
  // True for one of each set of threads that hold the same elements.
  Expr HoldsFirstCopy(const Expr& warp, const Expr& lane) const;

  // With `count` positions of the swept axis, if there is one, as the outermost registers.
  Layout Unrolled(int count) const;
  // After each lane has combined what it holds along the axis.
  Layout Folded(Axis axis) const;
  // After the lanes have combined too.
  Layout Without(Axis axis) const;
  Layout Only(Axis axis) const;

  std::string ToText() const;
};

}  // namespace jitattn::tile
