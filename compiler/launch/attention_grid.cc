#include "compiler/launch/attention_grid.h"

#include <algorithm>

#include "compiler/launch/relay_section.h"
#include "compiler/launch/scheduler.h"
#include "compiler/launch/thread_deal.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// Lengths that only the device knows may hide one long sequence among short ones.
constexpr int kPartsForStragglers = 16;

// A part reads its queries again, and its sums are read back. This keeps both to a few percent of
// the K and V that it reads, unless it has so many rows that it would leave the device idle.
int64_t LeastPartKeys(const AttentionSignature& signature, int rows, int partial_bytes) {
  // Lists and prefixes make each part read indices too, which take half of that allowance.
  const bool reads_indices = signature.lists_keys() || signature.operands[Operand::kPrefixOut];
  const int times_as_much = reads_indices ? 80 : 40;
  const int overhead = std::min(rows, 16) * (partial_bytes + signature.RowBytes(Operand::kQ));
  return std::max(kLeastPartRows, times_as_much * overhead / signature.key_bytes());
}

// The count nearest to `usual`, fewer first, whose blocks keep nine tenths of a CPU's threads busy.
int64_t PartsThatFit(int64_t items, int64_t keys, int block_k, int threads, int64_t usual,
                     int64_t most) {
  const auto fits = [&](int64_t parts) {
    const int64_t part_keys = std::min(RoundUp(CeilDiv(keys, parts), block_k), keys);
    return 1.0 * items * keys >= 0.9 * part_keys * RoundUp(items * parts, threads);
  };
  for (int64_t parts = usual; parts > 0; --parts) {
    if (fits(parts)) return parts;
  }
  for (int64_t parts = usual + 1; parts <= most; ++parts) {
    if (fits(parts)) return parts;
  }
  return std::max(usual, std::min(most, threads / items));
}

size_t Aligned(size_t bytes) { return RoundUp<size_t>(bytes, 64); }

size_t StatisticsBytes(const Attention& problem, const AttentionKernelArgs& args) {
  if (!problem.signature.backward) return 0;
  const auto [batch, heads, rows, columns] = Extents(problem.signature, args, Operand::kLse);
  return Aligned(batch * heads * rows * kStatistics * sizeof(float));
}

AttentionKernelArgs DimsOf(const Attention& problem) {
  AttentionKernelArgs args;
  SetDims(problem, args);
  return args;
}

int64_t PlacesOf(const Attention& problem, const AttentionKernelArgs& args,
                 const Blueprint& blueprint) {
  return WorkQueue::PlacesOf(ItemsOf<int64_t>(args, problem.signature, blueprint));
}

// For a launch that writes a map, which visits only the entries and heads that it tells apart.
void NarrowToAMap(const AttentionSignature& signature, int64_t entries, int64_t heads,
                  AttentionKernelArgs& args) {
  args.heads = args.kv_heads = heads;
  args.group = Divisor(1);
  if (!signature.IsRagged(Operand::kQ)) args.batch = entries;
}

void WriteTensorMaps(const Attention& problem, const AttentionKernelArgs& args,
                     const LaunchShape& shape, const TensorMapWriter& writer, LaunchPlan& plan) {
  using enum Operand;
  // As the Needs list them.
  constexpr std::array kOfBackward = {kQ, kDOut, kK, kV, kDQ, kDK, kDV};
  for (int i = 0; i < shape.tensor_maps; ++i) {
    const Operand operand = problem.signature.backward ? kOfBackward.at(i) : kMainOperands.at(i);
    writer.WriteTensorMap(
        {shape.boxes[i], args.tensors[operand], Extents(problem.signature, args, operand),
         SizeOf(problem[operand].dtype)},
        plan.tensor_maps[i].data());
  }
}

}  // namespace

AttentionGrid::AttentionGrid(const Attention& problem, const AttentionKernelArgs& args,
                             const Blueprint& blueprint, int cores)
    : problem_(problem),
      blueprint_(blueprint),
      cores_(cores),
      items_(ItemsOf<int64_t>(args, problem.signature, blueprint).count()),
      query_slots_(ItemsOf<int64_t>(args, problem.signature, blueprint).slots),
      key_slots_(problem.signature.backward
                     ? ItemsOf<int64_t>(args, problem.signature, blueprint, true).slots
                     : 0),
      mask_map_(problem, args),
      statistics_bytes_(StatisticsBytes(problem, args)) {
  if (problem.has_map()) {
    const bool builds = args.tensors[Operand::kBlockMap].data == nullptr;
    if (builds) map_bytes_ = Aligned(MostMapWords(problem, args) * sizeof(int32_t));
    if (builds || args.phase == Phase::kMap)
      key_ranges_bytes_ = Aligned(KeyRangesBytes(problem, args));
    row_spans_bytes_ = Aligned(RowSpansBytes(problem, args));
  }
  if (mask_map_.cells() > 0 && IsWorthAMaskMap(problem, args, blueprint)) {
    mask_map_bytes_ = Aligned(mask_map_.bytes());
    if (IsWorthASunkProof(problem, args)) magnitudes_bytes_ = MagnitudesBytes();
  }
  if (problem[Operand::kDBias] && !problem.empty() &&
      std::ranges::count(args.d_bias_extents, 0) == 0) {
    bias_.emplace(problem.signature, args, blueprint, cores);
  }
  if (blueprint.relay != 0) {
    constexpr size_t kChunk = kRelayChunkWords * sizeof(float);
    const int64_t of_keys = ItemsOf<int64_t>(args, problem.signature, blueprint, true).count();
    const auto [batch, heads, rows, columns] = Extents(problem.signature, args, Operand::kDQ);
    counters_bytes_ = RoundUp((1 + of_keys) * sizeof(int32_t), kChunk);
    totals_bytes_ = RoundUp(RelayedStrips<int64_t>(args, batch * rows).count() * kRelayedRows *
                                RoundUp<int64_t>(columns, kRelayedColumns) * sizeof(float),
                            kChunk);
  }
  if (blueprint.queue != 0)
    queue_bytes_ = Aligned(WorkQueue::Bytes(PlacesOf(problem, args, blueprint)));
  if (blueprint.split != 0 && items_ > 0 && args.queries > 0) ChooseSplit(args);
}

AttentionGrid::AttentionGrid(const Attention& problem, const Blueprint& blueprint, int cores)
    : AttentionGrid(problem, DimsOf(problem), blueprint, cores) {}

int AttentionGrid::partial_bytes() const {
  return (problem_.signature.value_dim + kPartialExtras) * sizeof(float);
}

int64_t AttentionGrid::MostPartialRows() const {
  constexpr int kLeastRows = 4096;
  return std::max<int64_t>(int64_t{2} * blueprint_.split * cores_ * blueprint_.block_q, kLeastRows);
}

void AttentionGrid::ChooseSplit(const AttentionKernelArgs& args) {
  const AttentionSignature& signature = problem_.signature;
  const int64_t queries =
      signature.lists_keys() ? 1 : std::min(args.queries, args.cohort.most_queries);
  const int64_t rows = queries * (blueprint_.pack != 0 ? args.group.value : 1);
  split_.rows = std::min<int64_t>(rows, blueprint_.group_rows());
  const int64_t wanted = int64_t{blueprint_.split} * cores_;
  int64_t least = LeastPartKeys(signature, split_.rows, partial_bytes());
  const int64_t longest = signature.lists_keys() ? args.listed_keys
                          : signature.may_be_uneven() || problem_[Operand::kDiagonal]
                              ? args.keys - (problem_[Operand::kPrefixOut] ? args.prefix.keys : 0)
                              : VisibleKeys(problem_, 0, problem_.queries - 1).size();
  const int64_t to_fill = wanted / items_;
  const int64_t most = std::min<int64_t>(
      {signature.has_uneven_keys() && !signature.lists_keys()
           ? std::max<int64_t>(to_fill, kPartsForStragglers)
           : to_fill,
       kMostParts, MostPartialRows() / (items_ * blueprint_.groups() * split_.rows)});
  split_.parts = std::max<int64_t>(std::min(most, longest / least), 1);
  if (blueprint_.lanes > 1 && !signature.has_uneven_keys()) {
    // An idle thread costs more than parts that are this much shorter.
    constexpr int kShorter = 4;
    // With few queries, all kernels are split alike, so that a growing decode keeps to one.
    const int block_k = queries <= 16 ? 64 : blueprint_.block_k;
    const int threads = ThreadDeal::WorkersFor(cores_, kMaxExtent, PaddedFlops(blueprint_.lanes));
    split_.parts = PartsThatFit(items_, longest, block_k, threads, split_.parts,
                                std::min(most, kShorter * longest / least));
    least = std::clamp(longest / split_.parts, least / kShorter, least);
  }
  // When there are items enough, only the longest are worth splitting.
  const int64_t usual = signature.lists_keys() ? longest : problem_.keys;
  split_.least_keys = std::max(least, usual / split_.parts * std::min(items_, wanted) / wanted);
}

// For each item.
int AttentionGrid::Joiners(const LaunchShape& shape) const {
  if (blueprint_.lanes > 1) return blueprint_.groups() * split_.rows;
  // A block that joins takes as much of an SM as one that attends, so more would only queue up.
  constexpr int kMostWaves = 2;
  const int tasks = split_.rows * CeilDiv<int>(problem_.signature.value_dim, JoinedRun(blueprint_));
  return std::clamp<int64_t>(kMostWaves * cores_ * shape.resident_blocks / items_, 1,
                             CeilDiv(tasks, blueprint_.warps));
}

double AttentionGrid::PaddedFlops(int lanes) const {
  const AttentionSignature& signature = problem_.signature;
  const int64_t keys = signature.lists_keys() ? problem_.listed_keys : problem_.keys;
  return 2.0 * problem_.batch * problem_.heads * RoundUp(problem_.queries, lanes) * (keys + 8) *
         (signature.head_dim + signature.value_dim);
}

BlockOrder AttentionGrid::OrderOf(bool transposed) const {
  if (problem_.signature.IsRagged(transposed ? Operand::kK : Operand::kQ)) return {};
  if (transposed) return {std::max<int64_t>(key_slots_, 1)};
  // A head's blocks run from its last rows, which are the fewest but may see the most keys.
  const bool sees_all = problem_.causal == Causal::kNone && problem_.window_right == kNoLimit &&
                        problem_.modifiers == nullptr && !TakesMaskMap(problem_.signature);
  return {std::max<int64_t>(query_slots_, 1) * split_.parts, sees_all};
}

size_t AttentionGrid::workspace_bytes() const {
  const int64_t rows = items_ * split_.parts * blueprint_.groups() * split_.rows;
  return fixed_bytes() + (bias_ ? bias_->copies_bytes() : 0) +
         (split_.parts == 1 ? 0 : rows * partial_bytes());
}

size_t AttentionGrid::most_workspace_bytes() const {
  const size_t queue = blueprint_.queue != 0 ? Aligned(WorkQueue::Bytes(kMaxExtent)) : 0;
  const size_t unused_by_masks =
      Aligned(mask_map_.bytes()) + MagnitudesBytes() - mask_map_bytes_ - magnitudes_bytes_;
  return fixed_bytes() - queue_bytes_ + queue + unused_by_masks +
         (bias_ ? bias_->most_bytes() : 0) +
         (blueprint_.split == 0 ? 0 : MostPartialRows() * partial_bytes());
}

void AttentionGrid::Add(LaunchPlan& plan, const AttentionKernelArgs& args, int64_t blocks,
                        double work, const BlockOrder& order) const {
  if (blocks == 0) return;
  Launch& launch = plan.launches.emplace_back(args, blocks, work);
  launch.order = order;
  size_t offset = 0;
  for (const auto& [field, bytes] :
       {std::pair{OffsetOfTensor(Operand::kBlockMap), map_bytes_},
        {offsetof(AttentionKernelArgs, map.key_ranges), key_ranges_bytes_},
        {offsetof(AttentionKernelArgs, map.row_spans), row_spans_bytes_},
        {offsetof(AttentionKernelArgs, queue.memory), queue_bytes_},
        {offsetof(AttentionKernelArgs, statistics), statistics_bytes_},
        {offsetof(AttentionKernelArgs, relay.counters), counters_bytes_},
        {offsetof(AttentionKernelArgs, relay.totals), totals_bytes_},
        {offsetof(AttentionKernelArgs, masks.memory), mask_map_bytes_},
        {offsetof(AttentionKernelArgs, masks.magnitudes), magnitudes_bytes_}}) {
    if (bytes > 0) launch.PointIntoWorkspace(field, offset);
    offset += bytes;
  }
  if (split_.parts > 1)
    launch.PointIntoWorkspace(offsetof(AttentionKernelArgs, split.partials), offset);
  if (bias_ && bias_->copies_bytes() > 0) {
    launch.PointIntoWorkspace(args.phase == Phase::kSum ? offsetof(AttentionKernelArgs, bias.copies)
                                                        : OffsetOfTensor(Operand::kDBias),
                              offset);
  }
}

void AttentionGrid::AddMap(LaunchPlan& plan, AttentionKernelArgs args, const Hardware& hardware,
                           double work) const {
  const AttentionSignature& signature = problem_.signature;
  const std::array<int64_t, 4> extents = MapExtents(problem_, args);
  args.map.kept = args.phase == Phase::kMap ? 1 : 0;
  NarrowToAMap(signature, extents[0], extents[1], args);
  const auto add = [&](Phase phase, int rows) {
    const Blueprint dealt_as = MapBlueprint(blueprint_, rows);
    const int64_t items =
        ItemsOf<int64_t>(args, signature, dealt_as, phase == Phase::kKeyRanges).count();
    args.phase = phase;
    if (items > 0) Add(plan, args, Scheduler::Of(dealt_as).Blocks(items, 1, hardware), work);
  };
  if (key_ranges_bytes_ > 0) add(Phase::kKeyRanges, kKeysInAMapWord);
  add(Phase::kMap, kMapBlock);
}

// Each warp takes an equal share of the tasks, so a CPU needs a few for each core to even them out.
int AttentionGrid::MostSurveyingBlocks() const { return cores_ * (blueprint_.lanes > 1 ? 8 : 2); }

size_t AttentionGrid::MagnitudesBytes() const {
  if (mask_map_.cells() == 0 || !TakesSunkProof(problem_.signature)) return 0;
  return Aligned(sizeof(float) * kMagnitudes * MostSurveyingBlocks() * SurveyingWarps(blueprint_));
}

void AttentionGrid::AddMaskMap(LaunchPlan& plan, AttentionKernelArgs& args, double work) const {
  const AttentionSignature& signature = problem_.signature;
  const auto [entries, heads, rows, columns] = mask_map_;
  const std::array<int64_t, 4> strides = MapStrides({entries, heads, rows, columns});
  args.masks.entry_stride = strides[0];
  args.masks.head_stride = strides[1];
  args.masks.columns = columns;
  const auto add = [&](AttentionKernelArgs with, Phase phase, int64_t tasks, double flops) {
    const int warps = SurveyingWarps(blueprint_);
    const int blocks = std::clamp<int64_t>(CeilDiv(tasks, warps), 1, MostSurveyingBlocks());
    with.phase = phase;
    with.masks.surveyors = blocks * warps;
    Add(plan, with, blocks, std::min(flops, work));
    return with.masks.surveyors;
  };
  // Reading an element takes about as long as so many flops.
  constexpr double kFlopsForARead = 8;
  const double row_of_squares = kFlopsForARead * mask_map_.cells() * kKeysInACell;
  AttentionKernelArgs narrowed = args;
  NarrowToAMap(signature, entries, heads, narrowed);
  add(narrowed, Phase::kMaskMap, mask_map_.cells(),
      row_of_squares * std::min<int64_t>(problem_.queries, kMapBlock));
  if (magnitudes_bytes_ == 0) return;
  AttentionKernelArgs covered = args;
  // Pages may have room for far more keys than the bias reaches.
  if (!signature.IsRagged(Operand::kK)) covered.keys = std::min(args.keys, args.covered_keys);
  const auto runs = [&](bool of_keys) {
    return ItemsOf<int64_t>(covered, signature, {.block_q = kMeasuredRows}, of_keys).count();
  };
  narrowed.masks.measurers =
      add(covered, Phase::kMagnitudes, std::max(runs(false), runs(true)), work);
  add(narrowed, Phase::kSunkProof, entries * heads * rows, row_of_squares);
}

void AttentionGrid::AddRelay(LaunchPlan& plan, AttentionKernelArgs args, double work) const {
  const auto of_keys = ItemsOf<int64_t>(args, problem_.signature, blueprint_, true);
  args.relay.section =
      RelaySection(blueprint_, of_keys.heads * of_keys.entries, of_keys.slots, cores_);
  args.relay.chunks = (counters_bytes_ + totals_bytes_) / sizeof(float) / kRelayChunkWords;
  args.relay.clearers = std::min(args.relay.chunks, cores_);
  for (const auto& [phase, blocks] : {std::pair<Phase, int64_t>{Phase::kClear, args.relay.clearers},
                                      {Phase::kStatistics, items_},
                                      {Phase::kKeys, of_keys.count()},
                                      {Phase::kMain, items_}}) {
    args.phase = phase;
    Add(plan, args, blocks, work);
  }
}

void AttentionGrid::AddQueue(LaunchPlan& plan, AttentionKernelArgs args,
                             const LaunchShape& shape) const {
  // For up to so many costs a thread, one block is quicker than another launch.
  constexpr int kFewCosts = 4;
  const int64_t blocks = CeilDiv(PlacesOf(problem_, args, blueprint_), shape.threads);
  args.queue = {.workers = cores_ * shape.resident_blocks, .measurers = 1};
  if (blocks > kFewCosts) {
    args.phase = Phase::kCosts;
    args.queue.measurers = blocks;
    Add(plan, args, blocks, /*work=*/0);
    args.queue.measurers = 0;
  }
  args.phase = Phase::kQueue;
  Add(plan, args, 1, /*work=*/0);
}

void AttentionGrid::AddBackward(LaunchPlan& plan, AttentionKernelArgs args, double work) const {
  const AttentionSignature& signature = problem_.signature;
  const int64_t head = int64_t{args.queries} * kStatistics;
  args.statistics.strides = {signature.IsRagged(Operand::kQ) ? 0 : args.heads * head, head,
                             kStatistics};
  if (blueprint_.relay != 0) return AddRelay(plan, args, work);
  const TensorArg d_bias = args.tensors[Operand::kDBias];
  const std::array<int32_t, 4> own = BiasSums::OwnExtents(signature, args);
  const bool has_copies = bias_ && bias_->copies_bytes() > 0;
  if (bias_) args.d_bias_extents = bias_->extents();
  if (has_copies) {
    const auto [entries, heads, rows, columns] = args.d_bias_extents;
    const int64_t plane = int64_t{rows} * columns;
    args.tensors[Operand::kDBias].strides = {heads * plane, plane, columns, 1};
  }
  const int64_t of_keys = ItemsOf<int64_t>(args, signature, blueprint_, true).count();
  for (const auto& [phase, items] :
       {std::pair{Phase::kClear, bias_ ? ClearedRows<int64_t>(args).count() : 0},
        {Phase::kStatistics, items_},
        {Phase::kMain, items_},
        {Phase::kKeys, of_keys},
        {Phase::kValues, blueprint_.fused != 0 ? 0 : of_keys}}) {
    const bool finds_d_bias = bias_ && bias_->phase() == phase;
    args.phase = phase;
    args.bias = finds_d_bias
                    ? bias_->args()
                    : BiasArgs{.head_groups = phase == Phase::kKeys ? args.kv_heads : args.heads};
    const bool walks = !finds_d_bias && phase != Phase::kClear && phase != Phase::kStatistics;
    Add(plan, args, finds_d_bias ? bias_->blocks() : items, work,
        walks ? OrderOf(/*transposed=*/phase != Phase::kMain) : BlockOrder{});
  }
  if (!has_copies) return;
  args.phase = Phase::kSum;
  std::copy_n(args.d_bias_extents.begin(), 3, args.bias.copies_extents.begin());
  args.tensors[Operand::kDBias] = d_bias;
  args.d_bias_extents = own;
  const auto [entries, heads, rows, columns] = own;
  Add(plan, args, CeilDiv(int64_t{entries} * heads * rows * columns, kSummedRun), work);
}

LaunchPlan AttentionGrid::Plan(const AttentionKernelArgs& given, const LaunchShape& shape,
                               const Hardware& hardware) const {
  const AttentionSignature& signature = problem_.signature;
  const double flops = PaddedFlops(hardware.lanes);
  LaunchPlan plan;
  plan.workspace_bytes = workspace_bytes();
  if (shape.tensor_maps > 0) WriteTensorMaps(problem_, given, shape, *hardware.maps, plan);
  const auto add = [&](const AttentionKernelArgs& args, int64_t sharers, double work) {
    if (items_ == 0) return;
    Add(plan, args, Scheduler::Of(blueprint_).Blocks(items_, sharers, hardware), work,
        args.split.joining != 0 ? BlockOrder{} : OrderOf(/*transposed=*/false));
  };
  if (plan.workspace_bytes == 0 && !signature.backward && given.phase == Phase::kMain) {
    add(given, 1, flops);
    return plan;
  }

  AttentionKernelArgs args = given;
  if (map_bytes_ > 0) {
    const std::array<int64_t, 4> extents = MapExtents(problem_, given);
    args.tensors[Operand::kBlockMap].strides = MapStrides(extents);
    args.map.words = extents[3] - kMapHeaderWords;
  }
  if (map_bytes_ > 0 || given.phase == Phase::kMap) AddMap(plan, args, hardware, flops);
  if (given.phase == Phase::kMap) return plan;
  if (mask_map_bytes_ > 0) AddMaskMap(plan, args, flops);
  if (signature.backward) {
    AddBackward(plan, args, flops);
    return plan;
  }
  if (queue_bytes_ > 0 && items_ > 0) AddQueue(plan, args, shape);
  args.split = split_;
  add(args, split_.parts, flops);
  if (split_.parts == 1) return plan;
  args.split.joining = Joiners(shape);
  add(args, args.split.joining, JoiningFlops(plan.workspace_bytes));
  return plan;
}

std::optional<std::string> WhyTooLarge(const Attention& problem, const Blueprint& blueprint) {
  // A ragged batch may have twice the blocks of the even one that stands for it, which still fits.
  const int64_t group = blueprint.pack != 0 ? std::max<int64_t>(problem.group(), 1) : 1;
  const int64_t length = std::max(problem.queries, problem.signature.backward ? problem.keys : 0);
  const int64_t each = RowsForAQuery(group, problem.signature, blueprint);
  const RowBlocks<int64_t> items(problem.batch, problem.heads / group, length * each,
                                 blueprint.group_rows());
  if (auto why = WhyTooManyBlocks(items.count())) return why;
  const int64_t sequences = problem.signature.IsRagged(Operand::kQ) ? problem.batch : 1;
  if (each > 1 && 1.0 * sequences * problem.queries * each > kMaxExtent) {
    return Format("{} would put more than {} queries in a head",
                  problem.signature.lists_keys() ? "key_indices" : "pack=1", kMaxExtent);
  }
  return std::nullopt;
}

}  // namespace jitattn
