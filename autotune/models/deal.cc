#include "autotune/models/deal.h"

#include <cmath>

#include "support/integers.h"

namespace jitattn {
namespace {

// Guesses: the launch that sorts a queue, and what its order and its lookups cost the main one.
constexpr double kSortSeconds = 6e-6;
constexpr double kQueueShare = 0.005;
// Taken in no order, the last items to start run on for about this much of their spread.
constexpr double kOverhang = 0.7;

// How many times the problem's keys the longest sequence has.
double Stretch(const Attention& problem) {
  constexpr double kWithoutHints = 2;
  const Spread& spread = problem.spread;
  if (problem.window_left != kNoLimit) return 1;
  if (spread.longest_keys > 0) return std::max(1.0 * spread.longest_keys / problem.keys, 1.0);
  // With no hint, a ragged batch's keys are their mean, and any other's are their most.
  return problem.signature.IsRagged(Operand::kK) ? kWithoutHints : 1;
}

}  // namespace

bool HasUnevenItems(const Attention& problem) {
  return !problem.signature.backward && problem.keys > 0 &&
         (problem.signature.may_be_uneven() || problem.causal != Causal::kNone ||
          problem.window_left != kNoLimit || problem.window_right != kNoLimit);
}

double DealSeconds(const Attention& problem, const Blueprint& blueprint, const Items& items) {
  const double share = items.count * items.mean_seconds / items.sms;
  const bool differ = problem.signature.may_be_uneven();
  // A split shares out the longest items itself.
  const bool is_dealt = HasUnevenItems(problem) && blueprint.split == 0;
  const double longest = items.longest_seconds * (is_dealt ? Stretch(problem) : 1);
  const double straggling = std::max(longest - std::max(share, items.longest_seconds), 0.0);
  if (blueprint.queue != 0) return straggling + kSortSeconds + kQueueShare * share;
  // Each sequence of a ragged batch ends in a short item.
  const double count =
      items.count + (problem.signature.IsRagged(Operand::kQ) ? problem.batch * problem.heads : 0);
  if (!is_dealt || longest == 0 || count <= items.sms * items.resident) return straggling;

  const double range = items.resident * (longest - (differ ? 0 : items.shortest_seconds));
  const double overhang = kOverhang * std::min(share, range);
  if (blueprint.persistent == 0) return straggling + overhang;
  // A block that is dealt its items beforehand gathers their differences, as in a random walk.
  if (differ) return straggling + overhang * std::sqrt(1 + share / longest);
  // Even sequences are dealt in pairs, which are equal if each head has a whole number of them.
  const int64_t rows = problem.queries * (blueprint.pack != 0 ? problem.group() : 1);
  const bool pairs_up = CeilDiv(rows, blueprint.block_q) % 2 == 0;
  const double paired = std::ceil(items.count / 2 / items.sms) * 2 * items.mean_seconds;
  return std::max(paired - std::max(share, longest), pairs_up ? 0 : overhang);
}

}  // namespace jitattn
