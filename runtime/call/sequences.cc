#include "runtime/call/sequences.h"

#include <cstring>

#include "runtime/call/binding.h"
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
    const int64_t diagonal = CheckedDiagonal(b, queries, keys);
    if (signature_.lists_keys()) return CheckLists(b, queries, keys);
    if (!Has(Operand::kPageTable) || queries == 0) return;
    // The pages that a window has left behind may have been freed.
    const int64_t first = problem_.window_left == kNoLimit
                              ? 0
                              : std::max<int64_t>(diagonal - problem_.window_left, 0);
    const int64_t page_size = args_.page_size.value;
    for (int64_t i = first / page_size; i < CeilDiv(keys, page_size); ++i) CheckPage(b, i);
  }

  PrefixArgs SharedPages() const {
    const int64_t page_size = args_.page_size.value;
    std::optional<int32_t> owner;
    int64_t entries = args_.keys / page_size;
    for (int32_t b = 0; b < args_.batch && entries > 0; ++b) {
      const auto [queries, keys] = ClampedLengths(b);
      if (queries == 0) continue;
      if (!owner) owner = b;
      const int64_t most = std::min(entries, std::max<int64_t>(keys - queries + 1, 0) / page_size);
      entries = b == *owner ? most : 0;
      while (entries < most &&
             At(Operand::kPageTable, b, entries) == At(Operand::kPageTable, *owner, entries)) {
        ++entries;
      }
    }
    return owner ? PrefixArgs{static_cast<int32_t>(entries * page_size), *owner} : PrefixArgs{};
  }

  Lengths Measure(const CohortArgs& cohort = {}) const {
    Lengths all;
    for (int64_t b = 0; b < args_.batch; ++b) {
      const auto [queries, keys] = ClampedLengths(b);
      if (queries < cohort.least_queries || queries > cohort.most_queries) continue;
      ++all.sequences;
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

  int64_t At(Operand operand, int64_t row, int64_t column = 0) const {
    return IndexAt(args_.tensors[operand], signature_.operands[operand].dtype, {row, column});
  }

  int64_t CheckedDiagonal(int64_t b, int64_t queries, int64_t keys) const {
    if (!Has(Operand::kDiagonal)) return problem_.causal == Causal::kTopLeft ? 0 : keys - queries;
    const int64_t given = problem_.q_offset ? *problem_.q_offset : At(Operand::kDiagonal, b);
    Require(given >= -kMaxExtent && given <= kMaxExtent - queries,
            "q_offset is {} for sequence {}; use {} to {}", given, b, -kMaxExtent,
            kMaxExtent - queries);
    return given;
  }

  void CheckPage(int64_t b, int64_t entry) const {
    const int64_t page = At(Operand::kPageTable, b, entry);
    Require(page >= 0 && page < args_.pages, "page_table[{}, {}] is {}, and there are {} pages", b,
            entry, page, args_.pages);
  }

  void CheckLists(int64_t b, int64_t queries, int64_t keys) const {
    const TensorArg& lists = args_.tensors[Operand::kKeyIndices];
    const DType dtype = signature_.operands[Operand::kKeyIndices].dtype;
    const bool ragged = Has(Operand::kQOffsets);
    const int64_t first = ragged ? At(Operand::kQOffsets, b) : 0;
    const int64_t heads = lists.strides[1] == 0 ? 1 : args_.kv_heads;
    for (int64_t i = 0; i < heads * queries; ++i) {
      const auto [head, query] = std::div(i, queries);
      for (int64_t slot = 0; slot < args_.listed_keys; ++slot) {
        const int64_t key = IndexAt(lists, dtype, {ragged ? 0 : b, head, first + query, slot});
        if (key < -1 || key >= keys) {
          Refuse(
              "key_indices[{}, {}] is {}, and sequence {} has {} keys; use -1 for no key",
              ragged ? Format("{}, {}", first + query, head) : Format("{}, {}, {}", b, head, query),
              slot, key, b, keys);
        }
        if (key >= 0 && Has(Operand::kPageTable))
          CheckPage(b, key * args_.page_size.multiplier >> args_.page_size.shift);
      }
    }
  }

  std::pair<int64_t, int64_t> ClampedLengths(int64_t b) const {
    const int64_t room = ClampedSpan(Operand::kKOffsets, b, args_.keys);
    return {
        ClampedSpan(Operand::kQOffsets, b, args_.queries),
        Has(Operand::kKvLengths) ? std::clamp<int64_t>(At(Operand::kKvLengths, b), 0, room) : room};
  }

  int64_t ClampedSpan(Operand offsets, int64_t b, int64_t tokens) const {
    if (!Has(offsets)) return tokens;
    const int64_t begin = std::clamp<int64_t>(At(offsets, b), 0, tokens);
    return std::clamp(At(offsets, b + 1), begin, tokens) - begin;
  }

  // The tokens of one sequence.
  int64_t Span(Operand offsets, int64_t b, int64_t tokens) const {
    if (!Has(offsets)) return tokens;
    return CheckedSpan(Name(offsets), args_.tensors[offsets], signature_.operands[offsets].dtype, b,
                       tokens);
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

int64_t CheckedSpan(std::string_view name, const TensorArg& offsets, DType dtype, int64_t sequence,
                    int64_t tokens) {
  const int64_t next = sequence + 1;
  const int64_t begin = IndexAt(offsets, dtype, {sequence});
  const int64_t end = IndexAt(offsets, dtype, {next});
  Require(sequence > 0 || begin == 0, "{}[0] is {}; use 0", name, begin);
  Require(end >= begin, "{}[{}] is {}, after {}; offsets must not decrease", name, next, end,
          begin);
  Require(end <= tokens, "{}[{}] is {}, and there are {} tokens", name, next, end, tokens);
  return end - begin;
}

Lengths MeasureCohort(const Attention& problem, const AttentionKernelArgs& args,
                      const CohortArgs& cohort) {
  return Sequences(problem, args).Measure({std::max(cohort.least_queries, 1), cohort.most_queries});
}

PrefixArgs SharedPages(const Attention& problem, const AttentionKernelArgs& args) {
  return Sequences(problem, args).SharedPages();
}

bool HasLengths(const Attention& problem, const AttentionKernelArgs& args) {
  return std::ranges::none_of(kLengthOperands, [&](Operand operand) {
    return problem[operand] && args.tensors[operand].data == nullptr;
  });
}

std::optional<Lengths> MeasureSequences(const Attention& problem, const AttentionKernelArgs& args,
                                        Workbench* bench) {
  if (!problem.signature.may_be_uneven() || args.batch == 0 || !HasLengths(problem, args))
    return std::nullopt;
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
  if (!problem.signature.may_be_uneven() && !problem.signature.lists_keys() &&
      !problem[Operand::kDiagonal])
    return;
  const Sequences sequences(problem, args);
  for (int64_t b = 0; b < args.batch; ++b) sequences.Check(b);
}

}  // namespace jitattn
