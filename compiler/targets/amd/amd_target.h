#pragma once

#include "compiler/targets/amd/chips.h"
#include "compiler/targets/gpu/gpu_target.h"

namespace jitattn::amd {

// A kernel takes its arguments by value and the index of its first block, on a one-dimensional
// grid. Its code object is of version 5, which ROCm 6 and 7 both load, and leaves xnack and sramecc
// open, so that it runs with either on or off.
class AmdTarget final : public GpuTarget {
 public:
  explicit AmdTarget(const Chip& chip);
  const Chip& chip() const { return chip_; }
  RoutineId matrix_routine() const { return routines_.back()->id(); }

  std::string name() const override { return std::string(chip_.name); }
  std::string architecture() const override { return name(); }
  Machine machine() const override;
  int64_t row_stride_limit() const override;
  int warp_lanes() const override { return chip_.lanes(); }
  int shared_bytes() const override { return chip_.lds_bytes; }
  int ProbeDepth(bool wide) const override { return wide ? 0 : 16; }

  std::unique_ptr<tile::Primitives> Begin(const LaunchShape& shape,
                                          const Blueprint& blueprint) const override;
  void Prepare(LlvmModule& module, const LaunchShape& shape) const override;
  std::string Assemble(LlvmModule& module) const override;
  Resources Inspect(LlvmModule& module, const LaunchShape& shape) const override;

 private:
  const RuntimeCompiler& runtime_compiler() const override { return RuntimeCompiler::Hiprtc(); }
  std::vector<Blueprint> SmallestMatrixRoutines() const override;

  Chip chip_;
};

}  // namespace jitattn::amd
