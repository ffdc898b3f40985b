#include "compiler/kernels/attention/arguments.h"

#include "compiler/tile/convert.h"

namespace jitattn::kernels {

using tile::Expr;
using tile::kF32;
using tile::kI32;
using tile::Matrix;

Arguments::Arguments(const AttentionSignature& signature, tile::Primitives& target, bool afresh)
    : ArgumentReader(target, afresh ? target.ArgumentsAfresh() : target.Arguments()),
      signature_(signature) {
  batch = Integer(offsetof(AttentionKernelArgs, batch));
  heads = Integer(offsetof(AttentionKernelArgs, heads));
  kv_heads = Integer(offsetof(AttentionKernelArgs, kv_heads));
  queries = Integer(offsetof(AttentionKernelArgs, queries));
  keys = Integer(offsetof(AttentionKernelArgs, keys));
  pages = Integer(offsetof(AttentionKernelArgs, pages));
  covered_queries = Integer(offsetof(AttentionKernelArgs, covered_queries));
  covered_keys = Integer(offsetof(AttentionKernelArgs, covered_keys));
  for (size_t i = 0; i < d_bias_extents.size(); ++i)
    d_bias_extents[i] =
        Integer(offsetof(AttentionKernelArgs, d_bias_extents) + i * sizeof(int32_t));
  map_words = Integer(offsetof(AttentionKernelArgs, map.words));
  listed_keys = Integer(offsetof(AttentionKernelArgs, listed_keys));
  cohort = {Integer(offsetof(AttentionKernelArgs, cohort.least_queries)),
            Integer(offsetof(AttentionKernelArgs, cohort.most_queries)),
            Integer(offsetof(AttentionKernelArgs, cohort.is_short))};
  prefix = {Integer(offsetof(AttentionKernelArgs, prefix.keys)),
            Integer(offsetof(AttentionKernelArgs, prefix.owner)),
            Integer(offsetof(AttentionKernelArgs, prefix.sums_offset))};
  scale = Field(kF32, offsetof(AttentionKernelArgs, scale));
  out_gain = Field(kF32, offsetof(AttentionKernelArgs, out_gain));
  phase_ = Integer(offsetof(AttentionKernelArgs, phase));
  if (signature.dropout) {
    const Expr seed = ReadSeed();
    dropout = {Cast(seed, tile::Scalar::kI32), Cast(seed >> 32, tile::Scalar::kI32),
               Integer(offsetof(AttentionKernelArgs, dropout.threshold))};
  }
  group = ReadDivisor(offsetof(AttentionKernelArgs, group));
  page_size = ReadDivisor(offsetof(AttentionKernelArgs, page_size));
  split = {Pointer(offsetof(AttentionKernelArgs, split.partials)),
           Integer(offsetof(AttentionKernelArgs, split.parts)),
           Integer(offsetof(AttentionKernelArgs, split.least_keys)),
           Integer(offsetof(AttentionKernelArgs, split.rows)),
           Integer(offsetof(AttentionKernelArgs, split.joining))};
  for (size_t i = 0; i < kScalarArgs.size(); ++i)
    scalars_[i] = Field(kScalarArgs[i].is_float ? kF32 : kI32, kScalarOffsets[i]);
  for (const Operand operand : kOperands) {
    if (!Has(operand)) continue;
    tensors_[operand] = ReadTensor(OffsetOfTensor(operand), signature.operands[operand],
                                   Rank(operand), signature.Columns(operand));
  }
}

Expr Arguments::ReadSeed() const {
  const auto half = [&](size_t offset) { return ZeroExtend(Integer(offset), tile::Scalar::kI64); };
  const Expr low = half(offsetof(AttentionKernelArgs, dropout.seed_low));
  const tile::Variable seed(low | half(offsetof(AttentionKernelArgs, dropout.seed_high)) << 32);
  const size_t pointer = offsetof(AttentionKernelArgs, seed.data);
  If(Field(tile::kI64, pointer) != int64_t{0},
     [&] { seed.Set(LoadConstant(tile::kI64, Pointer(pointer))); });
  return seed.Get();
}

Expr Arguments::KeepsTheMap() const {
  return Integer(offsetof(AttentionKernelArgs, map.kept)) != 0;
}

Memory Arguments::KeyRanges() const {
  const size_t pointer = offsetof(AttentionKernelArgs, map.key_ranges);
  return {Pointer(pointer), Field(tile::kI64, pointer) != int64_t{0}};
}

Memory Arguments::RowSpans() const {
  return {Pointer(offsetof(AttentionKernelArgs, map.row_spans)), tile::Bool(true)};
}

Arguments::MaskMap Arguments::ReadMaskMap() const {
  const size_t pointer = offsetof(AttentionKernelArgs, masks.memory);
  return {{Pointer(pointer), Field(tile::kI64, pointer) != int64_t{0}},
          Pointer(offsetof(AttentionKernelArgs, masks.magnitudes)),
          Integer(offsetof(AttentionKernelArgs, masks.entry_stride)),
          Integer(offsetof(AttentionKernelArgs, masks.head_stride)),
          Integer(offsetof(AttentionKernelArgs, masks.columns)),
          Integer(offsetof(AttentionKernelArgs, masks.surveyors)),
          Integer(offsetof(AttentionKernelArgs, masks.measurers))};
}

Arguments::Bias Arguments::ReadBias() const {
  const auto field = [&](size_t offset) {
    return Integer(offsetof(AttentionKernelArgs, bias) + offset);
  };
  const size_t extents = offsetof(BiasArgs, copies_extents);
  return {Pointer(offsetof(AttentionKernelArgs, bias.copies)),
          field(offsetof(BiasArgs, task)),
          field(offsetof(BiasArgs, chunk)),
          field(offsetof(BiasArgs, ways)),
          field(offsetof(BiasArgs, head_groups)),
          field(offsetof(BiasArgs, shares_heads)),
          field(offsetof(BiasArgs, folds_rows)),
          {field(extents), field(extents + sizeof(int32_t)), field(extents + 2 * sizeof(int32_t))}};
}

Arguments::Relay Arguments::ReadRelay() const {
  return {Pointer(offsetof(AttentionKernelArgs, relay.counters)),
          Pointer(offsetof(AttentionKernelArgs, relay.totals)),
          Integer(offsetof(AttentionKernelArgs, relay.chunks)),
          Integer(offsetof(AttentionKernelArgs, relay.clearers)),
          Integer(offsetof(AttentionKernelArgs, relay.section))};
}

Arguments::Queue Arguments::ReadQueue() const {
  return {Pointer(offsetof(AttentionKernelArgs, queue.memory)),
          Integer(offsetof(AttentionKernelArgs, queue.workers)),
          Integer(offsetof(AttentionKernelArgs, queue.measurers))};
}

Expr Arguments::Number(int index, tile::Type type) const {
  return Field(type, offsetof(AttentionKernelArgs, numbers) + index * sizeof(int32_t));
}

Arguments::Table Arguments::ReadTable(int index, int rank) const {
  const size_t tensor = offsetof(AttentionKernelArgs, tables) + index * sizeof(TensorArg);
  Table table{Pointer(tensor + offsetof(TensorArg, data))};
  for (int dim = 0; dim < rank; ++dim) {
    const size_t extent = offsetof(AttentionKernelArgs, table_extents) +
                          (index * kMostTableDims + dim) * sizeof(int32_t);
    // Knowing its sign, LLVM checks an index with one comparison.
    table.extents.push_back(Integer(extent) & INT32_MAX);
    table.strides.push_back(Integer(tensor + offsetof(TensorArg, strides) + dim * sizeof(int64_t)));
  }
  return table;
}

Matrix Arguments::Head(Operand operand, const Expr& entry, const Expr& head) const {
  Matrix matrix = tensors_[operand].Head(entry, head);
  matrix.name = Name(operand);
  return matrix;
}

Matrix Arguments::Statistics(const Expr& entry, const Expr& head) const {
  return ReadTensor(offsetof(AttentionKernelArgs, statistics), {DType::kF32}, /*rank=*/3)
      .Head(entry, head);
}

Expr Arguments::PerHead(Operand operand, const Expr& entry, const Expr& head) const {
  Matrix column = Head(operand, entry, 0);
  column.row_stride = Stride(operand, 1);
  return column.Read(head, 0);
}

Expr Arguments::Diagonal(const Expr& sequence) const {
  const tile::Variable value(
      Cast(Integer(offsetof(AttentionKernelArgs, q_offset)), tile::Scalar::kI64));
  If(Field(tile::kI64, OffsetOfTensor(Operand::kDiagonal)) != int64_t{0},
     [&] { value.Set(Cast(tensors_[Operand::kDiagonal].Index(sequence), tile::Scalar::kI64)); });
  return value.Get();
}

Expr Arguments::Index(Operand operand, const Expr& most, const Expr& row,
                      const Expr& column) const {
  return Cast(Max(Min(tensors_[operand].Index(row, column), most), 0), tile::Scalar::kI32);
}

Expr Arguments::CheckedIndex(Operand operand, const Expr& most, const Expr& row,
                             const Expr& column) const {
  return tensors_[operand].CheckedIndex(most, row, column);
}

}  // namespace jitattn::kernels
