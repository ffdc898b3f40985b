// The one argument of attention's kernels, on every target.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "compiler/launch/common_args.h"
#include "ir/modifiers/dropout.h"
#include "ir/problem/attention.h"
#include "ir/term/scalars.h"

namespace jitattn {

// A call may take several launches of its kernel.
enum class Phase : int32_t {
  kMain,        // The output, or dQ.
  kMap,         // The block map. The batch and the heads are then the map's.
  kClear,       // Zeros for d_bias, or for a relay.
  kStatistics,  // Of each row, for the backward pass.
  kKeys,        // dK, and dV too if the blueprint is fused.
  kValues,
  kKeyRanges,  // What the block map is built from, with the map's batch and heads.
  kSum,        // d_bias, from its copies.
  kCosts,      // What the work queue is sorted by, if that is too much for the next phase to find.
  kQueue,      // The work queue's order.
  kMaskMap,    // With that map's batch and heads, as kSunkProof has too.
  kMagnitudes,
  kSunkProof,
};

// See compiler/launch/work_queue.h.
struct QueueArgs {
  void* memory = nullptr;
  int32_t workers = 0;
  int32_t measurers = 0;  // The blocks of this launch that find costs.
};

// See compiler/launch/block_map.h.
struct MapArgs {
  void* key_ranges = nullptr;
  void* row_spans = nullptr;
  int32_t words = 0;  // In a row, after its header.
  int32_t kept = 0;   // It is written for the caller, and not for this call alone.
};

// See compiler/launch/mask_map.h.
struct MaskMapArgs {
  void* memory = nullptr;  // If it is null, every square must be taken to need the tensors.
  void* magnitudes = nullptr;
  int32_t entry_stride = 0;  // In cells.
  int32_t head_stride = 0;
  int32_t columns = 0;
  int32_t surveyors = 0;  // The warps of this launch.
  int32_t measurers = 0;  // Those of Phase::kMagnitudes.
  int32_t most_cells = 1 << 23;
  int32_t at_any_size = 0;  // For a check, which is too small to pay for a map.
};

// What a pass does with the gradient of each score.
enum class BiasTask : int32_t { kNothing, kStore, kAdd, kAddRowSums };

// See compiler/launch/bias_sums.h. The defaults but for head_groups give each block one work item.
struct BiasArgs {
  void* copies = nullptr;
  BiasTask task = BiasTask::kNothing;
  // If d_bias is summed over the batch, the slots of each part, counted through the whole batch.
  int32_t chunk = 0;
  // A block takes every so many of a sequence's work items, and every so many heads.
  int32_t ways = kMaxExtent;
  int32_t head_groups = 0;
  int32_t shares_heads = 0;  // d_bias is summed over the heads.
  int32_t folds_rows = 0;    // And over the rows, so a block's items add to the same few.
  std::array<int32_t, 3> copies_extents{};
};

// See compiler/kernels/backward/dq_relay.h.
struct RelayArgs {
  void* counters = nullptr;  // The next ticket, and then each work item's count of its steps.
  void* totals = nullptr;
  int32_t chunks = 0;    // Of kRelayChunkWords, in both.
  int32_t clearers = 0;  // The blocks that share those out.
  int32_t section = 0;   // The KV heads, counted through the batch, whose work items take turns.
};
inline constexpr int kRelayChunkWords = 4096;

// The sequences of a ragged batch that one launch serves, by their counts of queries.
struct CohortArgs {
  int32_t least_queries = 0;
  int32_t most_queries = kMaxExtent;
  int32_t is_short = 0;  // Each gets slots for the most queries, and not for its own.
};

// The leading keys that prefix_out has taken in. They fill whole pages of the owner's.
struct PrefixArgs {
  int32_t keys = 0;
  int32_t owner = 0;
  // An LSE loses its sum beside a large score. So unless this is 0, the prefix's LSE holds only the
  // maximum, and the sum lies so many floats further on.
  int32_t sums_offset = 0;
};

// They lie side by side for each row. compiler/kernels/backward/statistics.h explains the first
// two.
enum class Statistic : uint8_t {
  kShift,
  kMinusLog2Sum,  // This and the next are negated, so that each is a multiply-add's addend as it
                  // is.
  kMinusDelta,    // d_lse - d_out . out
};
inline constexpr int kStatistics = 3;

struct AttentionKernelArgs {
  PerOperand<TensorArg> tensors{};
  int32_t batch = 0;
  int32_t heads = 0;
  int32_t kv_heads = 0;
  // Of a sequence if dense, of the whole batch if ragged. If paged, what a row of the table holds.
  int32_t queries = 0;
  int32_t keys = 0;
  Divisor group;  // Query heads for each KV head.
  Divisor page_size;
  int32_t pages = 0;
  // How far into a sequence the mask and the bias reach.
  int32_t covered_queries = 0;
  int32_t covered_keys = 0;
  // All of d_bias is written. It may reach further, and is summed along an extent of 1.
  std::array<int32_t, 4> d_bias_extents{};
  int32_t window_left = 0;
  int32_t window_right = 0;
  float scale = 0;     // With the scales of Q and K that were given as numbers.
  float out_gain = 0;  // v_scale / out_scale, of those given as numbers, and dropout's gain.
  float softcap = 0;
  SplitArgs split;
  MapArgs map;
  QueueArgs queue;
  BiasArgs bias;
  RelayArgs relay;
  Phase phase = Phase::kMain;
  Dropout dropout;
  std::array<TensorArg, kMostTables> tables{};  // The modifiers'.
  TensorArg statistics;
  TensorArg seed;  // If it has data, it replaces dropout's.
  std::array<std::array<int32_t, kMostTableDims>, kMostTables> table_extents{};
  std::array<int32_t, kMostNumbers> numbers{};
  int32_t listed_keys = 0;
  int32_t q_offset = 0;  // Unless its tensor has data.
  CohortArgs cohort;
  PrefixArgs prefix;
  MaskMapArgs masks;
};

constexpr size_t OffsetOfTensor(Operand operand) {
  return offsetof(AttentionKernelArgs, tensors) + static_cast<size_t>(operand) * sizeof(TensorArg);
}

// Of each of kScalarArgs.
inline constexpr std::array kScalarOffsets = {offsetof(AttentionKernelArgs, window_left),
                                              offsetof(AttentionKernelArgs, window_right),
                                              offsetof(AttentionKernelArgs, softcap)};
static_assert(kScalarOffsets.size() == kScalarArgs.size());

// The fields that the problem decides, with its sequences all equal, and the default scale.
void SetDims(const Attention& problem, AttentionKernelArgs& args);

// As it is stored, by (batch, head, row, column), with ones past the operand's rank. A ragged
// operand is one batch entry, and a paged one has an entry for each page.
std::array<int64_t, 4> Extents(const AttentionSignature& signature, const AttentionKernelArgs& args,
                               Operand operand);

}  // namespace jitattn
