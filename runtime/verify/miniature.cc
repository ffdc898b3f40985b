#include "runtime/verify/miniature.h"

#include "compiler/launch/append_grid.h"
#include "compiler/launch/mask_map.h"

namespace jitattn {
namespace {

// So many rows of a stream fill every ring of buffers. An mbarrier's parity comes back only after
// two laps.
int RoundOf(const Blueprint& blueprint, bool thorough) {
  const int laps = thorough && (blueprint.has_producer() || blueprint.tma != 0) ? 2 : 1;
  return laps * blueprint.stages * blueprint.block_k;
}

Attention Shrunk(Attention small, const Blueprint& blueprint, bool thorough) {
  small.batch = small.kv_heads = 1;
  small.heads = 2;
  small.spread = {};
  small.queries = blueprint.block_q + 3;
  small.keys = RoundOf(blueprint, thorough) + blueprint.block_k + 5;
  // Half of the keys will be hidden, and a quarter must make a square.
  if (TakesMaskMap(small.signature))
    small.keys = std::max<int64_t>(small.keys * (thorough || blueprint.lanes > 1 ? 2 : 1),
                                   4 * kMapBlock + 5);
  if (blueprint.split != 0) {
    // Enough to be split.
    small.queries = 2;
    small.keys = std::max<int64_t>(517, thorough ? 2 * small.keys : 0);
  }
  small.q_offset.reset();
  if (small.signature.lists_keys()) {
    small.queries = 2;
    small.listed_keys = std::exchange(small.keys, 2 * small.keys + 1);
  }
  if (!thorough) return small;
  // The backward pass walks the queries too, and from the top left only late ones see many keys.
  const bool backward = small.signature.backward;
  if (backward) small.keys = std::max<int64_t>(small.keys, blueprint.block_q + 5);
  if (backward || small.causal == Causal::kTopLeft)
    small.queries = std::max(small.queries, small.keys - 2);
  // One kernel serves every size of window, so it may have one that spans the ring.
  if (small.window_left != kNoLimit)
    small.window_left = std::max<int64_t>(small.keys - blueprint.block_k / 2 - 5, 1);
  return small;
}

Merge Shrunk(const Merge& problem, const Blueprint& blueprint, bool /*thorough*/) {
  return {.signature = problem.signature, .heads = 2, .rows = blueprint.block_q + 3, .parts = 3};
}

Append Shrunk(const Append& problem, const Blueprint& /*blueprint*/, bool /*thorough*/) {
  return {.signature = problem.signature, .heads = 3, .rows = kAppendedRowsInABlock / 2};
}

Matmul Shrunk(const Matmul& problem, const Blueprint& blueprint, bool thorough) {
  const int round = RoundOf(blueprint, thorough);
  const int tail = problem.signature.aligned ? kAlignedElements : 3;
  const int depth =
      blueprint.split != 0 ? 2 * std::max(kLeastPartRows, thorough ? round + tail : 0) : round;
  Matmul small{problem.signature};
  small.partition[Dim::kM] = {blueprint.block_q + tail};
  small.partition[Dim::kN] = {blueprint.block_n + tail, tail};
  small.partition[Dim::kK] = {depth + tail, tail};
  return small;
}

}  // namespace

Problem Miniature(const Problem& problem, const Blueprint& blueprint, const Device& device) {
  const bool thorough = device.traits().measures && device.traits().asynchronous;
  return Match(problem,
               [&](const auto& each) { return Problem(Shrunk(each, blueprint, thorough)); });
}

}  // namespace jitattn
