#pragma once

#include "autotune/models/gpu_model.h"
#include "compiler/targets/amd/amd_target.h"

namespace jitattn {

class AmdModel final : public GpuModel {
 public:
  AmdModel(const amd::AmdTarget& target, const GpuFacts& facts)
      : GpuModel(target, facts), chip_(target.chip()), routine_(target.matrix_routine()) {}

 private:
  std::vector<Blueprint> MatrixCandidates(const AttentionSignature& signature) const override;
  std::vector<Blueprint> DecodeCandidates(const AttentionSignature& signature) const override;
  std::vector<Blueprint> MatrixMatmuls(const MatmulSignature& signature) const override;
  Pipes MatrixPipes(const AttentionSignature& signature, const Blueprint& blueprint,
                    int dims) const override;
  int MatrixSlowdown(DType dtype, bool fast) const override;
  std::vector<Knob> Switches() const override;

  void AddFits(const AttentionSignature& signature, Blueprint blueprint,
               std::vector<Blueprint>& candidates) const;

  const amd::Chip& chip_;
  RoutineId routine_;
};

}  // namespace jitattn
