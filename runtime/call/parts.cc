#include "runtime/call/parts.h"

#include "runtime/call/sequences.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using enum Operand;

// A decode step, with any draft tokens, has no more.
constexpr int kMostShortQueries = 8;
constexpr CohortArgs kShort{.most_queries = kMostShortQueries, .is_short = 1};
constexpr CohortArgs kLong{.least_queries = kMostShortQueries + 1};
constexpr size_t kCarriedAlignment = 256;

// Whether a score depends on nothing but its query and its key, as long as the key is earlier.
bool MayShare(const Attention& problem, const AttentionKernelArgs& args) {
  const auto by_sequence = [&](Operand scale) { return args.tensors[scale].strides[0] != 0; };
  return problem[kPageTable] && problem[kKvLengths] && args.batch > 1 && !problem[kPrefixOut] &&
         !problem[kMask] && !problem[kBias] && !problem[kSlopes] && !problem[kKeyIndices] &&
         !problem[kDiagonal] && problem.modifiers == nullptr && !problem.signature.dropout &&
         problem.causal != Causal::kTopLeft && problem.window_left == kNoLimit &&
         problem.window_right == kNoLimit && !problem.batch_invariant && !by_sequence(kQScale) &&
         !by_sequence(kKScale);
}

// Whether the short sequences would waste a few percent of the call in the long ones' tiles, and
// more time than a launch takes.
bool IsWorthParting(const Attention& problem, const Lengths& brief, const Lengths& lengthy) {
  constexpr double kPairsForAKey = 1600;
  constexpr int64_t kLeastKeys = 4096;
  return lengthy.sequences > 0 && brief.keys * problem.heads >= kLeastKeys &&
         brief.keys * kPairsForAKey >= lengthy.pairs;
}

// As few long sequences as can hold the tokens, and one query in each of the others.
std::optional<std::array<Lengths, 2>> GuessCohorts(const Attention& problem,
                                                   const AttentionKernelArgs& args,
                                                   const Hints& hints) {
  const int64_t sequences = args.batch;
  const int64_t tokens = args.queries;
  // Without a cache, a sequence with few queries has as few keys.
  const bool has_cache = problem[kKvLengths] || !problem[kKOffsets] || args.keys > tokens;
  const bool may_mix = hints.queries > 0
                           ? hints.queries > kMostShortQueries && tokens < hints.queries * sequences
                           : tokens > kMostShortQueries * sequences;
  if (!has_cache || !may_mix || sequences < 2 || tokens <= sequences) return std::nullopt;
  const int64_t spare = tokens - sequences;
  const int64_t longest = hints.queries > 0 ? std::min(hints.queries, spare + 1) : spare + 1;
  const int64_t count = std::min(CeilDiv(spare, longest - 1), sequences - 1);
  const auto cohort = [&](int64_t members, int64_t queries, int64_t most) {
    return Lengths{.sequences = members,
                   .queries = queries,
                   .longest_queries = most,
                   .keys = members * args.keys / sequences};
  };
  return {{cohort(sequences - count, sequences - count, 1), cohort(count, spare + count, longest)}};
}

void DropPrefixKeys(Attention& problem, int64_t keys) {
  problem.keys = std::max<int64_t>(problem.keys - keys, 1);
  for (int32_t* some : {&problem.spread.mean_keys, &problem.spread.longest_keys}) {
    if (*some > 0) *some = std::max<int64_t>(*some - keys, 1);
  }
}

AttentionKernelArgs WithQueriesInARow(const Attention& problem) {
  AttentionKernelArgs args;
  SetDims(problem, args);
  args.tensors[kQ].strides = {args.queries, 0, 1};
  return args;
}

}  // namespace

void FindSharedPrefix(Attention& problem, AttentionKernelArgs& args) {
  // Reading less again takes no longer than another launch.
  constexpr double kLeastSavedBytes = 1 << 20;
  constexpr int kLeastKeys = 128;
  if (!problem[kPageTable] || args.tensors[kPageTable].data == nullptr) return;
  const bool hinted = std::exchange(problem.shared_prefix, 0) > 0;
  if (!MayShare(problem, args)) return;
  const PrefixArgs found = SharedPages(problem, args);
  if (!hinted) {
    if (found.keys < kLeastKeys) return;
    // A long sequence's own queries share its reads already.
    const double readers = MeasureCohort(problem, args, kShort).sequences - 1;
    if (readers * found.keys * args.kv_heads * problem.signature.key_bytes() < kLeastSavedBytes)
      return;
  }
  args.prefix = found;
  problem.shared_prefix = found.keys;
}

Parts::Parts(const Attention& problem, const AttentionKernelArgs& args, const Hints& hints,
             bool readable) {
  const bool may_mix = problem[kQOffsets] && !problem.signature.backward && !problem.has_map() &&
                       !problem.signature.lists_keys() && !problem.batch_invariant;
  if ((!may_mix && problem.shared_prefix == 0) || problem.empty()) return;
  Part rest{Part::kEverySequence, problem, args};
  rest.problem.shared_prefix = 0;
  rest.args.prefix.keys = problem.shared_prefix;
  if (problem.shared_prefix > 0 && MayShare(problem, args)) AddPrefix(rest);
  if (!(may_mix && AddCohorts(rest, hints, readable)) && !empty()) push_back(rest);
  if (carried_bytes_ == 0) return;
  for (Part& part : *this) {
    if (part.kind != Part::kPrefix) DropPrefixKeys(part.problem, rest.args.prefix.keys);
  }
}

Parts::Parts(const Attention& problem)
    : Parts(problem, WithQueriesInARow(problem), {.queries = 1}, /*readable=*/false) {}

void Parts::AddPrefix(Part& rest) {
  AttentionKernelArgs& later = rest.args;
  later.prefix.keys -= later.prefix.keys % later.page_size.value;
  if (later.prefix.keys == 0) return;
  Part part = rest;
  part.kind = Part::kPrefix;
  auto& [kind, problem, args] = part;

  // The prefix's rows are the tokens, or else the sequences, whose queries then pass for heads.
  const auto [of_entry, of_head, of_query, of_column] = later.tensors[kQ].strides;
  const bool ragged = static_cast<bool>(problem[kQOffsets]);
  const int64_t entries = ragged ? 1 : later.batch;
  const int64_t queries = later.queries;
  const bool by_token = ragged || queries == 1 || of_entry == queries * of_query;
  if (!by_token && ((later.heads > 1 && of_head != queries * of_query) || problem[kQScale])) return;
  if (1.0 * entries * queries * later.heads > kMaxExtent) return;
  problem.heads *= by_token ? 1 : queries;
  problem.queries = by_token ? entries * queries : entries;
  args.tensors[kQ].strides = {0, by_token ? of_head : of_query,
                              by_token && queries > 1 ? of_query : of_entry, of_column};

  const int64_t width = problem.signature.value_dim;
  const int64_t of_row = problem.heads;
  const auto carry = [&](Operand result, Operand carried, int64_t columns) {
    problem.signature.operands[result] = rest.problem.signature.operands[carried] = {
        DType::kF32, ClassifyLayout(result, 2, 2, 2, 1)};
    args.tensors[result] = {nullptr, {0, columns, of_row * columns, 1}};
    later.tensors[carried] = {
        nullptr,
        by_token ? std::array<int64_t, 4>{queries * of_row * columns, columns, of_row * columns, 1}
                 : std::array<int64_t, 4>{of_row * columns, queries * columns, columns, 1}};
  };
  carry(kOut, kPrefixOut, width);
  carry(kLse, kPrefixLse, 1);
  const size_t lse_bytes = problem.queries * of_row * sizeof(float);
  lse_offset_ = RoundUp(lse_bytes * width, kCarriedAlignment);
  carried_bytes_ = lse_offset_ + RoundUp(2 * lse_bytes, kCarriedAlignment);
  args.prefix.sums_offset = later.prefix.sums_offset = problem.queries * of_row;

  for (const Operand operand : {kKvLengths, kQOffsets, kSinks, kVScale, kOutScale})
    problem.signature.operands[operand] = {};
  problem.causal = Causal::kNone;
  problem.spread = {};
  problem.batch = args.batch = 1;
  problem.keys = args.keys = later.prefix.keys;
  args.heads = problem.heads;
  args.group = Divisor(problem.group());
  args.queries = problem.queries;
  args.out_gain = 1;
  TensorArg& table = args.tensors[kPageTable];
  table.data = static_cast<char*>(table.data) +
               later.prefix.owner * table.strides[0] * SizeOf(problem[kPageTable].dtype);
  push_back(part);
}

bool Parts::AddCohorts(const Part& whole, const Hints& hints, bool readable) {
  const auto& [kind, problem, args] = whole;
  std::optional<std::array<Lengths, 2>> cohorts;
  if (readable) {
    cohorts = {MeasureCohort(problem, args, kShort), MeasureCohort(problem, args, kLong)};
    if (!IsWorthParting(problem, cohorts->front(), cohorts->back())) return false;
  } else if (cohorts = GuessCohorts(problem, args, hints); !cohorts) {
    return false;
  }
  for (const bool is_short : {false, true}) {
    const Lengths& lengths = is_short ? cohorts->front() : cohorts->back();
    Part& part = emplace_back(whole);
    part.kind = is_short ? Part::kShort : Part::kLong;
    part.args.cohort = is_short ? kShort : kLong;
    if (readable && is_short) part.args.cohort.most_queries = lengths.longest_queries;
    if (readable && !is_short)
      part.args.cohort.least_queries = cohorts->front().longest_queries + 1;
    const Room room{lengths.sequences, lengths.queries,
                    problem[kKOffsets] ? lengths.keys : args.keys};
    SetSizes(part.problem, room, {lengths.longest_queries, readable ? 0 : hints.keys},
             readable ? std::optional(lengths) : std::nullopt);
    if (readable) part.problem.spread = SpreadOf(part.problem, room, lengths);
  }
  return true;
}

void Parts::CarryIn(void* memory) {
  if (carried_bytes_ == 0) return;
  for (Part& part : *this) {
    const bool writes = part.kind == Part::kPrefix;
    part.args.tensors[writes ? kOut : kPrefixOut].data = memory;
    part.args.tensors[writes ? kLse : kPrefixLse].data = static_cast<char*>(memory) + lse_offset_;
  }
}

}  // namespace jitattn
