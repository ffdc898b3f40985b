#include "compiler/kernels/matmul/directory.h"

#include "compiler/kernels/steps/phases.h"
#include "compiler/launch/matmul_grid.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::kI32;
using tile::kI64;

namespace {

Expr Record(const Expr& start, const Expr& index, int bytes) {
  return Advance(start, Cast(index, tile::Scalar::kI64) * bytes);
}

}  // namespace

Directory::Directory(const MatmulSignature& signature, tile::Primitives& target)
    : signature_(signature), target_(target) {
  static_assert(offsetof(MatmulKernelArgs, piece) == 0);
  const auto integer = [&](size_t offset) { return Load(kI32, FieldAt(offset)); };
  copies_piece = integer(offsetof(MatmulKernelArgs, copies_piece)) != 0;
  parts = integer(offsetof(MatmulKernelArgs, split.parts));
  joining = integer(offsetof(MatmulKernelArgs, split.joining)) != 0;
  partials = target.LoadPointer(FieldAt(offsetof(MatmulKernelArgs, split.partials)));
  const Expr in_memory =
      Load(target.Arguments().type(), FieldAt(offsetof(MatmulKernelArgs, directory)));
  directory_ =
      Select(integer(offsetof(MatmulKernelArgs, in_memory)) != 0, in_memory, target.Arguments());
  entries_ = Advance(directory_, integer(offsetof(MatmulKernelArgs, entries_at)));
  for (const Dim dim : kDims) {
    const size_t along = static_cast<size_t>(dim) * sizeof(int32_t);
    counts[dim] = integer(offsetof(MatmulKernelArgs, counts) + along);
    blocks[dim] = integer(offsetof(MatmulKernelArgs, blocks) + along);
    spans_[dim] = Advance(directory_, integer(offsetof(MatmulKernelArgs, spans_at) + along));
  }
}

Expr Directory::FieldAt(size_t offset) const {
  return Advance(target_.Arguments(), static_cast<int>(offset));
}

void Directory::WritePiece() const {
  Mark(phases::kDirectory);
  const Expr to = target_.LoadPointer(FieldAt(offsetof(MatmulKernelArgs, directory)));
  target_.Spread(kDirectoryPieceBytes / kI64.bytes(), /*adjacent=*/false,
                 [&](const Expr& word, int) {
                   Store(Load(kI64, Record(target_.Arguments(), word, kI64.bytes())),
                         Record(to, word, kI64.bytes()));
                 });
}

Directory::Span Directory::SpanOf(Dim dim, const Expr& index) const {
  const Expr span = Record(spans_[dim], index, sizeof(DirectorySpan));
  return {index, LoadConstant(kI32, span),
          LoadConstant(kI32, Advance(span, int{offsetof(DirectorySpan, first_block)}))};
}

Directory::Span Directory::SpanAround(Dim dim, const Expr& block) const {
  // The last that starts no later, since an empty one starts where the next one does.
  return SpanOf(dim, tile::LastWhere(counts[dim] - 1, [&](const Expr& index) {
                  return SpanOf(dim, index).first_block <= block;
                }));
}

tile::Matrix Directory::Find(const MatmulOperand& operand, const Span& rows,
                             const Span& columns) const {
  Expr index = rows.index * counts[operand.columns] + columns.index;
  for (const MatmulOperand& earlier : kMatmulOperands) {
    if (earlier.index == operand.index) break;
    index = index + counts[earlier.rows] * counts[earlier.columns];
  }
  const Expr entry = Record(entries_, index, sizeof(DirectoryEntry));
  const TensorType type = signature_[operand];
  const auto stride = [&](LayoutClass unit, int offset) {
    return type.layout == unit ? int64_t{1} : LoadConstant(kI64, Advance(entry, offset));
  };
  return {.data = target_.LoadPointer(entry),
          .dtype = type.dtype,
          .rows = {0, rows.size},
          .columns = {0, columns.size},
          .row_stride = stride(LayoutClass::kColumns, offsetof(DirectoryEntry, row_stride)),
          .column_stride = stride(LayoutClass::kRows, offsetof(DirectoryEntry, column_stride)),
          .place = {.tensor_map = Record(directory_, index, kTensorMapBytes)}};
}

}  // namespace jitattn::kernels
