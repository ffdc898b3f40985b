#include "compiler/kernels/attention/map_row.h"

#include "compiler/launch/block_map.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::Range;

MapRow::MapRow(const Arguments& arguments, const tile::Matrix& memory)
    : memory_(memory),
      room_(arguments.map_words),
      span_{Read(kSpanBegin) & static_cast<int>(kMaxExtent), Read(kSpanEnd)},
      square_bits_(Read(kSquareBits) & 31) {}

MapRow::MapRow(const Arguments& arguments, const tile::Matrix& memory, const Range& span,
               const Expr& square_bits)
    : memory_(memory), room_(arguments.map_words), span_(span), square_bits_(square_bits) {}

Expr MapRow::Read(const Expr& column) const {
  return LoadConstant(tile::kI32, memory_.Address(0, column));
}

Expr MapRow::words() const {
  return Select(span_.begin < span_.end, WordsOver(span_.size(), square_bits_), 0);
}

Range MapRow::KeysOf(const Expr& word) const {
  const Expr size = Expr(kSquaresInAWord) << square_bits_;
  const Expr first = span_.begin + word * size;
  return {first, Min(first + size, span_.end)};
}

Expr MapRow::BitsOf(const Range& keys, const Expr& word) const {
  const Expr first = Max(SquareOf(keys.begin) - word * kSquaresInAWord, 0);
  const Expr last = Min(SquareOf(keys.end - 1) - word * kSquaresInAWord, kSquaresInAWord - 1);
  return (-1 << first * 2) & ((4 << last * 2) - 1);
}

Expr MapRow::Marks(const Range& keys) const {
  const Range inside = keys.Intersect(span_);
  const tile::Variable marks(
      Select((keys.begin < span_.begin) | (keys.end > span_.end), kHidesAny, 0));
  const Expr end = Min(SquareOf(inside.end - 1) / kSquaresInAWord + 1, room_);
  tile::For({SquareOf(inside.begin) / kSquaresInAWord, Select(inside.begin < inside.end, end, 0)},
            1, [&](const Expr& word) {
              marks.Set(marks.Get() | (Read(word + kMapHeaderWords) & BitsOf(inside, word)));
            });
  return marks.Get();
}

void MapRow::WriteHeader() const {
  Store(span_.begin, memory_.Address(0, kSpanBegin));
  Store(span_.end, memory_.Address(0, kSpanEnd));
  Store(square_bits_, memory_.Address(0, kSquareBits));
}

void MapRow::WriteWord(const Expr& word, const Expr& marks) const {
  Store(marks, memory_.Address(0, word + kMapHeaderWords));
}

}  // namespace jitattn::kernels
