#pragma once

#include "autotune/models/model.h"

namespace jitattn {

struct CpuFacts {
  int lanes = 4;
  int registers = 16;
  int threads = 1;
  int cores = 1;  // That those threads can have to themselves.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 1 << 20;
  int64_t l3_bytes = 16 << 20;  // Shared.
  int pair_gain = 0;            // The speed of bf16 dot instructions over f32's; zero without them.
};

class CpuSchedule;

class CpuModel final : public Model {
 public:
  explicit CpuModel(const CpuFacts& facts) : facts_(facts) {}

  Peaks NominalPeaks() const override;

  double compile_seconds() const override { return 0.2; }

  // The problem must outlive it.
  CpuSchedule ScheduleOf(const Attention& problem, const Blueprint& blueprint) const;
  CpuSchedule ScheduleOf(const Matmul& problem, const Blueprint& blueprint) const;

 private:
  std::vector<Blueprint> WithBetterFits(const Problem& problem,
                                        std::vector<Blueprint> usual) const override;
  std::vector<Blueprint> ForwardCandidates(const Attention& problem) const override;
  double ForwardEstimate(const Attention& problem, const Blueprint& blueprint) const override;
  double BackwardEstimate(const Attention& problem, const Blueprint& blueprint) const override;
  double ForwardBound(const Attention& problem, const Blueprint& blueprint,
                      const Peaks& peaks) const override;
  Blueprint PlainBlueprint() const override {
    return {.block_q = facts_.lanes, .block_k = 1, .lanes = facts_.lanes, .stages = 1};
  }
  std::vector<Blueprint> MatmulCandidates(const MatmulSignature& signature) const override;
  double MatmulEstimate(const Matmul& problem, const Blueprint& blueprint) const override;
  int cores() const override { return facts_.threads; }
  // Heights and widths that fill the register file, leaving room for a column and a broadcast.
  std::vector<std::pair<int, int>> MicrokernelShapes() const;
  std::vector<Blueprint> UnitCandidates() const;
  std::vector<Blueprint> DotCandidates(const Attention& problem) const;

  CpuFacts facts_;
};

}  // namespace jitattn
