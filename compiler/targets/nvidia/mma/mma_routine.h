#pragma once

#include "compiler/contract/routine.h"
#include "compiler/targets/nvidia/chips.h"

namespace jitattn::nvidia {

class MmaRoutine final : public Routine {
 public:
  // With a timeout, a longer wait for an mbarrier traps.
  MmaRoutine(const Chip& chip, int barrier_timeout_ms)
      : chip_(chip), barrier_timeout_ms_(barrier_timeout_ms) {}

  RoutineId id() const override { return RoutineId::kMma; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack, &Blueprint::split, &Blueprint::slices,     &Blueprint::defer,
            &Blueprint::fp8,  &Blueprint::queue, &Blueprint::rough_tanh, &Blueprint::tma};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override;
  LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const override;
  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override;

 private:
  Chip chip_;
  int barrier_timeout_ms_;
};

}  // namespace jitattn::nvidia
