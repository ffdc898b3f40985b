#include "compiler/targets/cpu/lookahead.h"

#include "compiler/tile/emitter.h"

namespace jitattn {
namespace {

using tile::Expr;
using tile::Matrix;

}  // namespace

void Prefetch(const Expr& address, CacheLevel level) {
  tile::Emitter::Current().Intrinsic("llvm.prefetch", {}, {address, 0, static_cast<int>(level), 1});
}

void PrefetchRow(const Matrix& matrix, const Expr& start, CacheLevel level) {
  const int bytes = matrix.format().BytesOf(matrix.MostColumns());
  for (int byte = 0; byte < bytes; byte += kLineBytes) Prefetch(Advance(start, byte), level);
  // A row of blocks may start anywhere in a line.
  if (IsBlockFormat(matrix.dtype)) Prefetch(Advance(start, bytes - 1), level);
}

Lookahead::Lookahead(tile::Stream stream, const Expr& turns, int rows_after)
    : stream_(std::move(stream)) {
  const auto share = [&](const Expr& rows) { return (rows + turns - 1) / turns; };
  for (size_t i = 0; i < stream_.sources.size() - (stream_.nested ? 1 : 0); ++i) {
    const Matrix& source = stream_.sources[i];
    of_sources_.push_back(share(source.staged_transposed() ? source.columns.end : stream_.block));
  }
  of_afterwards_ = share(rows_after);
}

void Lookahead::Begin(const Expr& first_row) const {
  next_.Set(stream_.Ahead(first_row, 1));
  turn_.Set(0);
}

void Lookahead::Ask(const std::vector<Matrix>& matrices, const Expr& each) const {
  const tile::Range mine{turn_.Get() * each, turn_.Get() * each + each};
  for (const Matrix& matrix : matrices) {
    if (!matrix.contiguous_rows()) continue;
    tile::For(mine.Intersect(matrix.rows), 1, [&](const Expr& row) {
      const Expr start = matrix.Address(row, 0);
      const Expr bytes = IsBlockFormat(matrix.dtype)
                             ? Expr(matrix.format().BytesOf(matrix.MostColumns()))
                             : matrix.columns.end * SizeOf(matrix.dtype);
      tile::For({0, Cast(bytes, tile::Scalar::kI32)}, kLineBytes, [&](const Expr& byte) {
        Prefetch(tile::Advance(start, byte), CacheLevel::kSecond);
      });
    });
  }
}

void Lookahead::Advance() const {
  const auto next_block = [&] {
    for (size_t i = 0; i < of_sources_.size(); ++i)
      Ask({BlockOf(stream_.sources[i], next_.Get(), stream_.block).AsStaged()}, of_sources_[i]);
  };
  If(next_.Get() < stream_.rows.end, next_block, [&] {
    if (stream_.afterwards) Ask(stream_.afterwards(), of_afterwards_);
  });
  turn_.Set(turn_.Get() + 1);
}

}  // namespace jitattn
