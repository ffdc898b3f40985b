#include "autotune/models/amd_model.h"

#include "compiler/operations.h"

#include "compiler/targets/amd/matrix/matrix_plan.h"
#include "support/integers.h"

namespace jitattn {

std::vector<Blueprint> AmdModel::DecodeCandidates(const AttentionSignature& signature) const {
  std::vector<Blueprint> candidates = MatrixCandidates(signature);
  std::erase_if(candidates,
                [](const Blueprint& each) { return each.block_q > 64 || each.block_k > 64; });
  return candidates;
}

// Each shape gets the most waves that its registers and LDS allow, and also two if that is fewer.
std::vector<Blueprint> AmdModel::MatrixCandidates(const AttentionSignature& signature) const {
  constexpr int kMostUsefulWaves = 4;
  constexpr int kRegistersForSubnormals = 40;
  std::vector<Blueprint> candidates;
  for (const auto& [square, warps] : {std::pair{32, 8}, {32, 4}, {16, 8}, {16, 4}, {16, 2}}) {
    for (const int block_k : {64, 128, 32}) {
      Blueprint blueprint{.routine = RoutineId::kMfma,
                          .block_q = square * warps,
                          .block_k = block_k,
                          .warps = warps,
                          .stages = 2,
                          .square = square};
      const amd::MatrixPlan plan(chip_, NeedsOf(signature, blueprint), blueprint);
      // Restoring subnormals takes registers that the longest blocks have none of to spare.
      if (plan.flushes() && block_k > 64) continue;
      if (plan.lds_bytes(2) > chip_.lds_bytes) blueprint.stages = 1;
      const int registers = plan.registers + (plan.flushes() ? kRegistersForSubnormals : 0);
      const int blocks =
          chip_.Occupancy(warps * chip_.lanes(), registers, plan.lds_bytes(blueprint.stages));
      blueprint.waves =
          std::min(CeilDiv(std::max(blocks, 1) * warps, amd::kSimds), kMostUsefulWaves);
      // A lone wave keeps its sums in AGPRs, and pays to copy them.
      if (plan.registers <= chip_.simd.RegistersFor(2))
        blueprint.waves = std::max(blueprint.waves, 2);
      candidates.push_back(blueprint);
      if (std::exchange(blueprint.waves, 2) > 2) candidates.push_back(blueprint);
    }
  }
  return candidates;
}

std::vector<Blueprint> AmdModel::MatrixMatmuls(const MatmulSignature& signature) const {
  struct Shape {
    int block_q, block_n, block_k, warps;
  };
  std::vector<Blueprint> candidates;
  for (const auto& [block_q, block_n, block_k, warps] : {Shape{256, 128, 32, 4},
                                                         {256, 256, 32, 8},
                                                         {256, 128, 64, 8},
                                                         {128, 128, 32, 4},
                                                         {128, 64, 64, 4},
                                                         {64, 64, 32, 2},
                                                         {32, 32, 32, 1}}) {
    for (const int square : {32, 16}) {
      Blueprint blueprint{.routine = RoutineId::kMfma,
                          .block_q = block_q,
                          .block_k = block_k,
                          .warps = warps,
                          .stages = 2,
                          .block_n = block_n,
                          .square = square,
                          .waves = 2};
      if (2 * amd::MatrixPlan(chip_, NeedsOf(signature, blueprint), blueprint).stage_bytes >
          chip_.lds_bytes)
        blueprint.stages = 1;
      candidates.push_back(blueprint);
    }
  }
  return candidates;
}

GpuModel::Pipes AmdModel::MatrixPipes(const AttentionSignature& signature,
                                      const Blueprint& blueprint, int /*dims*/) const {
  const amd::MatrixPlan plan(chip_, NeedsOf(signature, blueprint), blueprint);
  const double row_bytes = 1.0 * plan.stage_bytes / blueprint.block_k;
  const double lds_bytes_per_cycle = chip_.cdna >= 4 ? 256 : 128;
  // Vector instructions, of which a SIMD runs 16 lanes a cycle. Exponentials share that pipe.
  const double rescaling = blueprint.defer != 0 ? 0 : 0.5;
  const double per_block =
      (rescaling + (blueprint.waves == 1 ? 2 : 0)) * plan.width + 48.0 * plan.groups;
  const double staging = row_bytes / 8 / blueprint.block_q;
  // Each MFMA holds up the vector pipe for about as long as two of them.
  const double issuing = row_bytes / 4 / blueprint.square;
  const double instructions = 6 + per_block / blueprint.block_k + staging + issuing;
  return {row_bytes / facts().matrix_flops,
          row_bytes * (1.0 / blueprint.warp_rows() + 2.0 / blueprint.block_q) / lds_bytes_per_cycle,
          instructions / chip_.lanes() + 1.0 / facts().exps, blueprint.stages == 1 ? 1.3 : 1};
}

}  // namespace jitattn
