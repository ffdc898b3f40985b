#include "autotune/models/cpu_model.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "autotune/models/cpu_balance.h"
#include "compiler/launch/matmul_grid.h"
#include "compiler/targets/cpu/cpu_target.h"
#include "compiler/targets/cpu/dot/dot_plan.h"
#include "compiler/tile/unit_tiles.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// A nominal core. Costs are in its cycles; the small penalties are fitted to exhaustive searches.
constexpr double kHertz = 3e9;
constexpr double kFmaPipes = 2;
constexpr double kFmaLatency = 4;
constexpr double kExpCycles = 7.5;
constexpr double kL2BytesPerCycle = 28;
constexpr double kL3BytesPerCycle = 5;
constexpr double kMemoryBytesPerCycle = 4;
constexpr double kLaunchSeconds = 1e-7;
constexpr int kPartsForACore = 4;

double Seconds(const CpuSchedule& schedule) {
  return kLaunchSeconds + schedule.ExpectedCycles() / kHertz;
}

// One step along the depth, of a microkernel whose left side is in L1.
double StepCycles(int height, int width) {
  // Broadcasts take issue slots, and many rows at once strain the address units.
  const double broadcasts = 0.1 * width + 0.3 * std::max(width - 8, 0);
  return std::max({width * height / kFmaPipes, (width + height) / 2.0, kFmaLatency}) + broadcasts;
}

// How many times as fast as f32's a blueprint's microkernels are.
double Gain(const CpuFacts& facts, const Blueprint& blueprint) {
  return blueprint.pairs != 0 ? std::max<double>(facts.pair_gain, 0.5) : 1;
}

// The instructions that turn one vector into f32.
double StepsToWiden(const ElementFormat& format) {
  const DType dtype = format.dtype;
  if (IsBlockFormat(dtype)) return Info(dtype).block.code_bits < 8 ? 5 : 4;
  return (IsFp8(dtype) ? 6 : SizeOf(dtype) < 4 ? 2 : 0) + (format.has_scales() ? 1 : 0);
}

// The cycles that one block of queries takes, part by part.
class BlockCost {
 public:
  BlockCost(const CpuFacts& facts, const Attention& problem, const Blueprint& blueprint)
      : facts_(facts),
        problem_(problem),
        blueprint_(blueprint),
        rows_(problem, blueprint),
        d_(problem.signature.head_dim),
        dv_(problem.signature.value_dim),
        height_(CeilDiv(blueprint.warp_rows(), blueprint.lanes)),
        widths_(tile::MicrokernelWidths(height_, blueprint.unroll)) {}

  double Cycles(int64_t first, int64_t last) const {
    if (blueprint_.routine == RoutineId::kDot)
      return Dot(rows_.Keys(first, last, blueprint_.block_k).size());
    double cycles = Fetch(rows_.Keys(first, last, blueprint_.block_k).size(),
                          RoundUp(last - first + 1, blueprint_.warp_rows()));
    for (int64_t row = first; row <= last; row += blueprint_.warp_rows()) {
      cycles += Strip(rows_.Keys(row, std::min(row + blueprint_.warp_rows() - 1, last), kMapBlock));
    }
    return cycles * Straddling();
  }

 private:
  // A table of blocks mostly has multiples of 64, and a strip that lies across two sees both's
  // keys.
  double Straddling() const {
    constexpr int kUsualBlock = 64;
    return problem_.has_map() && kUsualBlock % blueprint_.warp_rows() != 0 ? 1.25 : 1;
  }

  double Widening(Operand operand) const {
    return StepsToWiden(problem_.signature.FormatOf(operand)) *
           problem_.signature.Columns(operand) / blueprint_.lanes;
  }

  // Prefetching hides the shorter of the arithmetic and the wait.
  double Dot(int64_t keys) const {
    const int rows = blueprint_.warp_rows();
    const double vectors = 1.0 * (d_ + dv_) / blueprint_.lanes;
    const double each_block = rows * (30 + 2.0 * dv_ / blueprint_.lanes);
    const double arithmetic =
        (rows * (vectors + 4) + Widening(Operand::kK) + Widening(Operand::kV)) / kFmaPipes +
        each_block / blueprint_.block_k + 8.0 / blueprint_.warps + 4;
    // Where tokens hold all their heads, a block had best read all of them. But it and the next
    // must stay in L2.
    const bool apart = problem_[Operand::kK].layout != LayoutClass::kDense;
    const double skipped =
        apart ? std::max(1 - 1.0 * blueprint_.warps / std::max<int64_t>(problem_.kv_heads, 1), 0.0)
              : 0;
    const double row_bytes = problem_.signature.key_bytes();
    const double crowding = blueprint_.warps * blueprint_.block_k * row_bytes / facts_.l2_bytes;
    const double waiting = row_bytes / kL3BytesPerCycle * (1 + 0.5 * skipped + 0.5 * crowding);
    // The hardware does not fetch scattered rows ahead, so those of a long block leave L1 unused.
    const double excess = std::max(4 * blueprint_.block_k * row_bytes / facts_.l1_bytes - 1, 0.0);
    const double misses = apart || problem_[Operand::kPageTable] ? 0.12 * std::min(excess, 4.0) : 0;
    return keys * (std::max(arithmetic, waiting) + 0.25 * std::min(arithmetic, waiting)) *
               (1 + misses) +
           4 * each_block;
  }

  // A microkernel of this width, with its left side streaming from L1 or, if too large, from L2.
  double Microkernel(int width, int depth) const {
    const double step_bytes = blueprint_.warp_rows() * sizeof(float);
    const double words = depth / (1.0 + blueprint_.pairs);
    const double beyond_l1 = std::clamp(2.5 * words * step_bytes / facts_.l1_bytes - 1, 0.0, 1.0);
    const double step =
        StepCycles(height_, width) + 0.12 * beyond_l1 * step_bytes / kL2BytesPerCycle;
    return depth * step / Gain(facts_, blueprint_) + 2 * width * height_ + 12;
  }

  double KeyBlock(int keys) const {
    if (keys == 0) return 0;
    double cycles = (keys * (kExpCycles + blueprint_.pairs) + 30) * height_ + 80;
    int rest = keys;
    for (const int width : widths_) {
      const int steps = rest / width;
      cycles += steps * Microkernel(width, d_);
      rest %= width;
    }
    const int steps = dv_ / blueprint_.unroll;
    const int tail = dv_ % blueprint_.unroll;
    return cycles + steps * Microkernel(blueprint_.unroll, keys) +
           (tail > 0 ? Microkernel(tail, keys) : 0);
  }

  double Strip(const KeySpan& keys) const {
    const int block = blueprint_.block_k;
    const int64_t head = std::min(RoundUp(keys.begin, block), keys.end) - keys.begin;
    const int64_t whole = (keys.size() - head) / block;
    const double transposes = 7.0 * (d_ + dv_) * height_;
    return transposes + KeyBlock(head) + whole * KeyBlock(block) +
           KeyBlock((keys.size() - head) % block);
  }

  // Bringing K and V in, once for all the strips.
  double Fetch(int64_t keys, int rows) const {
    const TensorType k = problem_[Operand::kK];
    const TensorType v = problem_[Operand::kV];
    const double row_bytes = problem_.signature.key_bytes();
    const bool dense = k.layout == LayoutClass::kDense && v.layout == LayoutClass::kDense;
    // Rows that are far apart crowd into few cache sets.
    const double footprint = row_bytes * keys * (dense ? 1 : 4);
    const double beyond_l2 = std::clamp(2 * footprint / facts_.l2_bytes - 1, 0.0, 1.0);
    const double waiting =
        row_bytes * ((1 - beyond_l2) / kL2BytesPerCycle + beyond_l2 / kL3BytesPerCycle);
    if (blueprint_.stages == 0) {
      // The arithmetic hides part of the wait, but every strip walks V's columns unpadded.
      const bool crowded = !dense || dv_ % 128 == 0;
      const double conflicts = (crowded ? 0.06 : 0.015) * dv_ * rows / blueprint_.lanes;
      return keys * (0.5 * waiting + conflicts);
    }
    const auto copying = [&](const TensorType& type, int columns) {
      const double each = SizeOf(type.dtype) == 1 ? StepsToWiden(type.dtype) : 1.5;
      return each * (type.contiguous_rows() ? CeilDiv(columns, blueprint_.lanes) : columns);
    };
    return keys * (waiting + copying(k, d_) + copying(v, dv_));
  }

  const CpuFacts& facts_;
  const Attention& problem_;
  const Blueprint& blueprint_;
  Rows rows_;
  int d_;
  int dv_;
  int height_;
  std::vector<int> widths_;
};

// A strip of several heads spans fewer positions, so it wastes less along a band's edge. But it
// would read a mask or a bias row by row.
std::vector<Blueprint> WithPackedHeads(const std::vector<Blueprint>& plain,
                                       const Attention& problem) {
  std::vector<Blueprint> candidates = plain;
  if (problem.group() == 1 || problem[Operand::kMask] || problem[Operand::kBias] ||
      problem.modifiers) {
    return candidates;
  }
  for (Blueprint blueprint : plain) {
    blueprint.pack = 1;
    if (blueprint.block_q >= 256 && blueprint.block_k <= 96) candidates.push_back(blueprint);
  }
  return candidates;
}

// Two passes remain for the bias's gradient, and for so few heads that their blocks would wait.
std::vector<Blueprint> WithRelays(const std::vector<Blueprint>& plain) {
  std::vector<Blueprint> candidates = plain;
  for (Blueprint blueprint : plain) {
    blueprint.fused = blueprint.relay = 1;
    candidates.push_back(blueprint);
  }
  return candidates;
}

std::vector<Blueprint> WithPairs(const std::vector<Blueprint>& plain, const CpuFacts& facts,
                                 DType dtype) {
  std::vector<Blueprint> candidates = plain;
  if (facts.pair_gain == 0 || dtype != DType::kBF16) return candidates;
  for (Blueprint blueprint : plain) {
    blueprint.pairs = 1;
    // The same bytes hold twice the depth.
    if (blueprint.block_n > 0) blueprint.block_k *= 2;
    if (blueprint.stages == 1) candidates.push_back(blueprint);
  }
  return candidates;
}

}  // namespace

std::vector<Blueprint> CpuModel::ForwardCandidates(const Attention& problem) const {
  std::vector<Blueprint> plain = WithPairs(UnitCandidates(), facts_, problem.product_dtype());
  if (problem.signature.backward) return WithRelays(plain);
  if (!HasFewQueries(problem)) return WithPackedHeads(plain, problem);
  std::vector<Blueprint> candidates = DotCandidates(problem);
  candidates.insert(candidates.end(), plain.begin(), plain.end());
  const bool splits =
      !problem.batch_invariant && problem.batch * problem.kv_heads < kPartsForACore * facts_.cores;
  for (Blueprint blueprint : plain) {
    if (blueprint.block_k != 96 || blueprint.stages == 0 || blueprint.block_q > 192) continue;
    blueprint.pack = 1;
    blueprint.split = splits || (problem.signature.has_uneven_keys() && !problem.batch_invariant)
                          ? kPartsForACore
                          : 0;
    if (problem.group() > 1 || blueprint.split > 0) candidates.push_back(blueprint);
  }
  return candidates;
}

std::vector<Blueprint> CpuModel::DotCandidates(const Attention& problem) const {
  const int64_t rows = problem.queries * problem.group();
  if (rows > 32) return {};
  const AttentionSignature& signature = problem.signature;
  const bool ordered = problem.batch_invariant;
  // As the unit routine multiplies, whose bits these must be.
  const bool pairs = ordered && facts_.pair_gain > 1 && problem.product_dtype() == DType::kBF16;
  const int words = std::gcd(signature.head_dim, signature.value_dim) / (pairs ? 2 : 1);
  const int lanes = std::max(std::gcd(words, facts_.lanes), 4);
  const int height = std::min<int>(std::bit_ceil<uint64_t>(rows), std::min(lanes, 8));
  const int heads = std::clamp<int64_t>(problem.kv_heads, 1, 32);
  const bool apart = problem[Operand::kK].layout != LayoutClass::kDense;
  std::vector<Blueprint> candidates;
  for (const int warps :
       apart ? std::set{heads, CeilDiv(heads, 2), ordered ? CeilDiv(heads, 4) : 1, 1}
             : std::set{1}) {
    Blueprint blueprint{.routine = RoutineId::kDot,
                        .block_q = height * warps,
                        .block_k = CpuTarget::kInvariantBlock,
                        .warps = warps,
                        .lanes = lanes,
                        .pack = 1,
                        .pairs = pairs ? 1 : 0,
                        .ordered = ordered ? 1 : 0};
    blueprint.unroll = std::min(facts_.registers / 2 / DotPlan{blueprint}.strip(), 8);
    if (ordered) {
      candidates.push_back(blueprint);
      continue;
    }
    for (const int block_k : {32, 64, 16}) {
      for (const int split : {kPartsForACore, 4 * kPartsForACore}) {
        blueprint.block_k = block_k;
        blueprint.split = split;
        candidates.push_back(blueprint);
      }
    }
  }
  return candidates;
}

std::vector<std::pair<int, int>> CpuModel::MicrokernelShapes() const {
  if (facts_.registers >= 32) return {{4, 6}, {3, 8}, {2, 12}, {1, 12}};
  return {{3, 4}, {2, 6}, {1, 12}};
}

std::vector<Blueprint> CpuModel::MatmulCandidates(const MatmulSignature& signature) const {
  std::vector<Blueprint> candidates;
  for (const auto& [height, unroll] : MicrokernelShapes()) {
    const int rows = height * facts_.lanes;
    // The strip stays in L1.
    const int depth = rows < 32 ? 128 : rows < 64 || facts_.l1_bytes > (32 << 10) ? 96 : 64;
    for (const auto& [block_q, block_n] :
         {std::pair{256, 384}, {512, 512}, {512, 192}, {192, 512}, {256, 192}, {rows, 192}}) {
      if (height == 1 && block_q != rows) continue;
      const int warps = std::min(CeilDiv(block_q, rows), 32);
      candidates.push_back({.block_q = warps * rows,
                            .block_k = depth,
                            .warps = warps,
                            .lanes = facts_.lanes,
                            .unroll = unroll,
                            .stages = 1,
                            .block_n = block_n});
    }
  }
  return WithPairs(candidates, facts_, signature[kFactorA].dtype);
}

CpuSchedule CpuModel::ScheduleOf(const Matmul& problem, const Blueprint& blueprint) const {
  const Partition& partition = problem.partition;
  const int parts = MatmulGrid(problem, blueprint, facts_.threads).split().parts;
  const int height = blueprint.warp_rows() / blueprint.lanes;
  // In vectors, along the queries or the columns.
  const double down = 1.0 * partition.Blocks(Dim::kM, blueprint.warp_rows()) * height;
  const double across = 1.0 * partition.Total(Dim::kN) / blueprint.lanes;
  const double step =
      StepCycles(height, blueprint.unroll) / (height * blueprint.unroll) / Gain(facts_, blueprint);
  const double packing_a = (problem.signature[kFactorA].layout == LayoutClass::kColumns ? 5 : 10) *
                           down * partition.Blocks(Dim::kN, blueprint.block_n);
  const double packing_b = 5 * across * partition.Blocks(Dim::kM, blueprint.block_q);
  const double sums = down * partition.Total(Dim::kN);
  const double cycles = problem.k() * (sums * step + packing_a + packing_b) + 10.0 * parts * sums;
  return CpuSchedule::OfMatmul(facts_, problem, blueprint, cycles, 10.0 * (parts - 1) * sums);
}

double CpuModel::MatmulEstimate(const Matmul& problem, const Blueprint& blueprint) const {
  return Seconds(ScheduleOf(problem, blueprint));
}

std::vector<Blueprint> CpuModel::UnitCandidates() const {
  std::vector<Blueprint> candidates;
  for (const auto& [height, unroll] : MicrokernelShapes()) {
    const int rows = height * facts_.lanes;
    for (const int block_k : {96, 192, 48}) {
      // Only a tall strip's scores need a short block to stay in L1.
      if (block_k == 48 && rows < 64) continue;
      for (const int stages : {0, 1}) {
        for (const int block_q : {rows, 128, 256}) {
          // The narrowest strip is for few queries, so it never needs company.
          if (height == 1 && block_q != rows) continue;
          const int warps = CeilDiv(block_q, rows);
          candidates.push_back({.block_q = warps * rows,
                                .block_k = block_k,
                                .warps = warps,
                                .lanes = facts_.lanes,
                                .unroll = unroll,
                                .stages = stages});
        }
      }
    }
  }
  return candidates;
}

CpuSchedule CpuModel::ScheduleOf(const Attention& problem, const Blueprint& blueprint) const {
  const auto times = [&](double factor, const Attention& walked) {
    return [factor, cost = BlockCost(facts_, walked, blueprint)](int64_t first, int64_t last) {
      return factor * cost.Cycles(first, last);
    };
  };
  if (!problem.signature.backward)
    return CpuSchedule::OfForward(facts_, problem, blueprint, times(1, problem));
  // dQ takes three products to the forward pass's two, and dK and dV take four or five.
  const Attention transposed = Transposed(problem);
  return CpuSchedule::OfBackward(
      facts_, problem, blueprint, times(1.5, problem),
      times(blueprint.fused != 0 && blueprint.relay == 0 ? 2 : 2.5, transposed));
}

double CpuModel::ForwardEstimate(const Attention& problem, const Blueprint& blueprint) const {
  return Seconds(ScheduleOf(problem, blueprint));
}

double CpuModel::BackwardEstimate(const Attention& problem, const Blueprint& blueprint) const {
  return Seconds(ScheduleOf(problem, blueprint));
}

std::vector<Blueprint> CpuModel::WithBetterFits(const Problem& problem,
                                                std::vector<Blueprint> usual) const {
  const auto balance = [&](const auto& each, bool may_split) {
    return WithBalancedBlocks(
        usual, may_split, [&](const Blueprint& blueprint) { return ScheduleOf(each, blueprint); });
  };
  return Match(
      problem,
      [&](const Attention& attention) {
        return balance(WithListsAsSequences(attention), !attention.batch_invariant &&
                                                            !attention.signature.backward &&
                                                            !attention.signature.may_be_uneven());
      },
      [&](const Merge&) { return usual; }, [&](const Append&) { return usual; },
      [&](const Matmul& matmul) { return balance(matmul, /*may_split=*/true); });
}

Peaks CpuModel::NominalPeaks() const {
  const double core_flops = 2 * kFmaPipes * facts_.lanes * kHertz;
  const double rate = facts_.cores * kHertz;
  return {.flops = core_flops * facts_.cores,
          .pair_flops = core_flops * facts_.cores * facts_.pair_gain,
          .core_flops = core_flops,
          .core_exps = facts_.lanes * kHertz / kExpCycles,
          .launch_seconds = kLaunchSeconds,
          .memory = {{1.0 * facts_.l1_bytes * facts_.cores, 8 * facts_.lanes * rate},
                     {1.0 * facts_.l2_bytes * facts_.cores, kL2BytesPerCycle * rate},
                     {1.0 * facts_.l3_bytes, kL3BytesPerCycle * rate},
                     {0, kMemoryBytesPerCycle * rate}}};
}

double CpuModel::ForwardBound(const Attention& problem, const Blueprint& blueprint,
                              const Peaks& peaks) const {
  // A strip is padded to its full height, and takes every key that any of its queries sees.
  const int rows = blueprint.warp_rows();
  const AttentionSignature& signature = problem.signature;
  // Products and exponentials are separate loops, so their times add. The coarse exp has 9 of the
  // 11 operations that the probe times.
  const double exp_seconds = (signature.fast ? 9.0 / 11 : 1) / peaks.core_exps;
  const double core_flops =
      peaks.core_flops * (blueprint.pairs != 0 ? std::max(peaks.pair_flops / peaks.flops, 1.0) : 1);
  const double key_seconds =
      rows * (2 * (signature.head_dim + signature.value_dim) / core_flops + exp_seconds);
  const Rows all(problem, blueprint);
  double head_seconds = 0;
  double longest = 0;
  double shortest = INFINITY;
  all.ForEachRun(blueprint.group_rows(), [&](int64_t first, int64_t last, double weight) {
    double seconds = 0;
    for (int64_t row = first; row <= last; row += rows) {
      seconds += key_seconds * all.Keys(row, std::min(row + rows - 1, last)).size();
    }
    head_seconds += weight * seconds;
    longest = std::max(longest, seconds);
    shortest = std::min(shortest, seconds);
  });
  const int64_t waves =
      CeilDiv(all.heads() * CeilDiv(all.in_a_head(), blueprint.group_rows()), facts_.cores);
  const double uneven =
      blueprint.split != 0 || all.sparse() ? 0 : std::max(longest, waves * shortest);
  const double compute =
      problem.empty() ? 0 : std::max(all.heads() * head_seconds / facts_.cores, uneven);
  return std::max({compute, peaks.SecondsToRead(problem.LeastBytes()), peaks.launch_seconds}) /
         kPeakMargin;
}

}  // namespace jitattn
