// One thread writes one row: a head of a token's key, or of its value.
#include "compiler/kernels/append/append.h"

#include <cmath>
#include <numeric>

#include "compiler/kernels/append/quantiser.h"
#include "compiler/kernels/steps/argument_reader.h"
#include "compiler/launch/append_grid.h"
#include "compiler/tile/emitter.h"

namespace jitattn::kernels {
namespace {

using enum appended::Tensor;
using tile::Expr;
using tile::Matrix;
using tile::Variable;

// Where a token comes from, and where it goes.
struct Token {
  Expr entry;  // This and the next index the source.
  Expr row;
  Expr head;
  Expr sequence;
  Expr position;
  Expr page;  // -1 if it has no place.
  Expr slot;
};

class Appender : ArgumentReader {
 public:
  Appender(const AppendSignature& signature, tile::Primitives& target)
      : ArgumentReader(target, target.Arguments()), signature_(signature) {
    for (int i = 0; i < std::ssize(tensors_); ++i) {
      if (!signature.Has(i)) continue;
      const int rank = appended::kTensors[i].rank;
      const bool has_rows =
          rank == 4 && (signature.contiguous || IsBlockFormat(signature.dtypes[i]));
      tensors_[i] =
          ReadTensor(offsetof(AppendKernelArgs, tensors) + i * sizeof(TensorArg),
                     {signature.dtypes[i], has_rows ? LayoutClass::kRows : LayoutClass::kStrided},
                     rank, signature.Columns(i));
    }
  }

  Token Find(const Expr& index) const;
  void Write(const Token& token, size_t side) const;

  const Expr rows = Integer(offsetof(AppendKernelArgs, rows));

 private:
  Matrix RowOf(appended::Tensor tensor, const Expr& entry, const Expr& head, const Expr& row) const;
  Expr Turned(const Matrix& key, const Token& token, const Expr& column, int count) const;

  const AppendSignature& signature_;
  std::array<Tensor, appended::kTensors.size()> tensors_;
  const Expr batch_ = Integer(offsetof(AppendKernelArgs, batch));
  const Divider heads_ = ReadDivisor(offsetof(AppendKernelArgs, heads));
  const Divider tokens_ = ReadDivisor(offsetof(AppendKernelArgs, tokens));
  const Divider page_size_ = ReadDivisor(offsetof(AppendKernelArgs, page_size));
  const Expr pages_ = Integer(offsetof(AppendKernelArgs, pages));
  const Expr capacity_ = Integer(offsetof(AppendKernelArgs, capacity));
  const Expr positions_ = Integer(offsetof(AppendKernelArgs, positions));
};

Expr ReadRun(const Matrix& row, const Expr& column, int count) {
  return row.contiguous_rows() ? row.Read(0, column, count)
                               : row.Read(0, column + tile::Ramp(count));
}

// Rounding a scale down by as much as f16 can there would make its row saturate, or vanish.
Expr RaisedIfSubnormal(const Expr& scale) {
  constexpr float kStep = 0x1p-24F;
  constexpr float kLeastNormal = 0x1p-14F;
  const Expr steps = Cast(Min(scale, kLeastNormal) / kStep, tile::Scalar::kI32) + 1;
  return Select((scale > 0.0F) & (scale < kLeastNormal), Cast(steps, tile::Scalar::kF32) * kStep,
                scale);
}

// Whatever the offsets, lengths and table hold, a token goes only to a page that its sequence
// names.
Token Appender::Find(const Expr& index) const {
  const Expr flat = heads_.Quotient(index);
  Token token{tokens_.Quotient(flat), tokens_.Remainder(flat), heads_.Remainder(index)};
  token.sequence = token.entry;
  tile::Range own{0, tokens_.value};
  if (signature_.Has(kOffsets)) {
    const Tensor& offsets = tensors_[kOffsets];
    token.sequence =
        tile::LastWhere(batch_ - 1, [&](const Expr& each) { return offsets.Index(each) <= flat; });
    own = {offsets.CheckedIndex(tokens_.value, token.sequence),
           offsets.CheckedIndex(tokens_.value, token.sequence + 1)};
  }
  const Expr length = tensors_[kKvLengths].CheckedIndex(capacity_ - own.size(), token.sequence);
  token.position = length + token.row - own.begin;
  token.slot = page_size_.Remainder(token.position);
  const Variable page(-1);
  If((own.begin >= 0) & (token.row >= own.begin) & (token.row < own.end) & (length >= 0), [&] {
    page.Set(signature_.Has(kPageTable)
                 ? tensors_[kPageTable].CheckedIndex(pages_ - 1, token.sequence,
                                                     page_size_.Quotient(token.position))
                 : token.sequence);
  });
  token.page = page.Get();
  return token;
}

Matrix Appender::RowOf(appended::Tensor tensor, const Expr& entry, const Expr& head,
                       const Expr& row) const {
  constexpr int kWidestAccess = 16;
  Matrix matrix = tensors_[tensor].Head(entry, head).Row(row);
  // A CPU promises nothing, and needs nothing.
  const bool promised = signature_.aligned && tile::Primitives::Current().lanes_per_value() == 1;
  if (tensor <= kVPages && promised) matrix.alignment = kWidestAccess;
  return matrix;
}

// A run lies wholly within the first half of the turned columns, the second, or the rest.
Expr Appender::Turned(const Matrix& key, const Token& token, const Expr& column, int count) const {
  const int half = signature_.rotary_dim / 2;
  const Expr own = ReadRun(key, column, count);
  const Expr turns = column < 2 * half;
  const auto table = [&](appended::Tensor which, const Expr& first, int lanes) {
    const Matrix row = RowOf(which, 0, 0, Min(token.position, positions_ - 1));
    return Select(token.position < positions_, ReadRun(row, Select(turns, first, 0), lanes), NAN);
  };
  if (!signature_.interleaved) {
    const Expr is_first = column < half;
    const Expr angle = Select(is_first, column, column - half);
    const Expr other = ReadRun(key, Select(is_first, column + half, angle), count);
    const Expr sine = table(kSin, angle, count) * Select(is_first, -1.0F, 1.0F);
    return Select(turns, own * table(kCos, angle, count) + other * sine, own);
  }
  const auto shuffled = [&](const Expr& vector, int (*source)(int)) {
    if (vector.type().lanes == 1) return vector;
    std::vector<int> lanes(count);
    for (int i = 0; i < count; ++i) lanes[i] = source(i);
    return tile::Emitter::Current().Shuffle(vector, vector, lanes);
  };
  const auto for_pairs = [&](appended::Tensor which) {
    return shuffled(table(which, column / 2, count / 2), [](int lane) { return lane / 2; });
  };
  const Expr other = shuffled(own, [](int lane) { return lane ^ 1; });
  const Expr sine = for_pairs(kSin) * Select((tile::Ramp(count) & 1) == 0, -1.0F, 1.0F);
  return Select(turns, own * for_pairs(kCos) + other * sine, own);
}

void Appender::Write(const Token& token, size_t side) const {
  const auto [source, pages, token_scales, head_scale] = appended::kSides[side];
  const DType dtype = signature_.dtypes[pages];
  const int columns = signature_.Columns(source);
  const int run = std::gcd(columns, kBlockElements);
  const Matrix from = RowOf(source, token.entry, token.head, token.row);
  const Matrix to = RowOf(pages, token.page, token.head, token.slot);
  Expr divisor = Field(tile::kF32, offsetof(AppendKernelArgs, scales) + side * sizeof(float));
  if (signature_.Has(head_scale))
    divisor = divisor * tensors_[head_scale].Head(token.sequence, token.head).Read(0, 0);
  const auto for_each_run = [&](const std::function<void(const Expr&, const Expr&)>& body) {
    const bool turns = source == kK && signature_.Has(kCos);
    const int piece =
        turns ? std::gcd(run, signature_.rotary_dim / (signature_.interleaved ? 1 : 2)) : run;
    tile::For({0, columns}, run, [&](const Expr& column) {
      std::vector<Expr> pieces;
      for (int i = 0; i < run; i += piece)
        pieces.push_back(turns ? Turned(from, token, column + i, piece)
                               : ReadRun(from, column, run));
      const Variable values(Concatenate(pieces));
      If(divisor != 1.0F, [&] { values.Set(values.Get() / divisor); });
      body(column, values.Get());
    });
  };
  if (signature_.Has(token_scales)) {
    const Variable largest(0);
    for_each_run([&](const Expr& /*column*/, const Expr& values) {
      largest.Set(Max(largest.Get(), LargestBits(values)));
    });
    tile::Primitives& target = tile::Primitives::Current();
    const Matrix place = RowOf(token_scales, token.page, token.head, token.slot);
    Expr wanted = Bitcast(largest.Get(), tile::kF32) / std::max(Info(dtype).largest, 1.0F);
    if (place.dtype == DType::kF16) wanted = RaisedIfSubnormal(wanted);
    place.Write(0, 0, wanted);
    // The codes must suit the scale as it is stored.
    const Expr scale = target.Widen(target.Narrow(wanted, place.dtype), place.dtype);
    divisor = divisor * Select(Bitcast(scale, tile::kI32) == 0, 1.0F, scale);
  }
  for_each_run([&](const Expr& column, const Expr& values) {
    if (IsBlockFormat(dtype)) return StoreBlock(Info(dtype).block, values, to.Address(0, column));
    to.Write(0, to.contiguous_rows() ? column : column + tile::Ramp(run), values);
  });
}

}  // namespace

Needs AppendNeeds() {
  return {.operation = "an append", .argument_bytes = sizeof(AppendKernelArgs)};
}

void EmitAppend(const AppendSignature& signature, tile::Primitives& target) {
  const Appender appender(signature, target);
  const int sides = signature.Has(kV) ? 2 : 1;
  target.Spread(sides * kAppendedRowsInABlock, /*adjacent=*/false, [&](const Expr& task, int) {
    const Expr index = target.BlockIndex() * kAppendedRowsInABlock + task % kAppendedRowsInABlock;
    If(index < appender.rows, [&] {
      const Token token = appender.Find(index);
      for (int side = 0; side < sides; ++side) {
        If((token.page >= 0) & (task / kAppendedRowsInABlock == side),
           [&] { appender.Write(token, side); });
      }
    });
  });
}

}  // namespace jitattn::kernels
