#include "compiler/targets/cpu/dot/unpacked_rows.h"

#include "compiler/targets/cpu/lookahead.h"
#include "compiler/tile/formats.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::Matrix;
using tile::Primitives;

// There is too little work on a row to hide a wait for the second-level cache.
constexpr int kRowsAhead = 4;

Matrix Table(DType dtype, int rows, int columns) {
  Primitives& target = Primitives::Current();
  const int vectors =
      CeilDiv(rows * columns * SizeOf(dtype), target.lanes_per_value() * tile::kF32.bytes());
  return {.data = target.Allocate(vectors, tile::Lifetime::kTurn).Address(0),
          .dtype = dtype,
          .row_stride = columns,
          .column_stride = 1};
}

Matrix Widened(const Matrix& table, int rows, int columns) {
  if (table.dtype == DType::kF32) return table;
  const Matrix widened = Table(DType::kF32, rows, columns);
  const int lanes = Primitives::Current().lanes_per_value();
  tile::For({0, rows * columns}, lanes,
            [&](const Expr& first) { widened.Write(0, first, table.Read(0, first, lanes)); });
  return widened;
}

}  // namespace

UnpackedRows::UnpackedRows(const Matrix& block, int rows)
    : elements_(block), rows_(rows), run_(block.MostColumns()) {
  if (!block.format().has_scales()) return;
  const bool in_blocks = IsBlockFormat(block.dtype);
  const bool is_narrow = in_blocks && Info(block.dtype).block.code_bits < 8;
  if (in_blocks) {
    runs_ = std::exchange(run_, kBlockElements) / kBlockElements;
    factors_of_a_run_ = Info(block.dtype).block.halves();
  }
  if (is_narrow) elements_ = Table(DType::kI8, rows, runs_ * run_);
  elements_.scales = nullptr;
  const Matrix stored =
      Table(in_blocks ? DType::kF16 : block.scales->dtype, runs_ * factors_of_a_run_, rows);
  For(block.rows, 1, [&](const Expr& index) {
    if (in_blocks) PrefetchRow(block, block.Address(index + kRowsAhead, 0), CacheLevel::kFirst);
    const Matrix row = block.Row(index);
    for (int run = 0; run < runs_; ++run) {
      const tile::Registers factors = LoadFactors(row, 0, run * run_);
      for (int i = 0; i < factors_of_a_run_; ++i)
        Store(factors[i], stored.Address(run * factors_of_a_run_ + i, index));
      if (is_narrow)
        Store(LoadBlockLevels(row, 0, run * run_), elements_.Address(index, run * run_));
    }
  });
  factors_ = Widened(stored, runs_ * factors_of_a_run_, rows);
}

Matrix UnpackedRows::MoveScalesInto(const Matrix& weights, int count) {
  moved_ = factors_ && factors_of_a_run_ == 1;
  if (!factors_ || !moved_) return weights;
  const Matrix scaled = Table(DType::kF32, runs_ * count, rows_);
  const int lanes = Primitives::Current().lanes_per_value();
  tile::For({0, runs_}, 1, [&](const Expr& run) {
    for (int first = 0; first < rows_; first += lanes) {
      const Expr scales = factors_->Read(run, first, lanes);
      for (int i = 0; i < count; ++i)
        scaled.Write(run * count + i, first, weights.Read(i, first, lanes) * scales);
    }
  });
  return scaled;
}

UnpackedRows UnpackedRows::At(const Expr& row, const Expr& column, int step) const {
  UnpackedRows moved = *this;
  moved.elements_ = elements_.At(row, column);
  if (elements_.mapped()) {
    // Added in 64 bits, a row's own number becomes part of an address.
    moved.elements_.row_offset = [offset = elements_.row_offset,
                                  first = Cast(moved.elements_.place.row, tile::Scalar::kI64)](
                                     const Expr& next) { return offset(first + next); };
    moved.elements_.place.row = 0;
  }
  moved.first_row_ = row;
  moved.first_column_ = column;
  moved.step_ = step;
  return moved;
}

Expr UnpackedRows::RunOf(int column) const {
  if (runs_ == 1) return 0;
  const bool nests = step_ % run_ == 0 || run_ % step_ == 0;
  return nests ? first_column_ / run_ + column / run_ : (first_column_ + column) / run_;
}

Expr UnpackedRows::ReadWords(int row, int column) const {
  return Load({tile::Scalar::kF32, Primitives::Current().lanes_per_value()},
              elements_.Address(row, column), SizeOf(elements_.dtype));
}

Expr UnpackedRows::Read(int row, int column, int lanes) const {
  const Expr codes = LoadCodes(elements_, row, column, lanes);
  const Expr levels = Primitives::Current().Widen(
      codes, IsBlockFormat(elements_.dtype) ? DType::kI8 : elements_.dtype);
  if (!factors_ || moved_) return levels;
  tile::Registers factors(factors_of_a_run_);
  for (int i = 0; i < factors_of_a_run_; ++i)
    factors[i] = factors_->At(0, first_row_).Read(RunOf(column) * factors_of_a_run_ + i, row);
  return tile::WithFactors(levels, factors);
}

}  // namespace jitattn
