#include "compiler/targets/amd/lds/row_image.h"

#include <numeric>

namespace jitattn::amd {
namespace {

using tile::Expr;
using tile::Registers;

constexpr int kChunksInALine = 8;  // Together they cover 32 banks.

Expr ThisLane() { return tile::Primitives::Current().LaneIndex(); }

}  // namespace

RowImage::RowImage(const MatrixPlan& plan, const Shape& shape)
    : LdsImage(plan, shape), panel_(std::gcd(shape.columns / plan.run, kChunksInALine)) {}

Expr RowImage::Swizzle(const Expr& slot) const {
  if (plan_.chip.cdna < 4) return slot / (kChunksInALine / panel_) % panel_;
  // Its lines are twice as long. A transposing read takes half a panel or less from neighbouring
  // slots, so those must differ in the high bits. With tile=16 the groups differ in the lowest.
  const Expr line = slot / (2 * kChunksInALine / panel_);
  if (shape_.dtype == DType::kF32) return line * 2 % panel_;
  Expr swizzle = 0;
  const int lowest = plan_.blueprint.square == 16 ? 2 : 1;
  for (int from = 1, to = panel_ / 2; to >= lowest; from *= 2, to /= 2)
    swizzle = swizzle + line / from % 2 * to;
  return swizzle;
}

Expr RowImage::Address(const Expr& start, const Index& slot, const Index& byte) const {
  const int pitch = panel_ * kChunkBytes;
  const auto line = [&](const Expr& of_slot, const Expr& of_byte) {
    return (of_byte / pitch * shape_.rows + of_slot) * pitch;
  };
  const auto within = [&](const Expr& of_slot, const Expr& of_byte) {
    return of_byte % pitch ^ Swizzle(of_slot) * kChunkBytes;
  };
  return start +
         (line(slot.own, byte.own) + (within(slot.own, byte.own) ^ within(slot.on, byte.on))) +
         line(slot.on, byte.on);
}

Expr RowImage::AddressOf(const Expr& start, const Expr& row, int rows_on,
                         const Expr& column) const {
  return Address(start, {SlotOf(row), static_cast<int>(*SlotOf(rows_on).known())},
                 {column * SizeOf(shape_.dtype)});
}

Side RowImage::OverColumns(int columns, const Expr& first, int count) const {
  const int square = plan_.blueprint.square;
  const int slices = plan_.blueprint.slices;
  const auto load = [*this, first, square, slices](const Expr& start, int n, int round) {
    return ForEachGroup([&](const Expr& group, int groups_on) {
      const Index byte{(plan_.Slice() * plan_.groups + group) * kChunkBytes,
                       (round * slices * plan_.groups + groups_on) * kChunkBytes};
      return gcn::LoadLds(Address(start, {first + ThisLane() % square, n * square}, byte),
                          gcn::kChunkWords);
    });
  };
  return {count / square, columns / slices / plan_.round(), load, groups_read()};
}

// A lane's chunk is a run of rows of one column. With a transposing read, 16 lanes fetch four rows
// between them, and each gets a column. Otherwise a lane reads each row itself: an f32, or four
// narrow columns, which go to four squares.
Side RowImage::OverRows(const Expr& first, int count) const {
  const int square = plan_.blueprint.square;
  const int size = SizeOf(shape_.dtype);
  const int rows_a_read = plan_.reads_transposed() ? kQuad : 1;
  const auto load = [*this, first, square, size, rows_a_read](const Expr& start, int n, int round) {
    const bool transposes = rows_a_read > 1;
    const Expr place = ThisLane() % square;
    const Expr own_row = transposes ? place % 16 / kQuad : 0;
    const Expr own_column =
        transposes ? place / 16 * 16 + place % kQuad * kQuad : place * plan_.fan;
    const Index byte{(first + plan_.Slice() * plan_.granule + own_column) * size,
                     ColumnOf(n) * size};
    return ForEachGroup([&](const Expr& group, int groups_on) {
      Registers words;
      for (int row = 0; row < plan_.run; row += rows_a_read) {
        const int rows_on = round * plan_.round() + groups_on * plan_.run + row;
        const Index slot{SlotOf(group * plan_.run + own_row),
                         static_cast<int>(*SlotOf(rows_on).known())};
        const Expr address = Address(start, slot, byte);
        std::ranges::copy(transposes ? gcn::LoadLdsTransposed(address)
                                     : gcn::LoadLds(address, plan_.fan * size / gcn::kWordBytes),
                          std::back_inserter(words));
      }
      return words;
    });
  };
  Side side{count / plan_.blueprint.slices / square, shape_.rows / plan_.round(), load,
            groups_read() * plan_.run / rows_a_read, plan_.fan};
  if (plan_.fan == 1) return side;
  side.arrange = [size](const Registers& rows) {
    Registers squares(rows.size());
    const size_t each = rows.size() / kQuad;
    for (size_t word = 0; word < each; word += size) {
      const Registers columns = TransposeQuads(std::span(rows).subspan(word * kQuad, size * kQuad));
      for (size_t i = 0; i < columns.size(); ++i)
        squares[i / size * each + word + i % size] = columns[i];
    }
    return squares;
  };
  return side;
}

LdsImage::Piece RowImage::PieceAt(const Expr& index, int rows) const {
  return {index / panel_ % rows, (index / (panel_ * rows) * panel_ + index % panel_) * plan_.run};
}

void RowImage::StorePiece(const Piece& piece, const Registers& words, const Expr& start) const {
  gcn::StoreLds(AddressOf(start, piece.row, 0, piece.column), words);
}

// A wave's lanes fill adjacent bytes, so each works out which element belongs in its place.
void RowImage::FetchStraight(const RowReader& block, const Expr& start, const Team& team) const {
  const int each = plan_.chip.cdna >= 4 ? kChunkBytes : gcn::kWordBytes;
  const int lanes = plan_.chip.lanes();
  const int rows = plan_.fragments.adjacent_rows;
  const int round = shape_.run * plan_.groups;
  const Expr wave = tile::Primitives::Current().WarpIndex() * (lanes * each);
  for (int first = 0; first < bytes(); first += team.size * each) {
    const Expr byte = team.member * each + first;
    const auto [slot, column] = PieceAt(byte / kChunkBytes, shape_.rows);
    const Expr row = slot / round * round + slot / rows % plan_.groups * shape_.run +
                     slot % round / (rows * plan_.groups) * rows + slot % rows;
    const Expr swizzled =
        (column ^ Swizzle(slot) * plan_.run) + byte % kChunkBytes / SizeOf(shape_.dtype);
    If(first + team.size * each <= bytes() ? tile::Bool(true) : wave < bytes() - first,
       [&] { block.ReadToLds(row, swizzled, each, start + wave + first); });
  }
}

}  // namespace jitattn::amd
