#include "compiler/tile/matrix.h"

#include <map>

#include "compiler/tile/convert.h"
#include "compiler/tile/formats.h"
#include "support/error.h"

namespace jitattn::tile {
namespace {

Expr LaneOf(const Expr& index, int lane) {
  return index.type().lanes == 1 ? index : Lane(index, lane);
}

}  // namespace

Expr Matrix::RowOffset(const Expr& row) const {
  return mapped() ? row_offset(place.row + Cast(row, Scalar::kI32))
                  : Cast(row, Scalar::kI64) * row_stride;
}

Expr Matrix::Address(const Expr& row, const Expr& column) const {
  const Expr start =
      Advance(data, mapped() ? RowOffset(row) * SizeOf(dtype)
                             : Cast(row, Scalar::kI64) * (row_stride * SizeOf(dtype)));
  if (IsBlockFormat(dtype)) {
    const Expr block = (first_column + column) / kBlockElements;
    return Advance(start, Cast(block, Scalar::kI64) * Info(dtype).block.bytes());
  }
  return Advance(start, Cast(column, Scalar::kI64) * (column_stride * SizeOf(dtype)));
}

Expr Matrix::Read(const Expr& row, const Expr& column, int lanes) const {
  Registers elements(std::max(row.type().lanes, column.type().lanes));
  for (int i = 0; i < std::ssize(elements); ++i)
    elements[i] = LoadCodes(*this, LaneOf(row, i), LaneOf(column, i), lanes);
  if (elements.size() == 1)
    return Decode(*this, elements[0], LoadFactors(*this, row, column), column);
  Check(!format().has_scales(), "elements with scales are read a run at a time");
  return Decode(*this, MakeVector(elements), {}, 0);
}

void Matrix::Write(const Expr& row, const Expr& column, const Expr& value) const {
  const Expr stored = Primitives::Current().Narrow(value, dtype);
  if (column.type().lanes == 1)
    return Store(stored, Address(row, column), std::min(alignment, stored.type().bytes()));
  for (int i = 0; i < column.type().lanes; ++i)
    Store(Lane(stored, i), Address(row, Lane(column, i)));
}

Matrix Matrix::At(const Expr& row, const Expr& column) const {
  Matrix moved = *this;
  moved.row_offset = nullptr;
  moved.first_column = 0;
  moved.data = moved.Address(mapped() ? 0 : row, IsBlockFormat(dtype) ? 0 : column);
  if (IsBlockFormat(dtype)) moved.first_column = first_column + Cast(column, Scalar::kI32);
  moved.row_offset = row_offset;
  moved.place.row = place.row + Cast(row, Scalar::kI32);
  return scales ? moved.WithScales(scales->At(row, 0)) : moved;
}

Matrix Matrix::Row(const Expr& row) const {
  Matrix one = StagedAt(Address(row, 0 - first_column), dtype);
  one.first_column = first_column;
  return scales ? one.WithScales(scales->Row(row)) : one;
}

Matrix Matrix::StagedAt(const Expr& buffer, DType held) const {
  Matrix staged = *this;
  staged.data = buffer;
  staged.dtype = held;
  staged.row_offset = nullptr;
  staged.first_column = 0;
  staged.scales = nullptr;
  return staged;
}

Matrix Matrix::WithScales(Matrix row_scales) const {
  Matrix scaled = *this;
  scaled.scales = std::make_shared<const Matrix>(std::move(row_scales));
  return scaled;
}

Matrix Matrix::WithEach(const std::function<Matrix(Matrix)>& change) const {
  return scales ? change(*this).WithScales(change(*scales)) : change(*this);
}

Matrix Matrix::Transposed() const {
  return {data, dtype, column_axis, row_axis, columns, rows, column_stride, row_stride, place};
}

Matrix Matrix::WithRows(const Range& range) const {
  Matrix narrowed = *this;
  narrowed.rows = range;
  return narrowed;
}

Matrix BlockOf(const Matrix& source, const Expr& first_row, int block) {
  return source.At(first_row, 0).WithRows(source.rows.RelativeTo(first_row).Intersect({0, block}));
}

Tile Gather(const Matrix& matrix, const Layout& layout) {
  const auto within = [&](Axis axis, const Range& range) -> Tile {
    if (!layout.Has(axis)) return range.begin;
    Tile coordinates = Tile::Coordinates(layout, axis);
    if (coordinates.layout().swept) return coordinates;
    return Tile::Map({coordinates}, [=](std::span<const Expr> x) {
      return Max(Min(x[0], range.end - 1), range.begin);
    });
  };
  return Tile::Map(
      layout, {matrix.columns},
      {within(matrix.row_axis, matrix.rows), within(matrix.column_axis, matrix.columns)},
      [=](std::span<const Expr> at) { return matrix.Read(at[0], at[1]); });
}

void Scatter(const Tile& tile, const Matrix& matrix) {
  const Layout& layout = tile.layout();
  Primitives& target = Primitives::Current();
  const Expr row = layout.Origin(matrix.row_axis, target.WarpIndex(), target.LaneIndex());
  const Expr column = layout.Origin(matrix.column_axis, target.WarpIndex(), target.LaneIndex());
  const Expr writes = layout.HoldsFirstCopy(target.WarpIndex(), target.LaneIndex());
  tile.sweep().ForEachStep([&](const Step& step) {
    const Registers values = tile.At(step);
    const Layout unrolled = layout.Unrolled(step.count);
    const Matrix mine = matrix.At(row, column + step.first);
    std::map<int, Matrix> rows;
    for (int i = 0; i < std::ssize(values); ++i) {
      const int down = unrolled.OffsetOf(i)[matrix.row_axis];
      if (!rows.contains(down)) rows.emplace(down, mine.Row(down));
      const int across = unrolled.OffsetOf(i)[matrix.column_axis];
      const Expr inside =
          (row < matrix.rows.end - down) & (column + step.first < matrix.columns.end - across);
      If(writes & inside, [&] { rows.at(down).Write(0, across, values[i]); });
    }
  });
}

}  // namespace jitattn::tile
