#pragma once

#include "autotune/models/gpu_model.h"
#include "compiler/targets/nvidia/nvidia_target.h"

namespace jitattn {

class NvidiaModel final : public GpuModel {
 public:
  NvidiaModel(const nvidia::NvidiaTarget& target, const GpuFacts& facts)
      : GpuModel(target, facts), chip_(target.chip()) {}

 private:
  std::vector<Blueprint> MatrixCandidates(const AttentionSignature& signature) const override;
  std::vector<Blueprint> DecodeCandidates(const AttentionSignature& signature) const override;
  std::vector<Blueprint> PipelinedCandidates(const Attention& problem) const override;
  std::vector<Blueprint> MatrixMatmuls(const MatmulSignature& signature) const override;
  int MatrixFlops(RoutineId routine) const override;
  int MatrixSlowdown(DType dtype, bool fast) const override;
  Pipes MatrixPipes(const AttentionSignature& signature, const Blueprint& blueprint,
                    int dims) const override;
  std::vector<Knob> Switches() const override;
  Pipes Tcgen05Pipes(const AttentionSignature& signature, const Blueprint& blueprint,
                     int dims) const;

  const nvidia::Chip& chip_;
};

}  // namespace jitattn
