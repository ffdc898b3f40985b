#pragma once

#include <string_view>

#include "autotune/models/model.h"
#include "compiler/targets/gpu/gpu_target.h"

namespace jitattn {

// One model of GPU. An AMD compute unit counts as an SM.
struct GpuFacts {
  std::string_view chip;
  std::string_view name;
  int sms;
  double hertz;
  int fma_flops;     // An SM's f32 flops in a cycle.
  int matrix_flops;  // And its dense f16 flops with f32 sums.
  double l2_bytes;   // The last level of cache.
  double memory_bytes_per_second;
  int fp8_gain = 1;  // Over matrix_flops, in our kernels.
  int exps = 16;     // An SM's in a cycle.
};

// A well-known card with this chip, for when no device is present.
GpuFacts KnownGpu(std::string_view chip);

// What holds for any GPU. A vendor's model adds its matrix routines.
class GpuModel : public Model {
 public:
  // The target must outlive it.
  GpuModel(const GpuTarget& target, const GpuFacts& facts) : target_(target), facts_(facts) {}
  const GpuTarget& target() const { return target_; }
  const GpuFacts& facts() const { return facts_; }

  Peaks NominalPeaks() const override;

  double compile_seconds() const override { return 1.5; }

 protected:
  // An SM's cycles for each score, pipe by pipe.
  struct Pipes {
    double products;
    double fragments;  // Reading them from shared memory.
    double softmax;
    double unhidden = 1;  // What a routine's own overlapping leaves of the lesser two.
  };

 private:
  std::vector<Blueprint> ForwardCandidates(const Attention& problem) const override;
  double ForwardEstimate(const Attention& problem, const Blueprint& blueprint) const override;
  double ForwardBound(const Attention& problem, const Blueprint& blueprint,
                      const Peaks& peaks) const override;
  Blueprint PlainBlueprint() const override {
    return {.block_q = 2 * target_.warp_lanes(), .block_k = 1, .warps = 2};
  }
  std::vector<Blueprint> MatmulCandidates(const MatmulSignature& signature) const override;
  double MatmulEstimate(const Matmul& problem, const Blueprint& blueprint) const override;
  int cores() const override { return facts_.sms; }
  virtual std::vector<Blueprint> MatrixMatmuls(const MatmulSignature& signature) const = 0;
  // That this routine can reach, in an SM's cycle.
  virtual int MatrixFlops(RoutineId /*routine*/) const { return facts_.matrix_flops; }
  // How many times as long as in 16 bits a product takes. Zero if no matrix routine takes the
  // dtype, or with `fast` if none has a faster way for it.
  virtual int MatrixSlowdown(DType dtype, bool /*fast*/) const {
    return dtype == DType::kF32 ? 0 : 1;
  }
  virtual std::vector<Blueprint> MatrixCandidates(const AttentionSignature& signature) const = 0;
  // Those of a routine with a producer, whose two passes have little in common.
  virtual std::vector<Blueprint> PipelinedCandidates(const Attention& /*problem*/) const {
    return {};
  }
  // With short blocks of queries, to be packed and split.
  virtual std::vector<Blueprint> DecodeCandidates(const AttentionSignature& signature) const = 0;
  virtual Pipes MatrixPipes(const AttentionSignature& signature, const Blueprint& blueprint,
                            int dims) const = 0;
  // Those that only hardware can judge. They are off in the prediction.
  virtual std::vector<Knob> Switches() const { return {}; }
  // For each of those, lists the best candidate that takes it again, with it on.
  void AddRivals(const Problem& problem, std::vector<Blueprint>& candidates) const;
  // Turns a switch on wherever that is no worse, and lists the best such candidate both ways.
  void ChooseSwitch(const Attention& problem, Knob knob, std::vector<Blueprint>& candidates) const;
  // For one element of a product of this depth, with so many warps on the SM.
  double UnitCycles(const Blueprint& blueprint, int depth, double warps) const;
  double CyclesPerScore(const AttentionSignature& signature, const Blueprint& blueprint, int dims,
                        double warps) const;

  const GpuTarget& target_;
  GpuFacts facts_;
};

}  // namespace jitattn
