#include "autotune/models/gpu_model.h"

#include "compiler/operations.h"

#include <array>
#include <cmath>

#include "autotune/models/deal.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/launch/matmul_grid.h"
#include "compiler/legality.h"
#include "ir/dialect/terms.h"
#include "support/integers.h"

namespace jitattn {
namespace {

constexpr double kL2BytesPerCycle = 32;  // For each SM.
constexpr double kLatencyCycles = 700;   // Of memory.
constexpr double kLaunchSeconds = 2e-6;

// An RDNA chip's SMs are its work-group processors, each of two compute units.
// Published boost clocks and peaks. They only rank candidates: a device that is
// present gives its own SM count and measures its own peaks.
constexpr auto kKnownGpus = std::to_array<GpuFacts>({
    {"sm_80", "A100 SXM 80GB", 108, 1.41e9, 128, 2048, 40e6, 2.04e12},
    {"sm_86", "RTX 3090", 82, 1.70e9, 256, 512, 6e6, 0.94e12},
    {"sm_89", "RTX 4090", 128, 2.52e9, 256, 512, 72e6, 1.01e12, 2},
    {"sm_90a", "H100 SXM", 132, 1.83e9, 256, 4096, 50e6, 3.35e12, 2},
    {"sm_100", "B200", 148, 1.86e9, 256, 8192, 126e6, 8e12, 2},
    {"sm_120", "RTX 5090", 170, 2.41e9, 256, 512, 96e6, 1.79e12, 2},
    {"gfx90a", "MI250X, one die", 110, 1.7e9, 256, 1024, 8e6, 1.64e12},
    {"gfx942", "MI300X", 304, 2.1e9, 256, 2048, 256e6, 5.3e12, 2},
    {"gfx950", "MI355X", 256, 2.4e9, 256, 4096, 256e6, 8e12, 2, 32},
    {"gfx1100", "RX 7900 XTX", 48, 2.5e9, 512, 1024, 96e6, 960e9, 1, 32},
    {"gfx1101", "RX 7800 XT", 30, 2.43e9, 512, 1024, 64e6, 624e9, 1, 32},
    {"gfx1102", "RX 7600", 16, 2.66e9, 512, 1024, 32e6, 288e9, 1, 32},
    {"gfx1103", "Radeon 780M", 6, 2.7e9, 512, 1024, 2e6, 90e9, 1, 32},
    {"gfx1150", "Radeon 890M", 8, 2.9e9, 512, 1024, 2e6, 128e9, 1, 32},
    {"gfx1151", "Radeon 8060S", 20, 2.9e9, 512, 1024, 32e6, 256e9, 1, 32},
    {"gfx1152", "Radeon 860M", 4, 3e9, 512, 1024, 1e6, 128e9, 1, 32},
    {"gfx1153", "Radeon 840M", 2, 2.8e9, 512, 1024, 1e6, 128e9, 1, 32},
    {"gfx1200", "RX 9060 XT", 16, 3.13e9, 512, 2048, 32e6, 320e9, 2, 32},
    {"gfx1201", "RX 9070 XT", 32, 2.97e9, 512, 2048, 64e6, 640e9, 2, 32},
});

// What the blocks of one head compute, padding included.
struct Work {
  Work(const Attention& problem, const Blueprint& blueprint) : all(problem, blueprint) {
    // Behind a producer, no consumer skips a block that another needs.
    const int rows = blueprint.has_producer() ? blueprint.block_q : blueprint.warp_rows();
    const bool padded = blueprint.routine != RoutineId::kUnit;
    const auto keys_of = [&](int64_t first, int64_t last) -> int64_t {
      const int block = padded ? blueprint.block_k : 1;
      const KeySpan keys = all.Keys(first, last, block);
      if (keys.size() <= 0 || all.sparse()) return std::max<int64_t>(keys.size(), 0);
      return RoundUp(keys.end, block) - keys.begin / block * block;
    };
    all.ForEachRun(blueprint.block_q, [&](int64_t first, int64_t last, double weight) {
      double block = 0;
      for (int64_t row = first; row <= last; row += rows) {
        block += rows * keys_of(row, std::min(row + rows - 1, last));
      }
      pairs += weight * block;
      keys += weight * keys_of(first, last);
      most_pairs = std::max(most_pairs, block);
      least_pairs = std::min(least_pairs, block);
    });
    const int multiple = padded ? 16 * blueprint.slices : 1;
    dims = RoundUp<int>(problem.signature.head_dim, multiple) +
           RoundUp<int>(problem.signature.value_dim, multiple);
  }

  Rows all;
  double pairs = 0;
  double keys = 0;  // Fetched.
  double most_pairs = 0;
  double least_pairs = INFINITY;
  int dims;
};

// The accuracy rule compares largest errors, and over only a few rows the plain version's may be
// small by luck.
bool WantsRoughTanh(const Attention& problem) {
  constexpr int kLeastRows = 256;
  return attn::IsOnlySoftcap(attn::ScoreOf(problem)) &&
         1.0 * problem.batch * problem.heads * problem.queries >= kLeastRows;
}

}  // namespace

GpuFacts KnownGpu(std::string_view chip) {
  return *std::ranges::find(kKnownGpus, chip, &GpuFacts::chip);
}

std::vector<Blueprint> GpuModel::ForwardCandidates(const Attention& problem) const {
  const AttentionSignature& signature = problem.signature;
  const int lanes = target_.warp_lanes();
  std::vector<Blueprint> candidates;
  if (HasFewQueries(problem)) {
    std::vector<Blueprint> shapes = DecodeCandidates(signature);
    shapes.push_back({.block_q = lanes, .block_k = 32, .unroll = 8});
    for (Blueprint blueprint : shapes) {
      blueprint.pack = 1;
      for (const int split : problem.batch_invariant ? std::vector{0} : std::vector{2, 8}) {
        blueprint.split = split;
        candidates.push_back(blueprint);
      }
    }
  }
  std::ranges::copy(PipelinedCandidates(problem), std::back_inserter(candidates));
  int to_split = !HasFewQueries(problem) && LeavesCoresIdle(problem, facts_.sms) ? 2 : 0;
  for (const Blueprint& blueprint : MatrixCandidates(signature)) {
    // Where it can, a sequential loop always defers.
    Blueprint deferring = blueprint;
    deferring.defer = 1;
    candidates.push_back(WhyIllegal(problem, deferring, target_) ? blueprint : deferring);
    Blueprint split = candidates.back();
    split.pack = problem.group() > 1 ? 1 : 0;
    split.split = 2;
    if (to_split > 0 && !WhyIllegal(problem, split, target_)) {
      candidates.push_back(split);
      --to_split;
    }
  }
  for (const auto& [height, warps] : {std::pair{2, 4}, {1, 4}, {1, 2}, {1, 1}}) {
    candidates.push_back(
        {.block_q = height * warps * lanes, .block_k = 32, .warps = warps, .unroll = 8});
  }
  if (HasUnevenItems(problem)) ChooseSwitch(problem, &Blueprint::queue, candidates);
  if (WantsRoughTanh(problem)) ChooseSwitch(problem, &Blueprint::rough_tanh, candidates);
  AddRivals(problem, candidates);
  return candidates;
}

void GpuModel::AddRivals(const Problem& problem, std::vector<Blueprint>& candidates) const {
  const std::vector<Blueprint> plain = candidates;
  for (const Knob knob : Switches()) {
    std::optional<Blueprint> rival;
    double least = INFINITY;
    for (Blueprint blueprint : plain) {
      blueprint.*knob = 1;
      if (WhyIllegal(problem, blueprint, target_)) continue;
      const double seconds = Estimate(problem, blueprint);
      if (seconds >= least) continue;
      least = seconds;
      rival = blueprint;
    }
    if (rival) candidates.push_back(*rival);
  }
}

void GpuModel::ChooseSwitch(const Attention& problem, Knob knob,
                            std::vector<Blueprint>& candidates) const {
  std::optional<Blueprint> rival;
  double least = INFINITY;
  for (Blueprint& blueprint : candidates) {
    Blueprint other = blueprint;
    other.*knob = 1;
    if (WhyIllegal(problem, other, target_)) continue;
    const double off = ForwardEstimate(problem, blueprint);
    const double on = ForwardEstimate(problem, other);
    if (on <= off) std::swap(blueprint, other);
    if (std::min(on, off) >= least) continue;
    least = std::min(on, off);
    rival = other;
  }
  if (rival) candidates.push_back(*rival);
}

// Each of an SM's four partitions overlaps one warp's pipes with another's.
double GpuModel::UnitCycles(const Blueprint& blueprint, int depth, double warps) const {
  const double loads =
      depth * (1.0 / blueprint.warp_rows() + 1.0 / target_.warp_lanes() / blueprint.unroll);
  return std::max(2.0 * depth / facts_.fma_flops, loads) * (1 + std::min(4 / warps, 1.0)) *
         std::max(4 / warps, 1.0);
}

// An SM's time on its busiest pipe, and the part of the others' that does not hide behind it.
double GpuModel::CyclesPerScore(const AttentionSignature& signature, const Blueprint& blueprint,
                                int dims, double warps) const {
  // A score's exponential and its passes through scratch take about as long as so many terms.
  constexpr int kSoftmaxTerms = 16;
  if (blueprint.routine == RoutineId::kUnit)
    return UnitCycles(blueprint, dims + kSoftmaxTerms, warps);
  const double exposed = std::min(4 / warps, 1.0);
  const double idle = std::max(4 / warps, 1.0);
  const auto [products, fragments, softmax, unhidden] = MatrixPipes(signature, blueprint, dims);
  const double busiest = std::max({products, fragments, softmax});
  return (busiest + exposed * unhidden * (products + fragments + softmax - busiest)) * idle;
}

double GpuModel::ForwardEstimate(const Attention& problem, const Blueprint& blueprint) const {
  if (problem.empty()) return kLaunchSeconds;

  const Work work(problem, blueprint);
  const int resident =
      target_.Fit(NeedsOf(problem.signature, blueprint), blueprint).resident_blocks;
  const AttentionGrid grid(problem, blueprint, facts_.sms);
  const double parts =
      std::clamp<int64_t>(problem.keys / grid.split().least_keys, 1, grid.split().parts);
  const double heads = work.all.heads();
  const double blocks = heads * CeilDiv(work.all.in_a_head(), blueprint.block_q) * parts;
  const double busy = std::min<double>(
      blueprint.warps, CeilDiv(work.all.in_a_head(), blueprint.warp_rows()) * blueprint.slices);
  const double warps = std::min<double>(resident, std::ceil(blocks / facts_.sms)) * busy;
  const double per_pair = CyclesPerScore(problem.signature, blueprint, work.dims, warps);
  const double fetching =
      2 * (problem.signature.head_dim + problem.signature.value_dim) * work.keys / kL2BytesPerCycle;
  // A block's start and end are hidden by another block on the SM, or by a producer that runs
  // ahead.
  const double fixed =
      2000.0 / (resident > 1 || blueprint.persistent != 0 ? 2 : 1) * blocks / heads;
  const double in_flight = std::max(blueprint.stages - 1, 1);
  const double stalls =
      blueprint.has_producer() ? 0 : fetching / blueprint.block_k * 16 / in_flight;
  const double head_cycles = work.pairs * per_pair + stalls + fixed;
  const double mean = std::max(head_cycles, fetching) * heads / blocks;
  // However little a block of keys costs, it must arrive first.
  const double waiting = std::ceil(blocks / facts_.sms / resident) * work.keys * heads / blocks /
                         blueprint.block_k * kLatencyCycles / in_flight;
  const double cycles = std::max(
      {std::ceil(blocks / facts_.sms) * mean, work.most_pairs * per_pair / parts, waiting});
  const double bytes = problem.LeastBytes() +
                       (parts > 1 ? 2.0 * grid.workspace_bytes() * parts / grid.split().parts : 0);
  const Items items{blocks,
                    mean / facts_.hertz,
                    work.most_pairs * per_pair / facts_.hertz,
                    work.least_pairs * per_pair / facts_.hertz,
                    facts_.sms,
                    resident};
  return kLaunchSeconds * (grid.split().parts > 1 ? 2 : 1) +
         DealSeconds(problem, blueprint, items) +
         std::hypot(cycles / facts_.hertz, bytes / facts_.memory_bytes_per_second);
}

std::vector<Blueprint> GpuModel::MatmulCandidates(const MatmulSignature& signature) const {
  std::vector<Blueprint> candidates = MatrixMatmuls(signature);
  for (const auto& [height, warps] : {std::pair{2, 4}, {1, 4}, {1, 1}}) {
    candidates.push_back({.block_q = height * warps * target_.warp_lanes(),
                          .block_k = 32,
                          .warps = warps,
                          .unroll = 8,
                          .block_n = 64});
  }
  return candidates;
}

double GpuModel::MatmulEstimate(const Matmul& problem, const Blueprint& blueprint) const {
  constexpr double kSharedBytesPerCycle = 128;
  const MatmulGrid grid(problem, blueprint, facts_.sms);
  const int parts = grid.split().parts;
  const int resident =
      target_.Fit(NeedsOf(problem.signature, blueprint), blueprint).resident_blocks;
  const double rounds = std::ceil(1.0 * grid.items() * parts / facts_.sms);
  const double together = std::clamp<double>(rounds, 1, resident);
  const double area = blueprint.block_q * blueprint.block_n;
  // In cycles, for one of the depth. Each warp reads all of B's block, and a warpgroup does so
  // once.
  const int readers = blueprint.has_producer() ? blueprint.warps / 4 : blueprint.warps;
  const double fragments =
      2.0 * (blueprint.block_q + readers * blueprint.block_n) / kSharedBytesPerCycle;
  const double fetching = 2.0 * (blueprint.block_q + blueprint.block_n) / (2 * kL2BytesPerCycle);
  const double multiplying =
      blueprint.routine == RoutineId::kUnit
          ? area * UnitCycles(blueprint, 1, together * blueprint.warps)
          : std::max(2 * area * MatrixSlowdown(problem.product_dtype(), /*fast=*/false) /
                         MatrixFlops(blueprint.routine) *
                         std::max(4 / (together * blueprint.warps), 1.0),
                     fragments);
  const double in_flight = together * std::max(blueprint.stages - 1, 1);
  const double step = std::max(
      blueprint.block_k * (std::max(multiplying, fetching) + 0.1 * (fragments + fetching)) +
          40 / together,
      kLatencyCycles / in_flight);
  const double steps = CeilDiv(problem.partition.Blocks(Dim::kK, blueprint.block_k), parts);
  const double ends = (2000 + area / 8) / (resident > 1 || blueprint.persistent != 0 ? 2 : 1);
  const double bytes = problem.LeastBytes() + 2.0 * grid.workspace_bytes();
  return kLaunchSeconds * (parts > 1 ? 2 : 1) +
         std::hypot(rounds * (steps * step + ends) / facts_.hertz,
                    bytes / facts_.memory_bytes_per_second);
}

Peaks GpuModel::NominalPeaks() const {
  const double rate = facts_.sms * facts_.hertz;
  const int tf32_slowdown = MatrixSlowdown(DType::kF32, /*fast=*/true);
  return {.flops = facts_.fma_flops * rate,
          .matrix_flops = facts_.matrix_flops * rate,
          .fp8_flops = facts_.fp8_gain * facts_.matrix_flops * rate,
          .tf32_flops = tf32_slowdown == 0 ? 0 : facts_.matrix_flops * rate / tf32_slowdown,
          .core_flops = facts_.fma_flops * facts_.hertz,
          .core_exps = facts_.exps * facts_.hertz,
          .launch_seconds = kLaunchSeconds,
          .memory = {{facts_.l2_bytes, 2 * kL2BytesPerCycle * rate},
                     {0, facts_.memory_bytes_per_second}}};
}

double GpuModel::ForwardBound(const Attention& problem, const Blueprint& blueprint,
                              const Peaks& peaks) const {
  const double floor = std::max(peaks.SecondsToRead(problem.LeastBytes()), peaks.launch_seconds);
  if (problem.empty()) return floor / kPeakMargin;
  const Work work(problem, blueprint);
  const double flops = blueprint.routine == RoutineId::kUnit ? peaks.core_flops
                                                             : peaks.FlopsFor(problem) / facts_.sms;
  // Products and exponentials have their own pipes, so the slower one decides.
  const double per_pair = std::max(2 * work.dims / flops, 1 / peaks.core_exps);
  const int64_t heads = work.all.heads();
  const int64_t waves =
      CeilDiv(heads * CeilDiv(work.all.in_a_head(), blueprint.block_q), facts_.sms);
  const double uneven = blueprint.split != 0 || work.all.sparse()
                            ? 0
                            : std::max(work.most_pairs, waves * work.least_pairs);
  const double pairs = std::max(heads * work.pairs / facts_.sms, uneven);
  return std::max(pairs * per_pair, floor) / kPeakMargin;
}

}  // namespace jitattn
