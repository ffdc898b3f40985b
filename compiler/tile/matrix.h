#pragma once

#include <memory>

#include <string_view>

#include "compiler/tile/control_flow.h"
#include "compiler/tile/layout.h"
#include "compiler/tile/tile.h"
#include "support/element_format.h"

namespace jitattn::tile {

// Where a matrix's row 0 is in its tensor, for hardware that copies by coordinates. A tensor is a
// batch of stacks of planes, and a plane has rows and columns. An index along a broadcast dim is 0.
struct Place {
  Expr batch;
  Expr plane;
  Expr row;
  // Only a matrix from a directory, whose tensors each have a map of their own, has these.
  Expr column;
  Expr tensor_map;
};

// Part of a tensor in memory. Only the elements within the ranges exist.
//
// Element (0, 0) is at `data`, unless the matrix is *mapped*: its rows are then scattered, over
// pages or over planes, and row r lies `row_offset(place.row + r)` elements past `data`. A map
// takes any row from 0, whether it exists or not, so long as some row does.
struct Matrix {
  Expr data;
  DType dtype = DType::kF32;
  Axis row_axis = Axis::kRow;
  Axis column_axis = Axis::kStream;
  Range rows;
  Range columns;
  Expr row_stride;  // In elements.
  Expr column_stride;
  Place place;
  std::function<Expr(const Expr&)> row_offset = nullptr;
  Expr warp_stride = int64_t{0};  // Where each warp has a plane of its own.
  // For one from a directory, whose columns are counted at run time: the most that it can have.
  int width = 0;
  std::string_view name;  // Its MatrixNeed's, if it is part of one of the launch's tensors.
  // Where a block format's column 0 is among those at `data`, which is always a row's start.
  Expr first_column = 0;
  // What each row is multiplied by, in a matrix with the same rows.
  std::shared_ptr<const Matrix> scales = nullptr;
  int alignment = 0;  // In bytes, of runs of elements that are read or written whole, if known.

  int MostColumns() const { return width > 0 ? width : *columns.end.known(); }
  // Whether a channel holds it transposed, so as to copy along contiguous memory.
  bool staged_transposed() const { return width > 0 && row_stride.known() == 1; }
  Matrix AsStaged() const { return staged_transposed() ? Transposed() : *this; }
  ElementFormat format() const { return {dtype, scales ? scales->dtype : DType::kNone}; }
  bool mapped() const { return static_cast<bool>(row_offset); }
  bool contiguous_rows() const { return column_stride.known() == 1; }
  // In elements, from `data`.
  Expr RowOffset(const Expr& row) const;
  // In a block format, that of the element's block.
  Expr Address(const Expr& row, const Expr& column) const;

  // `lanes` adjacent elements of a row, as f32. Or, given a vector of indices, one element for
  // each.
  Expr Read(const Expr& row, const Expr& column, int lanes = 1) const;
  void Write(const Expr& row, const Expr& column, const Expr& value) const;

  // The same memory, with element (row, column) as the new (0, 0). The ranges stay as they are.
  Matrix At(const Expr& row, const Expr& column) const;
  // One row, as row 0 of a matrix that is not mapped.
  Matrix Row(const Expr& row) const;
  // A copy of it in a buffer.
  Matrix StagedAt(const Expr& buffer, DType held) const;
  Matrix WithRows(const Range& range) const;
  Matrix Transposed() const;
  Matrix WithScales(Matrix row_scales) const;
  // The same change, made to this matrix and to any scales.
  Matrix WithEach(const std::function<Matrix(Matrix)>& change) const;
};

// What `block` rows from `first_row` cover of a matrix, with rows counted from there.
Matrix BlockOf(const Matrix& source, const Expr& first_row, int block);

// Reads a tile element by element, each lane for itself. Where the tile overhangs the matrix, it
// repeats the edge.
Tile Gather(const Matrix& matrix, const Layout& layout);
// Writes one likewise, where lanes are threads. Of lanes that hold copies, only one writes.
void Scatter(const Tile& tile, const Matrix& matrix);

}  // namespace jitattn::tile
