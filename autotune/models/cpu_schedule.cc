#include "autotune/models/cpu_schedule.h"

#include <cmath>
#include <queue>
#include <ranges>

#include "autotune/models/model.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/launch/matmul_grid.h"
#include "compiler/launch/relay_section.h"
#include "compiler/launch/thread_deal.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// Guesses. Threads that are still spinning take their tickets one after another.
constexpr double kCyclesToEnlist = 150;
// For each element of a part's sums: storing it, with loading Q again; and adding it to the others.
constexpr double kCyclesToPart = 1.5;
constexpr double kCyclesToJoin = 0.5;
// For each element of the output, to find the backward pass's statistics.
constexpr double kCyclesToSum = 0.5;
// For each of a relay's totals.
constexpr double kCyclesToClear = 0.5;
constexpr double kCyclesToRound = 1;
// Of a step's five products, only dQ's waits for its turn.
constexpr double kRelayedShare = 0.2;

LaunchCosts EqualBlocks(int64_t blocks, double flops, double total) {
  const double each = total / std::max<int64_t>(blocks, 1);
  return {blocks, flops, {}, total, each, [each](int64_t) { return each; }};
}

// A block of rows, whose keys are cut as kernels::KeySplit cuts them.
struct SplitItem {
  SplitItem(double whole, int64_t key_count, int64_t sums, const SplitArgs& split, int block_k)
      : keys(std::max<int64_t>(key_count, 1)), part_keys(keys), cycles(whole) {
    if (split.parts == 1) return;
    const int64_t wanted = std::clamp<int64_t>(keys / split.least_keys, 1, split.parts);
    part_keys = RoundUp<int64_t>(CeilDiv(keys, wanted), block_k);
    parted_sums = sums;
  }

  double Part(int64_t rank) const {
    return cycles * std::clamp<int64_t>(keys - rank * part_keys, 0, part_keys) / keys +
           kCyclesToPart * parted_sums;
  }
  double AllParts(int parts) const { return cycles + kCyclesToPart * parted_sums * parts; }

  int64_t keys;
  int64_t part_keys;
  double cycles;
  int64_t parted_sums = 0;
};

// A launch in which each block holds rows of `held` and walks the other side, and what it costs to
// join their parts.
std::pair<LaunchCosts, double> Walks(const Attention& held, const Blueprint& blueprint,
                                     const AttentionGrid& grid, int lanes, bool transposed,
                                     const CpuSchedule::RowCycles& cycles) {
  const Rows rows(held, blueprint);
  const int parts = grid.split().parts;
  const int64_t slots = CeilDiv<int64_t>(rows.in_a_head(), blueprint.group_rows());
  const int64_t heads = blueprint.pack != 0 ? held.kv_heads : held.heads;
  const int64_t runs = held.batch * CeilDiv<int64_t>(heads, blueprint.groups());
  if (runs * slots == 0) return {};
  const double heads_in_a_block = 1.0 * rows.heads() / runs;
  LaunchCosts launch{runs * slots * parts, grid.PaddedFlops(lanes), grid.OrderOf(transposed)};
  // A decode's keys grow, and its best fit would be another kernel every few steps.
  launch.may_fit_otherwise = held.signature.may_be_uneven() || held.has_map() ||
                             (blueprint.split != 0 && HasFewQueries(held));
  std::vector<SplitItem> sample;
  int64_t stride = 1;
  double joining = 0;
  rows.ForEachRun(blueprint.group_rows(), [&](int64_t first, int64_t last, int64_t weight) {
    const SplitItem& item = sample.emplace_back(
        cycles(first, last), parts > 1 ? rows.Keys(first, last, blueprint.block_k).size() : 1,
        (last - first + 1) * held.signature.value_dim, grid.split(), blueprint.block_k);
    stride = std::max(stride, weight);
    launch.total += item.AllParts(parts) * rows.heads() * weight;
    launch.longest = std::max(launch.longest, heads_in_a_block * item.AllParts(parts) / parts);
    joining += kCyclesToJoin * item.parted_sums * parts * rows.heads() * weight;
  });
  launch.of_block = [=, sample = std::move(sample)](int64_t block) {
    const int64_t rank = block / parts % slots;
    const int64_t slot = transposed ? rank : slots - 1 - rank;
    return heads_in_a_block * sample[slot / stride].Part(block % parts);
  };
  return {std::move(launch), joining};
}

int64_t QueriesThatSee(const Attention& problem, int64_t key) {
  const auto queries = std::views::iota(int64_t{0}, problem.queries);
  const auto first_without = [&](auto holds) {
    return std::ranges::partition_point(
        queries, [&](int64_t query) { return holds(VisibleKeys(problem, query, query)); });
  };
  return std::max<int64_t>(first_without([&](KeySpan keys) { return keys.begin <= key; }) -
                               first_without([&](KeySpan keys) { return keys.end <= key; }),
                           0);
}

class Threads {
 public:
  explicit Threads(int count) : free_at_(std::greater<>(), std::vector<double>(count)) {}

  // Gives work to the first that comes free, and returns when it ends.
  double Run(double cycles, double earliest_end = 0) {
    const double end = std::max(free_at_.top() + cycles, earliest_end);
    free_at_.pop();
    free_at_.push(end);
    finish_ = std::max(finish_, end);
    return end;
  }
  double finish() const { return finish_; }

 private:
  std::priority_queue<double, std::vector<double>, std::greater<>> free_at_;
  double finish_ = 0;
};

// In the order of kernels::TakeRelayedItem.
void RunRelay(const LaunchCosts& launch, const Relaying& relay, Threads& threads) {
  const int64_t heads = launch.blocks / relay.slots;
  for (int64_t first = 0; first < heads; first += relay.section) {
    std::vector<double> ends(std::min(relay.section, heads - first), -relay.lag);
    for (int64_t slot = 0; slot < relay.slots; ++slot) {
      for (double& end : ends) end = threads.Run(launch.of_block(slot), end + relay.lag);
    }
  }
}

// The extent of one of a matmul's blocks along a dim.
int64_t Extent(const std::vector<int64_t>& submatrices, int64_t block, int size) {
  for (const int64_t extent : submatrices) {
    if (block * size < extent) return std::min<int64_t>(extent - block * size, size);
    block -= CeilDiv<int64_t>(extent, size);
  }
  return 0;
}

}  // namespace

CpuSchedule CpuSchedule::OfForward(const CpuFacts& facts, const Attention& problem,
                                   const Blueprint& blueprint, const RowCycles& cycles) {
  const AttentionGrid grid(problem, blueprint, facts.threads);
  const auto [main, joining] = Walks(problem, blueprint, grid, facts.lanes, false, cycles);
  CpuSchedule schedule(facts);
  schedule.Add(main);
  if (const int parts = grid.split().parts; parts > 1) {
    schedule.Add(EqualBlocks(main.blocks / parts * grid.Joiners({}),
                             JoiningFlops(grid.workspace_bytes()), joining));
  }
  return schedule;
}

CpuSchedule CpuSchedule::OfBackward(const CpuFacts& facts, const Attention& problem,
                                    const Blueprint& blueprint, const RowCycles& of_queries,
                                    const RowCycles& of_keys) {
  const AttentionGrid grid(problem, blueprint, facts.threads);
  const Attention transposed = Transposed(problem);
  const double mean_queries = std::max(1.0 * transposed.keys / problem.group(), 1.0);
  LaunchCosts by_keys =
      Walks(transposed, blueprint, grid, facts.lanes, true, [&](int64_t first, int64_t last) {
        if (HasMaskModifier(problem)) return of_keys(first, last);
        return of_keys(first, last) * QueriesThatSee(problem, (first + last) / 2) / mean_queries;
      }).first;
  const int64_t heads = problem.batch * problem.heads;
  const auto over_queries = [&](double for_a_row) {
    return EqualBlocks(heads * CeilDiv(problem.queries, blueprint.block_q),
                       grid.PaddedFlops(facts.lanes), for_a_row * heads * problem.queries);
  };
  const LaunchCosts statistics = over_queries(kCyclesToSum * problem.signature.value_dim);
  CpuSchedule schedule(facts);
  if (blueprint.relay == 0 || by_keys.blocks == 0) {
    schedule.Add(statistics);
    schedule.Add(Walks(problem, blueprint, grid, facts.lanes, false, of_queries).first);
    schedule.Add(by_keys);
    return schedule;
  }

  const int64_t slots = CeilDiv(problem.keys, blueprint.block_q);
  const double steps = std::max(1.0 * transposed.keys / blueprint.block_k, 1.0);
  by_keys.relay = {
      slots, RelaySection(blueprint, by_keys.blocks / slots, slots, facts.threads),
      kRelayedShare * of_keys(0, std::min<int64_t>(blueprint.block_q, problem.keys) - 1) / steps};
  by_keys.order = {};
  by_keys.longest += by_keys.relay->lag * (slots - 1);
  const double totals = 1.0 * heads * problem.queries * problem.signature.head_dim;
  schedule.Add(EqualBlocks(std::min<double>(std::ceil(totals / kRelayChunkWords), facts.threads),
                           by_keys.flops, kCyclesToClear * totals));
  schedule.Add(statistics);
  schedule.Add(by_keys);
  schedule.Add(over_queries(kCyclesToRound * problem.signature.head_dim));
  return schedule;
}

CpuSchedule CpuSchedule::OfMatmul(const CpuFacts& facts, const Matmul& problem,
                                  const Blueprint& blueprint, double multiplying, double joining) {
  const MatmulGrid grid(problem, blueprint, facts.threads);
  const Partition& partition = problem.partition;
  const int parts = grid.split().parts;
  const int strip = blueprint.warp_rows();
  CpuSchedule schedule(facts);
  if (problem.empty()) return schedule;

  const double for_a_sum =
      multiplying / parts / partition.Blocks(Dim::kM, strip) / strip / problem.n();
  const auto of_block = [=, &partition, blocks = grid.blocks()](int64_t block) {
    const auto [row, column] = PlaceOfMatmulItem(blocks, block / parts, std::ranges::min);
    return for_a_sum * RoundUp<int64_t>(Extent(partition[Dim::kM], row, blueprint.block_q), strip) *
           Extent(partition[Dim::kN], column, blueprint.block_n);
  };
  schedule.Add({grid.items() * parts, problem.Flops(), {}, multiplying, of_block(0), of_block});
  if (parts > 1) {
    schedule.Add(EqualBlocks(grid.items(), JoiningFlops(grid.partials_bytes()), joining));
  }
  return schedule;
}

void CpuSchedule::Add(LaunchCosts launch) {
  if (launch.blocks > 0) launches_.push_back(std::move(launch));
}

int CpuSchedule::Workers(const LaunchCosts& launch) const {
  return ThreadDeal::WorkersFor(facts_.threads, launch.blocks, launch.flops);
}

double CpuSchedule::Finish(const LaunchCosts& launch) const {
  Threads threads(Workers(launch));
  if (launch.relay) {
    RunRelay(launch, *launch.relay, threads);
    return threads.finish();
  }
  const ThreadDeal deal(Workers(launch), launch.blocks, launch.order);
  for (int64_t draw = 0; deal.FirstTicket(draw) < launch.blocks; ++draw) {
    double cycles = 0;
    for (int64_t ticket = deal.FirstTicket(draw); ticket < deal.FirstTicket(draw + 1); ++ticket)
      cycles += launch.of_block(deal.BlockOf(ticket));
    threads.Run(cycles);
  }
  return threads.finish();
}

// Threads that share a core share its speed.
double CpuSchedule::Elapsed(const LaunchCosts& launch, double finish) const {
  const int workers = Workers(launch);
  return finish * std::max(1.0 * workers / facts_.cores, 1.0) + kCyclesToEnlist * (workers - 1);
}

CpuSchedule::Replayed CpuSchedule::Replay() const {
  double cycles = 0;
  double offered = 0;
  double used = 0;
  for (const LaunchCosts& launch : launches_) {
    const double finish = Finish(launch);
    cycles += Elapsed(launch, finish);
    offered += finish * facts_.threads;
    for (int64_t block = 0; block < launch.blocks; ++block) used += launch.of_block(block);
  }
  return {cycles, offered > used ? 1 - used / offered : 0};
}

double CpuSchedule::EvenCycles() const {
  double cycles = 0;
  for (const LaunchCosts& launch : launches_)
    cycles += launch.total / ThreadDeal::WorkersFor(facts_.cores, kMaxExtent, launch.flops);
  return cycles;
}

double CpuSchedule::ExpectedCycles() const {
  // With more blocks for each thread than this, how they happen to fit hardly matters.
  constexpr int kManyBlocks = 16;
  // Threads start late or run slowly, which costs more with larger blocks, up to this share.
  constexpr double kMostJitter = 0.02;
  double cycles = 0;
  for (const LaunchCosts& launch : launches_) {
    const int workers = Workers(launch);
    const double share = launch.total / workers;
    // Threads take blocks as they come free, so the end is usually ragged by a part of a block.
    const double ragged = 0.5 * launch.total / launch.blocks * (workers - 1) / workers;
    const bool replays =
        workers > 1 && !launch.may_fit_otherwise && launch.blocks <= int64_t{kManyBlocks} * workers;
    const double finish = replays ? Finish(launch) : std::max(launch.longest, share + ragged);
    cycles += Elapsed(launch, finish + std::min(0.5 * ragged, kMostJitter * share));
  }
  return cycles;
}

}  // namespace jitattn
