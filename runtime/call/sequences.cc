#include "runtime/call/sequences.h"

#include <cstring>

#include "runtime/devices/device.h"
#include "support/error.h"
#include "support/integers.h"

namespace jitattn {
namespace {

constexpr std::array kLengthOperands = {Operand::kQOffsets, Operand::kKOffsets,
                                        Operand::kKvLengths};

// Reads them on the host.
class Sequences {
 public:
  Sequences(const Attention& problem, const AttentionKernelArgs& args)
      : problem_(problem), signature_(problem.signature), args_(args) {}

  void Check(int64_t b) const {
    const int64_t queries = Span(Operand::kQOffsets, b, args_.queries);
    int64_t keys = Span(Operand::kKOffsets, b, args_.keys);
    if (Has(Operand::kKvLengths)) {
      const int64_t length = At(Operand::kKvLengths, b);
      Require(length >= 0 && length <= keys, "kv_lengths[{}] is {}; use 0 to {}, {}", b, length,
              Has(Operand::kPageTable) ? "what its pages hold" : "k's length", keys);
      keys = length;
    }
    Require(
        queries <= args_.covered_queries && keys <= args_.covered_keys,
        "sequence {} has {} queries and {} keys, but the mask or the bias covers only {} and {}", b,
        queries, keys, args_.covered_queries, args_.covered_keys);
    if (!Has(Operand::kPageTable) || queries == 0) return;
    const int64_t page_size = args_.page_size.value;
    for (int64_t i = FirstKeySeen(queries, keys) / page_size; i < CeilDiv(keys, page_size); ++i) {
      const int64_t page = At(Operand::kPageTable, b, i);
      Require(page >= 0 && page < args_.pages, "page_table[{}, {}] is {}, and there are {} pages",
              b, i, page, args_.pages);
    }
  }

  Lengths Measure() const {
    Lengths all;
    for (int64_t b = 0; b < args_.batch; ++b) {
      const int64_t queries = ClampedSpan(Operand::kQOffsets, b, args_.queries);
      int64_t keys = ClampedSpan(Operand::kKOffsets, b, args_.keys);
      if (Has(Operand::kKvLengths)) keys = std::clamp<int64_t>(At(Operand::kKvLengths, b), 0, keys);
      all.queries += queries;
      all.keys += keys;
      all.pairs += queries * keys;
      all.longest_queries = std::max(all.longest_queries, queries);
      all.longest_keys = std::max(all.longest_keys, keys);
    }
    return all;
  }

 private:
  bool Has(Operand operand) const { return static_cast<bool>(signature_.operands[operand]); }

  // The pages before it may have been freed.
  int64_t FirstKeySeen(int64_t queries, int64_t keys) const {
    if (problem_.window_left == kNoLimit || problem_.causal == Causal::kTopLeft) return 0;
    return std::max<int64_t>(keys - queries - problem_.window_left, 0);
  }

  int64_t At(Operand operand, int64_t row, int64_t column = 0) const {
    const TensorArg& tensor = args_.tensors[operand];
    const size_t size = SizeOf(signature_.operands[operand].dtype);
    const char* entry =
        static_cast<const char*>(tensor.data) +
        (row * tensor.strides[0] + column * tensor.strides[1]) * static_cast<int64_t>(size);
    int32_t narrow = 0;
    int64_t wide = 0;
    size == sizeof narrow ? std::memcpy(&narrow, entry, sizeof narrow)
                          : std::memcpy(&wide, entry, sizeof wide);
    return wide + narrow;
  }

  int64_t ClampedSpan(Operand offsets, int64_t b, int64_t tokens) const {
    if (!Has(offsets)) return tokens;
    const int64_t begin = std::clamp<int64_t>(At(offsets, b), 0, tokens);
    return std::clamp(At(offsets, b + 1), begin, tokens) - begin;
  }

  // The tokens of one sequence.
  int64_t Span(Operand offsets, int64_t b, int64_t tokens) const {
    if (!Has(offsets)) return tokens;
    const int64_t begin = At(offsets, b);
    const int64_t end = At(offsets, b + 1);
    Require(b > 0 || begin == 0, "{}[0] is {}; use 0", Name(offsets), begin);
    Require(end >= begin, "{}[{}] is {}, after {}; offsets must not decrease", Name(offsets), b + 1,
            end, begin);
    Require(end <= tokens, "{}[{}] is {}, and there are {} tokens", Name(offsets), b + 1, end,
            tokens);
    return end - begin;
  }

  const Attention& problem_;
  const AttentionSignature& signature_;
  const AttentionKernelArgs& args_;
};

// Points `tensor` at a copy on the host, which the result holds.
std::vector<char> Downloaded(TensorArg& tensor, int64_t count, int64_t size, Workbench& bench) {
  const int64_t last = (count - 1) * tensor.strides[0] * size;
  const int64_t lowest = std::min<int64_t>(last, 0);
  std::vector<char> copy(std::abs(last) + size);
  bench.Download(copy.data(), static_cast<char*>(tensor.data) + lowest, copy.size());
  tensor.data = copy.data() - lowest;
  return copy;
}

}  // namespace

std::optional<Lengths> MeasureSequences(const Attention& problem, const AttentionKernelArgs& args,
                                        Workbench* bench) {
  if (!problem.signature.may_be_uneven() || args.batch == 0) return std::nullopt;
  for (const Operand operand : kLengthOperands) {
    if (problem[operand] && args.tensors[operand].data == nullptr) return std::nullopt;
  }
  if (bench == nullptr) return Sequences(problem, args).Measure();
  AttentionKernelArgs on_the_host = args;
  std::vector<std::vector<char>> copies;
  for (const Operand operand : kLengthOperands) {
    if (!problem[operand]) continue;
    copies.push_back(Downloaded(on_the_host.tensors[operand],
                                Extents(problem.signature, args, operand)[0],
                                SizeOf(problem[operand].dtype), *bench));
  }
  return Sequences(problem, on_the_host).Measure();
}

void CheckSequences(const Attention& problem, const AttentionKernelArgs& args) {
  if (!problem.signature.may_be_uneven()) return;
  const Sequences sequences(problem, args);
  for (int64_t b = 0; b < args.batch; ++b) sequences.Check(b);
}

}  // namespace jitattn
