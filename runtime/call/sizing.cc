#include "runtime/call/sizing.h"

#include <cmath>

#include "support/integers.h"

namespace jitattn {

void SetSizes(Attention& problem, const Room& room, const Hints& hints,
              const std::optional<Lengths>& lengths) {
  const AttentionSignature& signature = problem.signature;
  const bool ragged = signature.IsRagged(Operand::kQ) && room.queries > 0;
  problem.batch = room.sequences;
  problem.queries = room.queries;
  problem.keys = room.keys;
  if (!ragged && !signature.has_uneven_keys()) return;

  const int64_t sequences = std::max<int64_t>(room.sequences, 1);
  if (signature.IsRagged(Operand::kK)) problem.keys = CeilDiv(room.keys, sequences);
  const int64_t all_keys = problem.keys * sequences;
  if (signature.has_uneven_keys() && hints.keys > 0) {
    problem.keys = std::min(hints.keys, room.keys);
  } else if (signature.has_uneven_keys() && lengths) {
    // Those of the average query.
    const double keys = std::ceil(lengths->pairs / std::max<int64_t>(lengths->queries, 1));
    problem.keys = std::min<int64_t>(std::max(keys, 1.0), room.keys);
  }
  const int64_t longest = std::min(
      hints.queries == 0 && lengths ? lengths->longest_queries : hints.queries, room.queries);
  if (ragged) {
    // Where prefill and decode are mixed, the kernel is a compromise between them.
    const double mean = CeilDiv(room.queries, sequences);
    problem.queries = std::sqrt(mean * std::max<double>(longest, mean));
    problem.batch = CeilDiv(room.queries, problem.queries);
    if (signature.IsRagged(Operand::kK))
      problem.keys = std::min(problem.keys, kMaxExtent / problem.batch);
  }
  const bool knows_keys = signature.IsRagged(Operand::kK);
  problem.spread = SpreadOf(problem, room,
                            {.longest_queries = longest,
                             .keys = knows_keys ? all_keys : problem.keys * sequences,
                             .longest_keys = std::min(hints.keys, room.keys)});
}

Spread SpreadOf(const Attention& problem, const Room& room, const Lengths& lengths) {
  Spread spread;
  if (room.sequences == 0 || room.queries == 0) return spread;
  if (problem.signature.IsRagged(Operand::kQ)) {
    if (room.sequences != problem.batch) spread.sequences = room.sequences;
    if (lengths.longest_queries > problem.queries) spread.longest_queries = lengths.longest_queries;
  }
  if (problem.signature.has_uneven_keys() && problem.keys > 0) {
    const int64_t mean = std::max<int64_t>(CeilDiv(lengths.keys, room.sequences), 1);
    if (mean != problem.keys) spread.mean_keys = mean;
    if (lengths.longest_keys > mean) spread.longest_keys = lengths.longest_keys;
  }
  return spread;
}

}  // namespace jitattn
