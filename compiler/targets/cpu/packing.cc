#include "compiler/targets/cpu/packing.h"

#include "compiler/targets/cpu/lookahead.h"
#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::For;
using tile::Matrix;
using tile::Primitives;
using tile::Range;
using tile::Registers;
using tile::Scalar;

// A ragged end is covered by overlapping the last vector.
void ForEachVector(const Range& columns, int lanes, bool contiguous,
                   const std::function<void(const Expr& column, int width)>& body) {
  constexpr int kMostUnrolled = 8;
  const auto by_vectors = [&] {
    const Expr last = columns.end - lanes;
    if (columns.size().known().value_or(INT32_MAX) <= kMostUnrolled * lanes) {
      for (int column = *columns.begin.known(); column < *last.known(); column += lanes) {
        body(column, lanes);
      }
    } else {
      For({columns.begin, last}, lanes, [&](const Expr& column) { body(column, lanes); });
    }
    body(last, lanes);
  };
  If(contiguous ? columns.size() >= lanes : tile::Bool(false), by_vectors,
     [&] { For(columns, 1, [&](const Expr& column) { body(column, 1); }); });
}

// Of a matrix whose elements all fit bf16, in the low half of each word.
Expr ReadHalves(const Matrix& from, const Expr& column, int width) {
  return Bitcast(from.Read(0, column, width), {Scalar::kI32, width}) >> 16;
}

}  // namespace

Matrix ScratchLike(const Matrix& like, int rows, int columns) {
  // Rows are an odd number of cache lines apart, so that a walk down a column uses every cache set.
  constexpr int kLine = kLineBytes / sizeof(float);
  const int stride = RoundUp(columns, kLine) | kLine;
  Matrix scratch = like.StagedAt(
      Primitives::Current().Allocate(rows * stride / Lanes(), tile::Lifetime::kTurn).Address(0),
      DType::kF32);
  scratch.row_stride = stride;
  scratch.column_stride = 1;
  return scratch;
}

void CopyRow(const Matrix& from, const Matrix& to) {
  ForEachVector(
      from.columns, Lanes(), from.contiguous_rows() && to.contiguous_rows(),
      [&](const Expr& column, int width) { to.Write(0, column, from.Read(0, column, width)); });
}

Range PairsOver(const Range& range) { return {range.begin / 2, (Max(range.end, 0) + 1) / 2}; }

void PairColumns(const Matrix& from, const Matrix& to) {
  const Matrix halves = to.StagedAt(to.data, DType::kBF16);
  const Expr end = from.columns.end;
  // A row shorter than a vector is copied element by element, so a short one takes narrow vectors.
  const bool wide = from.dtype == DType::kBF16 && end.known().value_or(0) >= 2 * Lanes();
  ForEachVector(from.columns, (wide ? 2 : 1) * Lanes(), from.contiguous_rows(),
                [&](const Expr& column, int width) {
                  Store(Cast(ReadHalves(from, column, width), Scalar::kI16),
                        halves.Address(0, column));
                });
  If((end & 1) != 0, [&] { Store(Expr::Constant({Scalar::kI16}, 0), halves.Address(0, end)); });
}

void PairRows(const Matrix& from, const Matrix& to) {
  const Range& rows = from.rows;
  If(rows.begin < rows.end, [&] {
    For(PairsOver(rows), 1, [&](const Expr& pair) {
      const Expr even = pair * 2;
      const Matrix low = from.Row(Max(even, rows.begin));
      const Matrix high = from.Row(Min(even + 1, rows.end - 1));
      const Expr inside =
          Select(even < rows.begin, 0, 0xffff) | Select(even + 1 < rows.end, ~0xffff, 0);
      ForEachVector(from.columns, Lanes(), from.contiguous_rows(),
                    [&](const Expr& column, int width) {
                      const Expr first = ReadHalves(low, column, width);
                      const Expr both = first | ReadHalves(high, column, width) << 16;
                      Store(both & inside, to.Address(pair, column));
                    });
    });
  });
}

Registers Parted(const Expr& words) {
  const Expr bits = Bitcast(words, words.type().With(Scalar::kI32));
  return {Bitcast(bits << 16, words.type()), Bitcast(bits & ~0xffff, words.type())};
}

Expr Joined(const Expr& earlier, const Expr& later) {
  const tile::Type bits = earlier.type().With(Scalar::kI32);
  return Bitcast(Bitcast(earlier, bits) >> 16 | Bitcast(later, bits), earlier.type());
}

// Swaps the off-diagonal quarters of ever smaller squares, down to a vector's 128-bit parts. Within
// those, interleaving twice takes one instruction for each result.
void Transpose(Registers& square) {
  constexpr int kPart = 4;
  const int n = square.size();
  const auto mix = [&](int apart, const std::function<int(int lane, int which)>& source) {
    for (int row = 0; row < n; ++row) {
      if ((row & apart) != 0) continue;
      const Expr a = square[row];
      const Expr b = square[row + apart];
      for (const int which : {0, 1}) {
        std::vector<int> lanes(n);
        for (int lane = 0; lane < n; ++lane) lanes[lane] = source(lane, which);
        square[row + which * apart] = tile::Emitter::Current().Shuffle(a, b, lanes);
      }
    }
  };
  for (int half = n / 2; half >= kPart; half /= 2)
    mix(half, [&](int lane, int which) {
      return ((lane & half) != 0 ? n + lane - half : lane) + which * half;
    });
  for (const int apart : {2, 1})
    mix(apart, [&](int lane, int which) {
      return lane % 2 * n + lane / kPart * kPart + lane / 2 % 2 + 2 * which;
    });
}

}  // namespace jitattn
