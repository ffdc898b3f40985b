#include "compiler/targets/gpu/stored_rows.h"

#include <numeric>

#include "support/integers.h"

namespace jitattn {

using tile::Expr;
using tile::Matrix;

StoredRows::StoredRows(const Expr& address, int rows, const ElementFormat& format, int columns)
    : address_(address),
      rows_(rows),
      format_(format),
      columns_(columns),
      // With room for whole runs.
      row_stride_(format.BytesOf(RoundUp(columns, kChunkBytes))) {}

int StoredRows::bytes() const {
  constexpr int kLineBytes = 128;
  return RoundUp(rows_ * (row_stride_ + SizeOf(format_.row_scales)), kLineBytes);
}

// A warp takes adjacent rows, and its lanes take adjacent pieces of them, from one row into the
// next. Each lane looks up one of those rows, for the others to ask.
std::vector<StoredRows::Copy> StoredRows::CopiesOf(const Matrix& block, bool aligned,
                                                   const Team& team) const {
  GpuPrimitives& target = GpuPrimitives::Current();
  const int lanes = target.warp_lanes();
  const int warps = team.size / lanes;
  const int size = SizeOf(format_.dtype);
  const int row_bytes = format_.BytesOf(columns_);
  const int least = IsBlockFormat(format_.dtype) ? 2 : size;
  const int bytes = aligned && block.contiguous_rows() ? std::gcd(row_bytes, kChunkBytes) : least;
  const int in_a_row = row_bytes / bytes;
  const int own_rows = CeilDiv(rows_, CeilDiv(rows_, team.size) * warps);
  const Expr lane = team.member % lanes;
  const auto present = [=](const Expr& row) { return Min(row, block.rows.end - 1); };
  std::vector<Copy> copies;
  for (int round = 0; round < rows_; round += own_rows * warps) {
    const Expr first = round + team.member / lanes * own_rows;
    const Expr mine = first + Min(lane, own_rows - 1);
    const Expr offsets = block.RowOffset(present(mine));
    const auto exists = [=, rows = rows_](const Expr& place) {
      return (place < own_rows) & (first + place < rows);
    };
    const auto of_rows = [=, *this, &target](const Expr& step) -> Piece {
      const Expr wanted = step * lanes + lane;
      // Lanes past the end repeat the last piece, which costs no traffic.
      const Expr index = Min(wanted, own_rows * in_a_row - 1);
      const Expr place = index / in_a_row;
      const Expr byte = index % in_a_row * bytes;
      const Expr offset = block.mapped() ? target.FromLane(offsets, place)
                                         : block.RowOffset(present(first + place));
      return {address_ + (first + place) * row_stride_ + byte,
              Advance(block.data, offset * size + byte * block.column_stride),
              exists(wanted / in_a_row)};
    };
    copies.push_back({bytes, CeilDiv(own_rows * in_a_row, lanes), of_rows});
    if (!block.scales) continue;
    const int each = SizeOf(format_.row_scales);
    const Piece scale{scales() + mine * each, block.scales->Address(present(mine), 0),
                      exists(lane)};
    copies.push_back({each, 1, [=](const Expr& /*step*/) { return scale; }});
  }
  return copies;
}

tile::Registers StoredRows::Run(const Expr& row, const Expr& column, int count) const {
  Matrix rows{.data = SharedPointer(address_),
              .dtype = format_.dtype,
              .row_stride = row_stride_ / SizeOf(format_.dtype),
              .column_stride = 1,
              .alignment = kChunkBytes};
  if (format_.row_scales != DType::kNone)
    rows = rows.WithScales(
        {.data = SharedPointer(scales()), .dtype = format_.row_scales, .row_stride = 1});
  const Expr values = rows.Read(row, Min(column, (columns_ - 1) / count * count), count);
  tile::Registers run(count);
  for (int i = 0; i < count; ++i) {
    // Whole runs share one test.
    const int limit = columns_ % count == 0 ? columns_ : columns_ - i;
    run[i] = Select(column < limit, Lane(values, i), 0.0F);
  }
  return run;
}

}  // namespace jitattn
