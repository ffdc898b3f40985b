#include "ir/problem/attention.h"

#include <vector>

#include "ir/problem/visibility.h"

namespace jitattn {
namespace {

void ValidateHeads(const Attention& problem) {
  if (problem.heads == 0) return;
  if (problem.kv_heads > 0 && problem.heads % problem.kv_heads == 0) return;
  std::vector<std::string> divisors;
  constexpr int64_t kLargestSuggestion = 4096;
  for (int64_t n = 1; n <= std::min(problem.heads, kLargestSuggestion); ++n) {
    if (problem.heads % n == 0) divisors.push_back(std::to_string(n));
  }
  Refuse("k has {} heads, which does not divide q's {}; use {}", problem.kv_heads, problem.heads,
         Alternatives(divisors));
}

void ValidateDTypes(const Attention& problem) {
  for (const Operand operand : kOperands) {
    if (!problem[operand]) continue;
    if (const auto why = WhyNotDType(operand, problem[operand].dtype)) Refuse("{}", *why);
  }
  const AttentionSignature& signature = problem.signature;
  for (const Operand operand : {Operand::kK, Operand::kV})
    ValidateCacheFormat(Name(operand), signature.FormatOf(operand), signature.Columns(operand));
}

void ValidateBackward(const Attention& problem) {
  const AttentionSignature& signature = problem.signature;
  for (const Operand operand : kOperands) {
    if (!problem[operand]) continue;
    const std::string_view name = Name(operand);
    Require(signature.backward || !IsGradient(operand),
            "{} belongs to the backward pass, which takes d_out", name);
    if (!signature.backward || !HasHeadDim(operand)) continue;
    const DType dtype = problem[operand].dtype;
    RequireGradient(operand, dtype);
    Require(operand == Operand::kOut || dtype == problem[Operand::kQ].dtype, "{} is {}; use q's {}",
            name, Name(dtype), Name(problem[Operand::kQ].dtype));
  }
  if (!signature.backward) return;
  for (const Operand operand : {Operand::kLse, Operand::kDQ, Operand::kDK, Operand::kDV}) {
    Require(static_cast<bool>(problem[operand]), "the backward pass needs {}", Name(operand));
  }
  for (const Operand operand : {Operand::kPageTable, Operand::kKTokenScales, Operand::kVTokenScales,
                                Operand::kKeyIndices}) {
    Require(!problem[operand], "the backward pass takes no {}", Name(operand));
  }
  Require(signature.IsRagged(Operand::kQ) == signature.IsRagged(Operand::kK),
          "the backward pass takes both of cu_seqlens_q and cu_seqlens_k, or neither");
  Require(!problem.batch_invariant, "the backward pass takes no batch_invariant");
  Require(!signature.v_in_k, "the backward pass takes no v_in_k");
  Require(problem.heads > 0 || problem.kv_heads == 0,
          "q has no heads, so k and v have no gradient");
  Require(problem[Operand::kBias] || !problem[Operand::kDBias], "d_bias needs a bias");
  Require(problem[Operand::kSinks] || !problem[Operand::kDSinks], "d_sinks needs sinks");
}

void ValidateSequences(const Attention& problem) {
  const AttentionSignature& signature = problem.signature;
  if (problem[Operand::kPageTable]) {
    Require(!problem[Operand::kKOffsets],
            "page_table goes with kv_lengths, and not with cu_seqlens_k");
    Require(problem.page_size >= 1 && problem.page_size <= kMaxExtent,
            "the page size is {}; use 1 to {}", problem.page_size, kMaxExtent);
  }
  for (const Operand operand : {Operand::kQ, Operand::kK}) {
    const int64_t length = operand == Operand::kQ ? problem.queries : problem.keys;
    Require(!signature.IsRagged(operand) || problem.batch * length <= 2 * kMaxExtent,
            "{} has about {} tokens; use at most {}", Name(operand), problem.batch * length,
            kMaxExtent);
  }
  const auto [sequences, longest_queries, mean_keys, longest_keys] = problem.spread;
  Require(signature.IsRagged(Operand::kQ) || (sequences == 0 && longest_queries == 0),
          "sequences and max_sq go with cu_seqlens_q");
  Require(signature.has_uneven_keys() || (mean_keys == 0 && longest_keys == 0),
          "mean_sk and max_sk go with kv_lengths, cu_seqlens_k or page_size");
  Require(!signature.v_in_k || (signature.value_dim < signature.head_dim &&
                                signature.FormatOf(Operand::kK) == signature.FormatOf(Operand::kV)),
          "v_in_k needs a V of K's dtype with fewer columns");
}

void ValidatePositions(const Attention& problem) {
  Require(!problem[Operand::kDiagonal] || problem.causal != Causal::kTopLeft,
          "q_offset and causal=top_left both place the diagonal; use causal=True with q_offset");
  CheckedExtent("key_indices' last dim", problem.listed_keys);
  Require(problem.shared_prefix == 0 || problem[Operand::kPageTable],
          "shared_prefix goes with page_table");
  const bool resumes = static_cast<bool>(problem[Operand::kPrefixOut]);
  Require(resumes == static_cast<bool>(problem[Operand::kPrefixLse]) &&
              (!resumes || (problem[Operand::kPageTable] && !problem.signature.lists_keys())),
          "prefix_out goes with prefix_lse and page_table, and not with key_indices");
}

// The sum of clamp(first + i, 0, limit) for i in [0, count).
double ClampedRampSum(double first, double count, double limit) {
  const auto below = [&](double end) {
    const double rising = std::clamp(end, 0.0, limit);
    return rising * (rising - 1) / 2 + std::max(end - limit, 0.0) * limit;
  };
  return below(first + count) - below(first);
}

// Query 0's keys, before they are cut to those that exist. Each later query's are one further on.
KeySpan FirstBand(const Attention& problem) {
  const int64_t diagonal = problem.diagonal();
  const auto reach = [&](int64_t limit) {
    return limit == kNoLimit ? problem.keys + problem.queries + std::abs(diagonal) : limit;
  };
  const int64_t right = problem.causal == Causal::kNone ? reach(problem.window_right) : 0;
  return {diagonal - reach(problem.window_left), diagonal + right + 1};
}

}  // namespace

void RequireGradient(Operand operand, DType dtype) {
  Require(!HasHeadDim(operand) || SizeOf(dtype) > 1,
          "{} is {}, and {} has no gradient; use f32, f16 or bf16", Name(operand), Name(dtype),
          IsFp8(dtype) ? "fp8" : "a quantised format");
}

DType AttentionSignature::product_dtype() const {
  const auto has_range_of_f32 = [&](Operand operand) {
    return Info(operands[operand].dtype).exponent_bias == Info(DType::kF32).exponent_bias;
  };
  const bool lacks_range = !has_range_of_f32(Operand::kQ) &&
                           (has_range_of_f32(Operand::kK) || has_range_of_f32(Operand::kV));
  // An fp8 Q promises that K and V are not rounded on their way to a product.
  const bool lacks_digits =
      IsFp8(operands[Operand::kQ].dtype) &&
      (FormatOf(Operand::kK).has_scales() || FormatOf(Operand::kV).has_scales());
  return lacks_range || lacks_digits ? DType::kF32 : operands[Operand::kQ].dtype;
}

void AttentionSignature::SettleLayouts() {
  for (const Operand operand : {Operand::kK, Operand::kV}) {
    LayoutClass& layout = operands[operand].layout;
    if (IsRagged(operand) || IsPaged(operand)) layout = std::min(layout, LayoutClass::kRows);
  }
  if (v_in_k)
    operands[Operand::kV].layout = std::min(operands[Operand::kK].layout, LayoutClass::kRows);
}

void Attention::Validate() const {
  CheckedExtent("the batch", batch);
  CheckedExtent("q's head count", heads);
  CheckedExtent("k's head count", kv_heads);
  CheckedExtent("q's length", queries);
  CheckedExtent("k's length", keys);
  ValidateHeads(*this);
  ValidateBackward(*this);
  ValidateDTypes(*this);
  ValidateSequences(*this);
  ValidatePositions(*this);
  Require(!signature.dropout || !batch_invariant,
          "dropout differs from one batch entry to the next; drop it or batch_invariant");
  Require(AreAddressable(1.0 * batch * heads * std::max(queries, keys)),
          "a batch of {} with {} heads of {} queries and {} keys overflows 64-bit sizes", batch,
          heads, queries, keys);
}

void Attention::SettleAlignment(int bytes) {
  signature.aligned =
      bytes == 1 ||
      (signature.aligned && std::ranges::all_of(kMainOperands, [&](Operand operand) {
         return signature.RowBytes(operand) % signature.AlignmentOf(operand, bytes) == 0;
       }));
}

KeySpan VisibleKeys(const Attention& problem, int64_t first, int64_t last) {
  const KeySpan band = FirstBand(problem);
  return {std::clamp<int64_t>(band.begin + first, 0, problem.keys),
          std::clamp<int64_t>(band.end + last, 0, problem.keys)};
}

Attention WithListsAsSequences(Attention problem) {
  if (!problem.signature.lists_keys()) return problem;
  return {.signature = problem.signature,
          .softcap = problem.softcap,
          .batch_invariant = problem.batch_invariant,
          .batch = std::min(problem.batch * problem.queries, kMaxExtent),
          .heads = problem.heads,
          .kv_heads = problem.kv_heads,
          .queries = 1,
          .keys = std::min(problem.listed_keys, problem.keys),
          .page_size = problem.page_size,
          .listed_keys = problem.listed_keys};
}

double VisiblePairs(const Attention& problem) {
  if (problem.signature.lists_keys()) {
    return 1.0 * problem.batch * problem.heads * problem.queries *
           std::min(problem.listed_keys, problem.keys);
  }
  const KeySpan band = FirstBand(problem);
  const double per_head = ClampedRampSum(band.end, problem.queries, problem.keys) -
                          ClampedRampSum(band.begin, problem.queries, problem.keys);
  return per_head * problem.batch * problem.heads * VisibleShare(problem);
}

double Attention::Flops() const {
  // The backward pass needs the scores again, and two products for each of the forward pass's.
  const int dims = signature.head_dim + signature.value_dim;
  return 2 * VisiblePairs(*this) * (signature.backward ? signature.head_dim + 2 * dims : dims);
}

double Attention::LeastBytes() const {
  // Every query may have the same list.
  const double seen = signature.lists_keys() ? std::min(listed_keys, keys)
                                             : VisibleKeys(*this, 0, queries - 1).size();
  const double rows = static_cast<double>(batch) * heads * queries;
  const double kv_rows = seen * batch * kv_heads * VisibleShare(*this);
  double bytes = rows * (signature.RowBytes(Operand::kQ) + signature.RowBytes(Operand::kOut) +
                         signature.RowBytes(Operand::kLse)) +
                 kv_rows * signature.key_bytes();
  if (signature.backward) bytes *= 2;
  if (empty()) return bytes;
  // A mask or a bias may be shared by every batch entry and head.
  for (const Operand operand : {Operand::kMask, Operand::kBias}) {
    const auto [dtype, layout] = signature.operands[operand];
    bytes += SizeOf(dtype) *
             (layout == LayoutClass::kSharedRow ? seen : VisiblePairs(*this) / batch / heads);
  }
  return bytes;
}

}  // namespace jitattn
