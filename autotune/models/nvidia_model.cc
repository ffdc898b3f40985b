#include "autotune/models/nvidia_model.h"

#include "autotune/models/wgmma_candidates.h"
#include "compiler/operations.h"

namespace jitattn {
namespace {

constexpr double kSharedBytesPerCycle = 128;

// A V too wide for one warp's registers, as in multi-head latent attention.
std::vector<Blueprint> SlicedCandidates(const AttentionSignature& signature) {
  constexpr int kSlices = 8;
  if (signature.value_dim != 64 * kSlices) return {};
  std::vector<Blueprint> candidates;
  for (const int block_k : {32, 16}) {
    candidates.push_back({.routine = RoutineId::kMma,
                          .block_q = 16,
                          .block_k = block_k,
                          .warps = kSlices,
                          .stages = 2,
                          .slices = kSlices});
  }
  return candidates;
}

}  // namespace

std::vector<Blueprint> NvidiaModel::DecodeCandidates(const AttentionSignature& signature) const {
  std::vector<Blueprint> candidates = SlicedCandidates(signature);
  for (const int warps : {1, 2, 4}) {
    candidates.push_back({.routine = RoutineId::kMma,
                          .block_q = 16 * warps,
                          .block_k = 32,
                          .warps = warps,
                          .stages = 3});
    // Widening takes registers for each key that a warp copies.
    if (warps == 1 && IsFp8(signature.operands[Operand::kK].dtype)) continue;
    candidates.push_back({.routine = RoutineId::kMma,
                          .block_q = 16 * warps,
                          .block_k = 64,
                          .warps = warps,
                          .stages = 2});
  }
  return candidates;
}

std::vector<Blueprint> NvidiaModel::MatrixCandidates(const AttentionSignature& signature) const {
  std::vector<Blueprint> candidates;
  std::ranges::copy(SlicedCandidates(signature), std::back_inserter(candidates));
  for (const auto& [block_q, warps] : {std::pair{128, 4}, {128, 8}, {64, 4}, {16, 1}}) {
    for (const int block_k : {64, 128, 32}) {
      for (const int stages : {2, 3}) {
        if (stages == 3 && (block_k == 128 || warps == 1)) continue;
        candidates.push_back({.routine = RoutineId::kMma,
                              .block_q = block_q,
                              .block_k = block_k,
                              .warps = warps,
                              .stages = stages});
      }
    }
  }
  return candidates;
}

std::vector<Blueprint> NvidiaModel::PipelinedCandidates(const Attention& problem) const {
  if (!chip_.has_wgmma()) return {};
  return WgmmaCandidates(problem, target(), facts().sms);
}

std::vector<Blueprint> NvidiaModel::MatrixMatmuls(const MatmulSignature& /*signature*/) const {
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
                            .persistent = routine == RoutineId::kWgmma ? 1 : 0});
    }
  };
  if (chip_.has_wgmma()) {
    add(RoutineId::kWgmma, {{128, 256, 64, 8, 3},
                            {192, 192, 64, 12, 3},
                            {128, 192, 64, 8, 4},
                            {128, 128, 64, 8, 6},
                            {128, 64, 64, 8, 6}});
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

GpuModel::Pipes NvidiaModel::MatrixPipes(const AttentionSignature& signature,
                                         const Blueprint& blueprint, int dims) const {
  const double rescaling =
      ((blueprint.defer != 0 ? 0 : signature.value_dim) + 192.0) / blueprint.block_k;
  const double softmax = std::max(1.0 / facts().exps, (6 + rescaling) / 128) + rescaling / 512;
  if (blueprint.routine == RoutineId::kWgmma) {
    // A slice's products are so narrow that reading Q again for each of them shows.
    const double fragments = (blueprint.slices - 1) * 4.0 * signature.head_dim / blueprint.block_k /
                             kSharedBytesPerCycle;
    return {1.0 * dims * SizeOf(signature.operands[Operand::kQ].dtype) / facts().matrix_flops,
            fragments,
            softmax, (blueprint.overlap != 0 ? 0.6 : 1) * (blueprint.turns != 0 ? 0.7 : 1)};
  }
  // A warp's strips of 16 rows are independent, so they overlap each other as warps do.
  return {2.0 * dims / MatrixFlops(blueprint.routine),
          2.0 * dims / blueprint.warp_rows() / kSharedBytesPerCycle, softmax,
          16.0 / blueprint.warp_rows()};
}

}  // namespace jitattn
