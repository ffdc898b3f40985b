#pragma once

#include "compiler/targets/amd/matrix/matrix_routine.h"

namespace jitattn::amd {

class MfmaRoutine final : public MatrixRoutine {
 public:
  using MatrixRoutine::MatrixRoutine;

  RoutineId id() const override { return RoutineId::kMfma; }
  std::vector<Knob> knobs() const override;

 private:
  std::optional<std::string> WhyNoInstruction(const Needs& needs,
                                              const Blueprint& blueprint) const override;
};

}  // namespace jitattn::amd
