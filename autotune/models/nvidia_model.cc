#include "autotune/models/nvidia_model.h"

#include "autotune/models/tcgen05_candidates.h"
#include "autotune/models/wgmma_candidates.h"
#include "compiler/legality.h"
#include "compiler/operations.h"
#include "compiler/targets/nvidia/tcgen05/tcgen05_plan.h"

namespace jitattn {
namespace {

constexpr double kSharedBytesPerCycle = 128;

Blueprint Mma(int block_q, int block_k, int warps, int stages, int slices = 1) {
  return {.routine = RoutineId::kMma,
          .block_q = block_q,
          .block_k = block_k,
          .warps = warps,
          .stages = stages,
          .slices = slices};
}

// For heads too wide for one warp's registers: more and more slices, until there are enough. The
// least demanding comes last.
std::vector<Blueprint> SlicedCandidates(const Target& target, const AttentionSignature& signature) {
  const auto is_enough = [&](int slices) {
    Blueprint least = Mma(16, 32, slices, 2, slices);
    least.fused = signature.backward && slices > 1 ? 1 : 0;
    return !target.WhyIllegal(NeedsOf(signature, least), least);
  };
  // batch_invariant allows for a more demanding call than this may be.
  const int fixed = signature.backward ? 1 : BatchInvariant(signature, target).slices;
  std::vector<Blueprint> candidates;
  for (int slices = 2; slices <= 8 && (slices <= fixed || !is_enough(slices / 2)); slices *= 2) {
    for (int warps = 8; warps >= slices; warps /= 2) {
      for (const int block_k : {32, 16})
        candidates.push_back(Mma(16 * warps / slices, block_k, warps, 2, slices));
    }
  }
  // The widest f32 may leave room for only one stage.
  if (candidates.empty()) return candidates;
  Blueprint least = candidates.back();
  if (!target.WhyIllegal(NeedsOf(signature, least), least)) return candidates;
  least.stages = 1;
  candidates.push_back(least);
  return candidates;
}

}  // namespace

std::vector<Blueprint> NvidiaModel::DecodeCandidates(const AttentionSignature& signature) const {
  std::vector<Blueprint> candidates;
  for (const int warps : {1, 2, 4}) {
    candidates.push_back(Mma(16 * warps, 32, warps, 3));
    // Widening on the way in takes registers for each key that a warp copies.
    const DType k = signature.operands[Operand::kK].dtype;
    if (warps == 1 && Info(k).specials == Specials::kSignNan) continue;
    if (signature.product_dtype() == DType::kF32) {
      candidates.push_back(Mma(16 * warps, 16, warps, 3));
    } else {
      candidates.push_back(Mma(16 * warps, 64, warps, 2));
    }
  }
  std::ranges::copy(SlicedCandidates(target(), signature), std::back_inserter(candidates));
  return candidates;
}

std::vector<Blueprint> NvidiaModel::MatrixCandidates(const AttentionSignature& signature) const {
  const DType q = signature.product_dtype();
  std::vector<Blueprint> candidates;
  if (IsFp8(q) && chip_.has_fp8_mma()) {
    for (Blueprint blueprint :
         {Mma(128, 64, 4, 2), Mma(128, 64, 8, 3), Mma(64, 64, 4, 2), Mma(64, 32, 4, 3)}) {
      blueprint.fp8 = 1;
      candidates.push_back(blueprint);
    }
  }
  // A short step of split f32 is long enough to hide a fetch, and ptxas spills in a long one.
  const bool splits = q == DType::kF32 && !signature.fast;
  for (const auto& [block_q, warps] : {std::pair{128, 4}, {128, 8}, {64, 4}, {16, 1}}) {
    for (const int block_k : splits ? std::vector{32, 16} : std::vector{64, 128, 32}) {
      for (const int stages : {2, 3}) {
        if (stages == 3 && (block_k == 128 || warps == 1 || splits)) continue;
        candidates.push_back(Mma(block_q, block_k, warps, stages));
      }
    }
  }
  std::ranges::copy(SlicedCandidates(target(), signature), std::back_inserter(candidates));
  return candidates;
}

std::vector<Blueprint> NvidiaModel::PipelinedCandidates(const Attention& problem) const {
  if (chip_.has_tensor_memory) return Tcgen05Candidates(problem, target(), facts().sms);
  if (!chip_.has_wgmma()) return {};
  return WgmmaCandidates(problem, target(), facts().sms);
}

std::vector<Blueprint> NvidiaModel::MatrixMatmuls(const MatmulSignature& signature) const {
  struct Shape {
    int block_q, block_n, block_k, warps, stages;
  };
  std::vector<Blueprint> candidates;
  const auto add = [&](RoutineId routine, std::initializer_list<Shape> shapes) {
    for (const auto& [block_q, block_n, block_k, warps, stages] : shapes) {
      candidates.push_back({.routine = routine,
                            .block_q = block_q,
                            .block_k = block_k,
                            .warps = warps,
                            .stages = stages,
                            .block_n = block_n,
                            .persistent = routine == RoutineId::kMma ? 0 : 1});
    }
  };
  if (chip_.has_wgmma()) {
    add(RoutineId::kWgmma, {{128, 256, 64, 8, 3},
                            {192, 192, 64, 12, 3},
                            {128, 192, 64, 8, 4},
                            {128, 128, 64, 8, 6},
                            {128, 64, 64, 8, 6}});
  }
  if (chip_.has_tensor_memory) {
    add(RoutineId::kTcgen05,
        {{128, 256, 64, 4, 3}, {256, 128, 64, 8, 3}, {128, 128, 64, 4, 6}, {128, 64, 64, 4, 6}});
  }
  if (signature[kFactorA].dtype == DType::kF32) {
    add(RoutineId::kMma,
        {{128, 128, 16, 8, 4}, {128, 64, 16, 4, 4}, {64, 64, 32, 4, 3}, {16, 64, 16, 1, 4}});
    return candidates;
  }
  add(RoutineId::kMma, {{256, 128, 64, 8, 3},
                        {256, 128, 32, 8, 4},
                        {128, 128, 64, 4, 2},
                        {128, 128, 32, 4, 4},
                        {128, 64, 64, 4, 3},
                        {64, 64, 64, 4, 3},
                        {16, 64, 32, 1, 4}});
  return candidates;
}

// mma.sync reaches only part of the peak of the chips that have wider instructions.
int NvidiaModel::MatrixFlops(RoutineId routine) const {
  return routine == RoutineId::kMma ? std::min(facts().matrix_flops, 2560) : facts().matrix_flops;
}

// TF32 has half the rate of f16.
int NvidiaModel::MatrixSlowdown(DType dtype, bool fast) const {
  if (dtype != DType::kF32) return 1;
  return 2 * (fast ? 1 : kTf32Products);
}

// Elsewhere, TMA comes with a producer.
std::vector<Knob> NvidiaModel::Switches() const {
  if (!chip_.has_tma() || chip_.has_wgmma() || chip_.has_tensor_memory) return {};
  return {&Blueprint::tma};
}

GpuModel::Pipes NvidiaModel::Tcgen05Pipes(const AttentionSignature& signature,
                                          const Blueprint& blueprint, int dims) const {
  const nvidia::Tcgen05Plan plan(NeedsOf(signature, blueprint), blueprint);
  const double size = SizeOf(plan.left_dtype);
  // Each product reads its right side, and that of the scores reads Q too.
  const double read =
      size * (1.0 * dims / plan.strip_rows + 1.0 * signature.head_dim / blueprint.block_k);
  // A polynomial trades one unit's time for another's, and only hardware can say how much pays.
  const double share = std::min(blueprint.poly, 1) / 16.0;
  const double rescaling = blueprint.defer != 0 ? 0 : signature.value_dim / 2.0;
  const double instructions = 3 + 5 * share + (64 + rescaling) / blueprint.block_k;
  // One strip with one slot waits for each of its products.
  return {size * dims / facts().matrix_flops, read / kSharedBytesPerCycle,
          std::max((1 - share) / facts().exps, instructions / 128) + instructions / 512,
          plan.strips * plan.depth > 1 ? 0.4 : 1};
}

GpuModel::Pipes NvidiaModel::MatrixPipes(const AttentionSignature& signature,
                                         const Blueprint& blueprint, int dims) const {
  if (blueprint.routine == RoutineId::kTcgen05) return Tcgen05Pipes(signature, blueprint, dims);
  const double rescaling =
      ((blueprint.defer != 0 ? 0 : signature.value_dim) + 192.0) / blueprint.block_k;
  const double softmax = std::max(1.0 / facts().exps, (6 + rescaling) / 128) + rescaling / 512;
  if (blueprint.routine == RoutineId::kWgmma) {
    // A slice's products are so narrow that reading Q again for each of them shows.
    const double fragments = (blueprint.slices - 1) * 4.0 * signature.head_dim / blueprint.block_k /
                             kSharedBytesPerCycle;
    return {1.0 * dims * SizeOf(signature.operands[Operand::kQ].dtype) / facts().matrix_flops,
            fragments, softmax,
            (blueprint.overlap != 0 ? 0.6 : 1) * (blueprint.turns != 0 ? 0.7 : 1)};
  }
  const DType q = signature.product_dtype();
  const DType k = signature.operands[Operand::kK].dtype;
  const double rate = 1.0 * MatrixFlops(blueprint.routine) / MatrixSlowdown(q, signature.fast) *
                      (blueprint.fp8 != 0 ? facts().fp8_gain : 1);
  // Each warp reads and converts its own copy of K and V.
  const double elements = 1.0 * dims / blueprint.warp_rows();
  const double conversions = q == DType::kF32 ? (signature.fast ? 2 : 5)
                             : IsQuantised(k) ? 5.0 * blueprint.warp_rows() / blueprint.block_q
                             : !IsFp8(k) || blueprint.fp8 != 0 ? 0
                             : chip_.converts_fp8()            ? 1
                                                               : 3;
  // Each slice writes its part of a score, reads all the parts, and does the softmax again.
  const int slices = blueprint.slices;
  const int exchanged = slices == 1 ? 0 : slices * (slices + 1) * 4;
  // A warp's strips of 16 rows are independent, so they overlap each other as warps do.
  return {
      2.0 * dims / rate,
      (elements * SizeOf(q != DType::kF32 && IsFp8(k) ? k : q) + exchanged) / kSharedBytesPerCycle,
      slices * softmax + elements * conversions / 128, 16.0 / blueprint.warp_rows()};
}

}  // namespace jitattn
