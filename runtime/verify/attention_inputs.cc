#include "runtime/verify/attention_inputs.h"

#include "support/interruption.h"

#include <cmath>

#include "compiler/launch/block_map.h"
#include "compiler/launch/mask_map.h"
#include "ir/modifiers/modifiers.h"
#include "ir/term/elements.h"

namespace jitattn {
namespace {

Index StridesOf(const Attention& problem, Operand operand, const Index& extents) {
  const auto [batch, heads, rows, columns] = extents;
  const LayoutClass layout = problem[operand].layout;
  if (layout == LayoutClass::kSharedRow) return {0, 0, 0, 1};
  if (layout == LayoutClass::kRows &&
      (IsKeyOrValue(operand) || problem.signature.IsRagged(operand))) {
    // Heads interleave. An output has no gaps, so that all of it must be written.
    const int64_t token =
        std::max<int64_t>(heads, problem.signature.Writes(operand) ? 1 : 2) * columns;
    return {rows * token, columns, token, 1};
  }
  Index strides = PackedStrides(extents, layout);
  // One serves every head, as callers' mostly do.
  if (IsMaskOrBias(operand)) strides[0] = strides[1] = 0;
  return strides;
}

double ValueOf(const Attention& problem, Operand operand, double unit) {
  if (operand == Operand::kSlopes) return unit / 16;
  // The backward pass takes any LSE, and this one keeps its weights modest.
  if (operand == Operand::kLse) return std::log(problem.keys + 1.0) + 1 + unit;
  if (IsPerKey(operand)) {
    const DType scaled =
        problem[operand == Operand::kKTokenScales ? Operand::kK : Operand::kV].dtype;
    return (0.5 + unit / 2) / (scaled == DType::kI8 ? 64 : 1);
  }
  if (Info(operand).holds == OperandInfo::Holds::kFactors) return 0.75 + unit / 2;
  return TypicalValue(problem[operand].dtype, unit);
}

}  // namespace

AttentionInputs::AttentionInputs(const Attention& problem, AttentionKernelArgs& args,
                                 Workbench& bench)
    : NumbersOf(problem), problem_(problem), args_(args) {
  SetLengths();
  args.softcap = 4;
  args.masks.at_any_size = 1;
  args.dropout = {7, 11, INT32_MAX / 4};
  for (const Operand operand : kOperands) {
    if (!problem[operand]) continue;
    operand == Operand::kBlockMap ? MakeBlockMap(bench) : Make(operand, bench);
  }
  for (const Operand operand : {Operand::kK, Operand::kV}) {
    if (problem[TokenScalesOf(operand)])
      (*this)[operand].ScaleRowsBy((*this)[TokenScalesOf(operand)]);
  }
  if (problem.modifiers == nullptr) return;
  for (const auto& [name, dtype, rank] : problem.modifiers->tables) MakeTable(dtype, rank, bench);
}

void AttentionInputs::SetLengths() {
  Attention padded = problem_;
  padded.batch = queries_.count();
  padded.queries = queries_.longest();
  padded.keys = keys_.longest();
  SetDims(padded, args_);
  const AttentionSignature& signature = problem_.signature;
  if (signature.IsRagged(Operand::kQ))
    args_.queries = CheckedExtent("the count of queries", queries_.total());
  if (signature.IsRagged(Operand::kK))
    args_.keys = CheckedExtent("the count of keys", keys_.total());
  if (signature.IsPaged(Operand::kK))
    args_.pages = CheckedExtent("the count of pages", pages_.total());
}

SampleTensor::Form AttentionInputs::FormOf(Operand operand) const {
  const AttentionSignature& signature = problem_.signature;
  const Index extents = Extents(signature, args_, operand);
  SampleTensor::Form form{.name = Name(operand),
                          .dtype = problem_[operand].dtype,
                          .extents = extents,
                          .strides = StridesOf(problem_, operand, extents),
                          .aligned = signature.aligned,
                          .logarithms = operand == Operand::kLse};
  if (!signature.IsPaged(operand) && !signature.IsRagged(operand)) return form;
  const bool of_keys = FollowsKeys(operand);
  form.lengths = of_keys ? &keys_ : &queries_;
  form.shape = {form.lengths->count(), extents[1], form.lengths->longest(), extents[3]};
  form.place = [this, of_keys, paged = signature.IsPaged(operand)](const Index& index) -> Index {
    const auto [sequence, head, row, column] = index;
    if (!paged) {
      const int64_t first = IndexAt(of_keys ? Operand::kKOffsets : Operand::kQOffsets, sequence);
      return {0, head, first + row, column};
    }
    const int64_t entry = sequence * pages_.longest() + row / problem_.page_size;
    return {IndexAt(Operand::kPageTable, entry), head, row % problem_.page_size, column};
  };
  return form;
}

int64_t AttentionInputs::IndexAt(Operand operand, int64_t offset) const {
  if (operand == Operand::kKvLengths) return keys_[offset];
  if (operand == Operand::kDiagonal) return DiagonalOf(offset);
  if (operand != Operand::kPageTable)
    return (operand == Operand::kQOffsets ? queries_ : keys_).Start(offset);
  const auto [sequence, entry] = std::div(offset, pages_.longest());
  // Backwards, so that no page follows the one before it.
  return entry < pages_[sequence] ? args_.pages - 1 - pages_.Start(sequence) - entry : -1;
}

int64_t AttentionInputs::DiagonalOf(int64_t sequence) const {
  const int64_t usual = keys_[sequence] - queries_[sequence];
  return problem_[Operand::kDiagonal] ? problem_.q_offset.value_or(usual - 1) : usual;
}

// The keys are cut into a run for each slot, from the last to the first. A few slots are empty.
int64_t AttentionInputs::ListedKey(const Index& slot) const {
  const auto [sequence, head, query, place] = slot;
  const int64_t keys = keys_[sequence];
  const int64_t runs = std::min(keys, problem_.listed_keys);
  const uint64_t hash =
      (((sequence * 31 + head) * 8191 + query) * 524287 + place + 1) * 0x9e3779b97f4a7c15 >> 32;
  if (place >= runs || hash % 61 == 0) return -1;
  return (runs - 1 - place) * (keys / runs) + hash / 61 % (keys / runs);
}

bool AttentionInputs::Lists(const Index& query_of_kv_head, int64_t key) const {
  if (!problem_.signature.lists_keys()) return true;
  const auto [sequence, head, query, column] = query_of_kv_head;
  const int64_t runs = std::min(keys_[sequence], problem_.listed_keys);
  const int64_t place = runs == 0 ? -1 : runs - 1 - key / (keys_[sequence] / runs);
  return place >= 0 && ListedKey({sequence, head, query, place}) == key;
}

void AttentionInputs::FillLists(const SampleTensor& lists) const {
  std::vector<int32_t> keys(lists.elements(), -1);
  for (int64_t b = 0; b < queries_.count(); ++b) {
    for (int64_t row = 0; row < problem_.kv_heads * queries_[b]; ++row) {
      Checkpoint();
      for (Index slot{b, row / queries_[b], row % queries_[b]}; slot[3] < problem_.listed_keys;
           ++slot[3])
        keys[lists.OffsetOf(slot)] = ListedKey(slot);
    }
  }
  int64_t key = 0;
  lists.Fill([&](int64_t offset) { return &(key = keys[offset]); });
}

void AttentionInputs::FillAtRandom(Operand operand, SampleTensor& tensor) const {
  tensor.FillAtRandom(static_cast<int>(operand),
                      [&](double unit) { return ValueOf(problem_, operand, unit); });
}

// Gives the mask map each kind of square. The middle half of the keys is hidden or sunk. Of the
// quarters at its sides one is left alone and one is random, and rows of squares take turns.
void AttentionInputs::GiveStretches(Operand operand, SampleTensor& tensor) const {
  enum Stretch : int8_t { kRandom = -1, kUnchanged, kHidden, kSunken };
  const SampleTensor::Form& form = tensor.form();
  if (IsFp8(form.dtype)) return;
  // A row of nothing but sunk keys would have scores too coarse to check.
  const bool sinks = operand == Operand::kBias && problem_.window_left == kNoLimit &&
                     problem_.modifiers == nullptr;
  const int64_t begin = keys_.longest() / 4 / kMapBlock * kMapBlock;
  const int64_t end = begin == 0 ? 0 : keys_.longest() * 3 / 4 / kMapBlock * kMapBlock;
  tensor.MixIn(operand == Operand::kMask ? std::vector{1.0, 0.0}
                                         : std::vector<double>{0, -INFINITY, 2 * kHighestSunkBias},
               [=, extents = form.extents, strides = form.strides](int64_t offset) {
                 const int64_t query = strides[2] == 0 ? 0 : offset / strides[2] % extents[2];
                 const int64_t key = offset / strides[3] % extents[3];
                 const bool odd = query / kMapBlock % 2 != 0;
                 if (key >= begin && key < end) return sinks && !odd ? kSunken : kHidden;
                 return (key < begin) != odd ? kUnchanged : kRandom;
               });
}

AttentionKernelArgs AttentionInputs::TimedArgs() const {
  AttentionKernelArgs args = args_;
  args.masks.at_any_size = 0;
  if (problem_.has_map()) args.tensors[Operand::kBlockMap] = (*this)[Operand::kBlockMap].arg();
  for (const Operand operand : {Operand::kMask, Operand::kBias}) {
    if (timed_[operand]) args.tensors[operand] = timed_[operand]->arg();
  }
  return args;
}

void AttentionInputs::Make(Operand operand, Workbench& bench) {
  if (Stored(operand) == operand) {
    SampleTensor& tensor = tensors_[operand].emplace(FormOf(operand), bench);
    if (operand == Operand::kKeyIndices) {
      FillLists(tensor);
    } else if (IsIndex(operand)) {
      int64_t entry = 0;
      tensor.Fill([&](int64_t offset) { return &(entry = IndexAt(operand, offset)); });
    } else if (!problem_.signature.Writes(operand)) {
      if (IsMaskOrBias(operand) && TakesMaskMap(problem_.signature)) {
        GiveStretches(operand, tensor);
        FillAtRandom(operand, timed_[operand].emplace(FormOf(operand), bench));
      }
      FillAtRandom(operand, tensor);
    }
  }
  args_.tensors[operand] = (*this)[operand].arg();
}

void AttentionInputs::MakeTable(DType dtype, int rank, Workbench& bench) {
  // Its true extents are launch arguments, which the problem does not know.
  const int extent = std::array{1, 4099, 257, 41, 17}[rank];
  const size_t index = tables_.size();
  SampleTensor::Form form{"a table", dtype, {1, 1, 1, 1}};
  int64_t elements = 1;
  for (int dim = rank - 1; dim >= 0; --dim, elements *= extent) {
    form.extents[dim] = args_.table_extents[index][dim] = extent;
    form.strides[dim] = elements;
  }
  SampleTensor& table = tables_.emplace_back(form, bench);
  args_.tables[index] = table.arg();
  // A score may be divided by an entry, or take its logarithm. Scores of NaN would check nothing.
  const bool positive = problem_.modifiers->score.DependsOn(attn::kUsesTable | attn::kUsesCode) &&
                        dtype != DType::kBool;
  table.FillAtRandom(kOperands.size() + index, [&](double unit) {
    if (!positive) return TypicalValue(dtype, unit);
    return IsFloat(dtype) ? 0.5 + unit : 1 + 4 * unit;
  });
}

attn::Number AttentionInputs::Element(int table, std::span<const int64_t> indices) const {
  Index index{};
  std::ranges::copy(indices, index.begin());
  const SampleTensor& tensor = tables_[table];
  return DecodeNumber(tensor.form().dtype, tensor.StoredAt(tensor.OffsetOf(index)));
}

// Only for timing: squares of 128, evenly spread, in each of which the mask must be applied.
void AttentionInputs::MakeBlockMap(Workbench& bench) {
  const Index extents = MapExtents(problem_, args_);
  const int64_t words = extents[3];
  args_.map.words = words - kMapHeaderWords;
  std::array<int64_t, kMapHeaderWords> header = {0, keys_.longest(), kSquareLevel};
  while (WordsOver(header[kSpanEnd], header[kSquareBits]) > args_.map.words) ++header[kSquareBits];
  const SampleTensor& map = tensors_[Operand::kBlockMap].emplace(
      SampleTensor::Form{Name(Operand::kBlockMap), DType::kI32, extents, MapStrides(extents)},
      bench);
  uint32_t word = 0;
  map.Fill([&](int64_t offset) {
    const int64_t row = offset / words / 4;
    const int64_t column = offset % words - kMapHeaderWords;
    if (column < 0) return &(word = header[offset % words]);
    word = kHidesAny;
    for (int byte = 0; byte < 4; ++byte) {
      const double place = row * 0.7548776662466927 + (column * 4 + byte) * 0.5698402909980532;
      if (place - std::floor(place) < problem_.visible) word |= 0xffU << 8 * byte;
    }
    return &word;
  });
}

}  // namespace jitattn
