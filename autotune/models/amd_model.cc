#include "autotune/models/amd_model.h"

#include "compiler/operations.h"

#include "compiler/targets/amd/matrix/multiplier.h"
#include "support/integers.h"

namespace jitattn {
namespace {

struct Shape {
  int square;
  int rows;  // Of a wave.
  int warps;
  int slices = 1;
};

constexpr auto kShapes = std::to_array<Shape>({{32, 32, 8},
                                               {32, 32, 4},
                                               {32, 64, 4},
                                               {16, 32, 8},
                                               {16, 32, 4},
                                               {16, 16, 8},
                                               {16, 16, 4},
                                               {16, 16, 2}});
// For heads that are too wide for one wave's registers.
constexpr auto kSlicedShapes = std::to_array<Shape>({{16, 32, 8, 4},
                                                     {16, 16, 8, 2},
                                                     {16, 16, 8, 4},
                                                     {16, 16, 4, 2},
                                                     {16, 16, 8, 8},
                                                     {16, 16, 4, 4}});

// As many as arithmetic can name. The rest are AGPRs.
constexpr int kVectorRegisters = 256;
// With more, LLVM spills although AGPRs are free.
constexpr int kMostUsefulRegisters = 320;

}  // namespace

std::vector<Blueprint> AmdModel::DecodeCandidates(const AttentionSignature& signature) const {
  std::vector<Blueprint> candidates = MatrixCandidates(signature);
  std::erase_if(candidates,
                [](const Blueprint& each) { return each.block_q > 64 || each.block_k > 64; });
  return candidates;
}

// Gives the blueprint the most waves that its registers and LDS allow, and also two if that is
// fewer. It gets one stage if two would not fit, and as well if they would leave a SIMD one wave.
void AmdModel::AddFits(const AttentionSignature& signature, Blueprint blueprint,
                       std::vector<Blueprint>& candidates) const {
  const int most_useful_waves = chip_.cdna > 0 ? 4 : 8;
  constexpr int kRegistersForSubnormals = 40;
  constexpr int kRegistersForWholeOperands = 16;  // Gaps between runs of 8 go to waste.
  blueprint.waves = 2;
  for (const int stages : {2, 1}) {
    blueprint.stages = stages;
    const amd::MatrixPlan plan(chip_, NeedsOf(signature, blueprint), blueprint);
    // Restoring subnormals takes registers that the longest blocks have none of to spare.
    if (plan.flushes() && blueprint.block_k * blueprint.warp_rows() > 64 * 32) return;
    if (stages > 1 && plan.lds_bytes() > chip_.lds_bytes) continue;
    if (plan.registers > kMostUsefulRegisters) return;
    const int registers = plan.registers + (plan.flushes() ? kRegistersForSubnormals : 0) +
                          (chip_.rdna > 0 ? kRegistersForWholeOperands : 0);
    const int blocks =
        chip_.Occupancy(blueprint.warps * chip_.lanes(), registers, plan.lds_bytes());
    const int waves = CeilDiv(std::max(blocks, 1) * blueprint.warps, amd::kSimds);
    Blueprint fitted = blueprint;
    // A lone wave keeps its sums in AGPRs, and pays to copy them.
    const bool is_lone = plan.registers > kVectorRegisters;
    fitted.waves = std::clamp(waves, is_lone ? 1 : 2, most_useful_waves);
    candidates.push_back(fitted);
    if (std::exchange(fitted.waves, 2) > 2 && chip_.cdna > 0) candidates.push_back(fitted);
    if (waves > 1 || is_lone) return;
  }
}

std::vector<Blueprint> AmdModel::MatrixCandidates(const AttentionSignature& signature) const {
  const auto blueprint_of = [&](const Shape& shape, int block_k) {
    return Blueprint{.routine = routine_,
                     .block_q = shape.rows * shape.warps / shape.slices,
                     .block_k = block_k,
                     .warps = shape.warps,
                     .stages = 1,
                     .slices = shape.slices,
                     .fused = signature.backward ? 1 : 0,
                     .square = shape.square};
  };
  const Blueprint plain = blueprint_of({16, 16, 4}, 32);
  const amd::MatrixPlan plan(chip_, NeedsOf(signature, plain), plain);
  const bool has_large_squares = chip_.cdna > 0 && !plan.in_f32();
  std::vector<Shape> shapes(kShapes.begin(), kShapes.end());
  std::erase_if(shapes, [&](const Shape& shape) {
    return shape.rows > 16 && (shape.square == 32) != has_large_squares;
  });
  if (plan.registers > kVectorRegisters * 3 / 4) {
    std::ranges::copy_if(kSlicedShapes, std::back_inserter(shapes), [&](const Shape& shape) {
      return !plan.in_f32() || shape.slices <= amd::kChains;
    });
  }

  std::vector<Blueprint> candidates;
  for (const Shape& shape : shapes) {
    for (const int block_k : {64, 128, 32, 16}) {
      if ((block_k == 16 && plan.round() > 16) || (shape.slices > 1 && block_k > 64)) continue;
      Blueprint blueprint = blueprint_of(shape, block_k);
      if (signature.backward) AddFits(signature, blueprint, candidates);
      blueprint.fused = 0;
      AddFits(signature, blueprint, candidates);
      // A relay adds to memory once for each block of keys, so those must be long. With a bias, the
      // same candidates must serve with and without its gradient.
      if (!signature.backward || signature.operands[Operand::kBias] || blueprint.block_q < 64 ||
          block_k > 64)
        continue;
      blueprint.fused = blueprint.relay = 1;
      AddFits(signature, blueprint, candidates);
    }
  }
  // Model lists these itself.
  std::erase_if(candidates, [all = candidates](Blueprint each) {
    return std::exchange(each.fused, 0) != 0 && std::ranges::count(all, each) > 0;
  });
  return candidates;
}

std::vector<Knob> AmdModel::Switches() const {
  return {&Blueprint::xcd, &Blueprint::direct, &Blueprint::stagger};
}

std::vector<Blueprint> AmdModel::MatrixMatmuls(const MatmulSignature& signature) const {
  struct Block {
    int block_q, block_n, block_k, warps;
  };
  std::vector<Blueprint> candidates;
  for (const auto& [block_q, block_n, block_k, warps] : {Block{256, 128, 32, 4},
                                                         {256, 256, 32, 8},
                                                         {256, 128, 64, 8},
                                                         {128, 128, 32, 4},
                                                         {128, 64, 64, 4},
                                                         {64, 64, 32, 2},
                                                         {32, 32, 32, 1}}) {
    for (const int square : {32, 16}) {
      Blueprint blueprint{.routine = routine_,
                          .block_q = block_q,
                          .block_k = block_k,
                          .warps = warps,
                          .stages = 2,
                          .block_n = block_n,
                          .square = square,
                          .waves = 2};
      if (amd::MatrixPlan(chip_, NeedsOf(signature, blueprint), blueprint).lds_bytes() >
          chip_.lds_bytes)
        blueprint.stages = 1;
      candidates.push_back(blueprint);
    }
  }
  return candidates;
}

// CDNA's matrix cores multiply f32 at the rate of its vector units, and `fast` changes nothing.
int AmdModel::MatrixSlowdown(DType dtype, bool fast) const {
  if (dtype != DType::kF32) return 1;
  return fast || chip_.cdna == 0 ? 0 : facts().matrix_flops / facts().fma_flops;
}

GpuModel::Pipes AmdModel::MatrixPipes(const AttentionSignature& signature,
                                      const Blueprint& blueprint, int /*dims*/) const {
  const amd::MatrixPlan plan(chip_, NeedsOf(signature, blueprint), blueprint);
  const int dims = plan.depth + plan.width;
  const double row_bytes = dims * SizeOf(plan.held_dtype);
  const double staged_bytes = 1.0 * plan.stage_bytes / blueprint.block_k;
  const double lds_bytes_per_cycle = chip_.cdna >= 4 || chip_.rdna > 0 ? 256 : 128;
  const int slices = blueprint.slices;
  // Each slice writes its part of a score, reads all the parts, and does the softmax again.
  const int exchanged = slices == 1 ? 0 : slices * (slices + 1) * 4;
  const int copies = plan.fragments.repeated ? plan.groups : 1;
  const double lds_bytes =
      row_bytes * copies / blueprint.warp_rows() + 2 * staged_bytes / blueprint.block_q + exchanged;

  // Vector instructions, for one lane. Exponentials share their pipe.
  const double rescaling = blueprint.defer != 0 ? 0 : 0.5;
  const double copying = blueprint.waves == 1 && chip_.cdna > 0 ? 2 : 0;
  const double per_block =
      (rescaling + copying) * plan.width + 48.0 * slices * chip_.lanes() / blueprint.warp_rows();
  const double staging = staged_bytes / 8 / blueprint.block_q;
  const double transposing = plan.fan == 1 ? 0 : copies * plan.width / 2.0 / blueprint.warp_rows();
  // Each product holds up the vector pipe for about as long as two of them.
  // On RDNA that is counted below, but reading and repeating its operands is not.
  const double reading = 1.25 * row_bytes * copies / kChunkBytes / blueprint.warp_rows();
  const double issuing =
      chip_.cdna > 0 ? row_bytes / 4 / blueprint.square : reading + 1.5 * (copies - 1) * slices;
  const double instructions =
      5 * slices + per_block / blueprint.block_k + staging + transposing + issuing;
  const double lanes_per_cycle = chip_.cdna > 0 ? 64 : 128;
  const double products =
      plan.in_f32() ? 2.0 * dims / facts().fma_flops : row_bytes / facts().matrix_flops;
  const double softmax = instructions / lanes_per_cycle + 1.0 * slices / facts().exps;
  // RDNA multiplies on that pipe too.
  const bool shared = chip_.rdna > 0;
  return {shared ? 0 : products, lds_bytes / lds_bytes_per_cycle,
          shared ? products + softmax : softmax, blueprint.stages == 1 ? 1.3 : 1};
}

}  // namespace jitattn
