#include "compiler/targets/amd/lds/transposed_image.h"

#include <numeric>

namespace jitattn::amd {

using tile::Expr;
using tile::Registers;

Expr TransposedImage::Offset(const Expr& slot, const Expr& chunk, int slots_on) const {
  // The bits in which the slots of neighbouring pieces do not differ already.
  const int free_bits = shape_.run > 1 && plan_.fragments.adjacent_rows == 1 ? 2 : 1;
  const Expr swizzle = (slot + slots_on % kLineColumns) / 8 % 4 * free_bits;
  return (chunk * shape_.columns + (slot ^ swizzle)) * kChunkBytes;
}

Side TransposedImage::OverRows(const Expr& first, int count) const {
  const int square = plan_.blueprint.square;
  const auto load = [*this, first, square](const Expr& start, int n, int round) {
    const Expr slot = tile::Primitives::Current().LaneIndex() % square;
    const Expr own = (first + plan_.Slice() * plan_.granule) * kChunkBytes;
    return ForEachGroup([&](const Expr& group, int groups_on) {
      const int chunk = round * plan_.groups + groups_on;
      return gcn::LoadLds(start + (own + Offset(slot, group, ColumnOf(n))) +
                              (chunk * shape_.columns + ColumnOf(n)) * kChunkBytes,
                          gcn::kChunkWords);
    });
  };
  return {count / plan_.blueprint.slices / square, shape_.rows / plan_.round(), load,
          groups_read()};
}

// The lanes that LDS serves together fill a line: 32 columns, and the rows of one chunk.
LdsImage::Piece TransposedImage::PieceAt(const Expr& index, int rows) const {
  constexpr int kAbreast = kLineColumns / kQuad;
  const int tall = std::gcd(plan_.run, rows);
  const int in_a_line = kAbreast * tall / kQuad;
  const int lines = shape_.columns / kLineColumns;
  return {index / (in_a_line * lines) * tall + index % in_a_line / kAbreast * kQuad,
          index / in_a_line % lines * kLineColumns + index % kAbreast * kQuad};
}

void TransposedImage::StorePiece(const Piece& piece, const Registers& words,
                                 const Expr& start) const {
  const Registers columns = TransposeQuads(words);
  const size_t each = columns.size() / kQuad;
  const Expr within = piece.row % plan_.run * SizeOf(shape_.dtype);
  for (int i = 0; i < kQuad; ++i) {
    gcn::StoreLds(
        start + (Offset(SlotOf(piece.column) + SlotOf(i), piece.row / plan_.run) + within),
        std::span(columns).subspan(i * each, each));
  }
}

}  // namespace jitattn::amd
