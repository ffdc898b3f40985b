// How attention is cut into work items and launches.
#pragma once

#include "compiler/contract/needs.h"
#include "compiler/launch/attention_args.h"
#include "compiler/launch/bias_sums.h"
#include "compiler/launch/block_map.h"
#include "compiler/launch/launch_plan.h"
#include "compiler/launch/mask_map.h"
#include "compiler/launch/row_blocks.h"

namespace jitattn {

// A split's part keeps a row's output, then its maximum and its sum, as f32.
inline constexpr int kPartialExtras = 2;

// The columns of a row that one warp of a GPU joins at a time. A short block has few rows and many
// parts, so it has short runs, which bring in more warps and leave room for more parts in flight.
inline int JoinedRun(const Blueprint& blueprint) { return blueprint.block_q < 64 ? 64 : 256; }

// How far apart two queries' rows are, for counting blocks. A query with a list of its own keys
// shares no block with another.
template <typename Int>
Int RowsForAQuery(const Int& group, const AttentionSignature& signature,
                  const Blueprint& blueprint) {
  const Int rows = blueprint.pack != 0 ? group : Int(1);
  const int size = blueprint.group_rows();
  return signature.lists_keys() ? (rows + (size - 1)) / size * size : rows;
}

// Blocks of queries, or if `transposed` of keys. `dims` are the arguments, as the host or as the
// kernel holds them.
template <typename Int>
RowBlocks<Int> ItemsOf(const auto& dims, const AttentionSignature& signature,
                       const Blueprint& blueprint, bool transposed = false) {
  const Int each = RowsForAQuery<Int>(dims.group.value, signature, blueprint);
  const Int rows = (transposed ? dims.keys : dims.queries) * each;
  RowBlocks<Int> items(dims.batch, blueprint.pack != 0 || transposed ? dims.kv_heads : dims.heads,
                       rows, blueprint.group_rows(),
                       signature.IsRagged(transposed ? Operand::kK : Operand::kQ),
                       blueprint.groups());
  if (items.ragged && !signature.backward && !transposed)
    items.KeepToShort(dims.cohort.is_short, dims.batch, rows, dims.cohort.most_queries * each);
  return items;
}

// The strips of a relay's totals, with the whole batch's queries end to end in each head.
template <typename Int>
RowBlocks<Int> RelayedStrips(const auto& dims, const Int& queries) {
  return {dims.batch, dims.heads, queries, kRelayedRows, /*is_ragged=*/true};
}

// The rows of d_bias that each block zeroes.
template <typename Int>
RowBlocks<Int> ClearedRows(const auto& dims) {
  const auto& extents = dims.d_bias_extents;
  return {extents[0], extents[1], extents[2], /*block_rows=*/16};
}

// The elements of d_bias whose copies each block sums.
inline constexpr int kSummedRun = 128;

// By whose items a kernel of this blueprint writes its block map, or what that is built from.
inline Blueprint MapBlueprint(const Blueprint& blueprint, int rows) {
  return {.block_q = rows, .persistent = blueprint.persistent};
}

class AttentionGrid {
 public:
  // The problem and the blueprint must outlive it.
  AttentionGrid(const Attention& problem, const AttentionKernelArgs& args,
                const Blueprint& blueprint, int cores);
  // For a batch of equal sequences.
  AttentionGrid(const Attention& problem, const Blueprint& blueprint, int cores);

  const SplitArgs& split() const { return split_; }
  size_t workspace_bytes() const;
  // Enough for these lengths, however a call with them is split.
  size_t most_workspace_bytes() const;
  double PaddedFlops(int lanes) const;
  int Joiners(const LaunchShape& shape) const;
  // Of a launch that walks the keys for each block of queries, or if `transposed` the reverse.
  BlockOrder OrderOf(bool transposed) const;

  LaunchPlan Plan(const AttentionKernelArgs& given, const LaunchShape& shape,
                  const Hardware& hardware) const;

 private:
  int partial_bytes() const;
  int64_t MostPartialRows() const;
  void ChooseSplit(const AttentionKernelArgs& args);
  size_t fixed_bytes() const {
    return map_bytes_ + key_ranges_bytes_ + row_spans_bytes_ + queue_bytes_ + statistics_bytes_ +
           counters_bytes_ + totals_bytes_ + mask_map_bytes_ + magnitudes_bytes_;
  }
  void Add(LaunchPlan& plan, const AttentionKernelArgs& args, int64_t blocks, double work,
           const BlockOrder& order = {}) const;
  void AddMap(LaunchPlan& plan, AttentionKernelArgs args, const Hardware& hardware,
              double work) const;
  int MostSurveyingBlocks() const;
  size_t MagnitudesBytes() const;
  // Sets the arguments by which later launches read the map.
  void AddMaskMap(LaunchPlan& plan, AttentionKernelArgs& args, double work) const;
  void AddRelay(LaunchPlan& plan, AttentionKernelArgs args, double work) const;
  void AddQueue(LaunchPlan& plan, AttentionKernelArgs args, const LaunchShape& shape) const;
  void AddBackward(LaunchPlan& plan, AttentionKernelArgs args, double work) const;

  const Attention& problem_;
  const Blueprint& blueprint_;
  int cores_;
  int64_t items_;
  int64_t query_slots_;
  int64_t key_slots_;
  std::optional<BiasSums> bias_;
  MaskMapShape mask_map_;
  // The parts of the workspace, in order. After them come d_bias's copies or the split's parts.
  size_t map_bytes_ = 0;  // Unless the call brings its own.
  size_t key_ranges_bytes_ = 0;
  size_t row_spans_bytes_ = 0;
  size_t queue_bytes_ = 0;
  size_t statistics_bytes_;
  size_t counters_bytes_ = 0;  // This and the next are a relay's.
  size_t totals_bytes_ = 0;
  size_t mask_map_bytes_ = 0;  // Unless the call is too small for one.
  size_t magnitudes_bytes_ = 0;
  SplitArgs split_;
};

// Whether some count or position would pass 32 bits.
std::optional<std::string> WhyTooLarge(const Attention& problem, const Blueprint& blueprint);

}  // namespace jitattn
