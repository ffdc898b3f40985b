#include "compiler/targets/amd/lds/row_reader.h"

#include "compiler/tile/convert.h"

namespace jitattn::amd {

using tile::Expr;
using tile::Registers;
using tile::Scalar;

namespace {

Expr RowBytes(const tile::Matrix& matrix) {
  return Cast(matrix.row_stride, Scalar::kI32) * SizeOf(matrix.dtype);
}

Registers ReadElements(const tile::Matrix& row, const Expr& column, int count) {
  const int size = SizeOf(row.dtype);
  const Expr last = row.columns.end - 1;
  Registers words(count * size / gcn::kWordBytes, 0);
  for (int i = 0; i < count; ++i) {
    const Expr stored = Load({tile::StorageOf(row.dtype)}, row.Address(0, Min(column + i, last)));
    const Expr bits =
        size == gcn::kWordBytes ? Bitcast(stored, tile::kI32) : ZeroExtend(stored, Scalar::kI32);
    const Expr code = Select(column + i <= last, bits, 0);
    Expr& word = words[i * size / gcn::kWordBytes];
    word = word | code << 8 * (i * size % gcn::kWordBytes);
  }
  return words;
}

}  // namespace

RowReader::RowReader(const tile::Matrix& matrix, bool near) : matrix_(matrix) {
  if (!near || !matrix.contiguous_rows() || matrix.mapped()) return;
  const Expr last_row = (matrix.rows.end - 1) * RowBytes(matrix);
  // A block past the end has a negative count of rows, or of columns if it is transposed. The
  // hardware would take a negative size as nearly 4 GiB.
  const Expr exists = (matrix.rows.end > 0) & (matrix.columns.end > 0);
  buffer_ = gcn::Buffer(matrix.data,
                        Select(exists, last_row + matrix.columns.end * SizeOf(matrix.dtype), 0));
}

Expr RowReader::OffsetOf(const Expr& row, const Expr& column) const {
  const int size = SizeOf(matrix_.dtype);
  // The stride of a lone row may be zero.
  const Expr stride = Max(RowBytes(matrix_), matrix_.columns.end * size);
  return Select(column < matrix_.columns.end, row * stride + column * size, gcn::kPastAnyBuffer);
}

void RowReader::ReadToLds(const Expr& row, const Expr& column, int bytes,
                          const Expr& address) const {
  gcn::LoadFromBufferToLds(buffer_.value(), OffsetOf(row, column), bytes, address);
}

Registers RowReader::Read(const Expr& row, const Expr& column, int count) const {
  const int size = SizeOf(matrix_.dtype);
  const int words = count * size / gcn::kWordBytes;
  if (buffer_) return gcn::LoadFromBuffer(*buffer_, OffsetOf(row, column), words);
  const std::vector<tile::Variable> read = tile::MakeVariables(words, 0);
  const tile::Matrix line = matrix_.Row(row);
  If((column < matrix_.columns.end) & (row < matrix_.rows.end), [&] {
    // The hardware takes any alignment.
    const Registers loaded =
        matrix_.contiguous_rows() && matrix_.columns.end.known().value_or(1) % count == 0
            ? gcn::Parted(Load({Scalar::kI32, words}, line.Address(0, column), size))
            : ReadElements(line, column, count);
    for (int i = 0; i < words; ++i) read[i].Set(loaded[i]);
  });
  return ValuesOf(read);
}

}  // namespace jitattn::amd
