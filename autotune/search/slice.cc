#include "autotune/search/slice.h"

#include "support/integers.h"

namespace jitattn {
namespace {

constexpr double kLeastSeconds = 0.05;
constexpr double kBytesPastAnyCache = 1 << 30;
constexpr double kMostIdling = 1.03;
// A part's time is corrected by the model, so it may idle more.
constexpr double kMostIdlingOfAPart = 1.15;

Attention WithHalfTheBatch(Attention problem) {
  problem.batch = CeilDiv(problem.batch, 2);
  problem.spread.sequences = CeilDiv(problem.spread.sequences, 2);
  return problem;
}

Attention WithHalfTheKvHeads(Attention problem) {
  const int64_t group = problem.group();
  problem.kv_heads = CeilDiv(problem.kv_heads, 2);
  problem.heads = group * problem.kv_heads;
  return problem;
}

Attention Halved(const Attention& problem) {
  // Half of an uneven batch would be more uneven, if it kept the longest sequence.
  const bool by_batch = problem.batch > 1 && (problem.is_even() || problem.kv_heads == 1);
  return by_batch ? WithHalfTheBatch(problem) : WithHalfTheKvHeads(problem);
}

Attention WithoutIdleKeys(Attention problem) {
  Spread& spread = problem.spread;
  if (spread.mean_keys > 0) problem.keys = std::exchange(spread.mean_keys, 0);
  // These depend on the positions, and every key has a gradient.
  if (problem.modifiers != nullptr || problem[Operand::kDiagonal] ||
      problem.signature.lists_keys() || problem.signature.backward) {
    return problem;
  }
  Attention longest = problem;
  longest.queries = std::max<int64_t>(problem.queries, spread.longest_queries);
  longest.keys = std::max<int64_t>(problem.keys, spread.longest_keys);
  const int64_t seen = VisibleKeys(longest, 0, longest.queries - 1).size();
  if (problem.empty() || 2 * seen > longest.keys) return problem;
  problem.keys = std::min(problem.keys, seen);
  spread.longest_keys = spread.longest_keys > 0 && problem.keys < seen ? seen : 0;
  return problem;
}

// In the order in which they change a call's nature. Each reads and writes a part of its tensors.
std::vector<Attention> HalvesOfCall(const Attention& call) {
  constexpr int64_t kLong = 512;
  std::vector<Attention> halves;
  const bool ragged = call.signature.IsRagged(Operand::kQ);
  if (call.kv_heads > 1) halves.push_back(WithHalfTheKvHeads(call));
  if (call.batch > 1 && !ragged) halves.push_back(WithHalfTheBatch(call));
  if (call.group() > 1 && call.kv_heads == 1 && call.queries >= kLong)
    halves.emplace_back(call).heads = CeilDiv(call.heads, 2);
  // A mask may show much more of one part than of the whole.
  if (ragged || HasMaskModifier(call) || call[Operand::kDiagonal] || call.queries <= kLong)
    return halves;
  Attention& shorter = halves.emplace_back(call);
  shorter.queries = CeilDiv(call.queries, 2);
  if (!call.signature.has_uneven_keys() && !call.signature.lists_keys() && call.keys > 2 * kLong)
    shorter.keys = CeilDiv(call.keys, 2);
  return halves;
}

double SecondsForAHead(const Attention& problem, const Model& model, const Blueprint& blueprint) {
  return model.Estimate(problem, blueprint) / problem.batch / problem.heads;
}

}  // namespace

Problem Slice(const Problem& whole, const Model& model, const std::vector<Blueprint>& ranked) {
  if (whole.attention() == nullptr) return whole;
  const Attention problem = WithoutIdleKeys(*whole.attention());
  Attention slice = problem;
  while (!slice.empty() && slice.batch * slice.kv_heads > 1) {
    const Attention half = Halved(slice);
    const bool small = model.Estimate(half, ranked.front()) < kLeastSeconds &&
                       half.LeastBytes() < kBytesPastAnyCache;
    const auto idles = [&](const Blueprint& blueprint) {
      return SecondsForAHead(half, model, blueprint) >
             kMostIdling * SecondsForAHead(problem, model, blueprint);
    };
    if (small || std::ranges::any_of(ranked, idles)) break;
    slice = half;
  }
  return slice;
}

std::optional<Attention> PartOfCall(const Attention& whole, double share, const Model& model,
                                    const Blueprint& one, const Blueprint& other) {
  const double flops = whole.Flops();
  if (flops == 0) return std::nullopt;
  const double seconds = model.Estimate(whole, one) + model.Estimate(whole, other);
  const auto fills_the_device = [&](const Attention& part) {
    return model.Estimate(part, one) + model.Estimate(part, other) <=
           kMostIdlingOfAPart * seconds * part.Flops() / flops;
  };
  // The leading sequences may be the longest.
  const double unevenness =
      std::max(1.0, 1.0 * whole.spread.longest_keys / std::max<int64_t>(whole.keys, 1));
  Attention part = whole;
  while (part.Flops() * (part.batch < whole.batch ? unevenness : 1) > share * flops) {
    const std::vector<Attention> halves = HalvesOfCall(part);
    const auto half = std::ranges::find_if(halves, fills_the_device);
    if (half == halves.end()) return std::nullopt;
    part = *half;
  }
  return part;
}

}  // namespace jitattn
