#pragma once

#include "compiler/contract/routine.h"
#include "compiler/targets/nvidia/chips.h"

namespace jitattn::nvidia {

class MmaRoutine final : public Routine {
 public:
  explicit MmaRoutine(const Chip& chip) : chip_(chip) {}

  RoutineId id() const override { return RoutineId::kMma; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack, &Blueprint::split, &Blueprint::slices,    &Blueprint::defer,
            &Blueprint::fp8,  &Blueprint::queue, &Blueprint::rough_tanh};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override;
  LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const override;
  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override;

 private:
  Chip chip_;
};

}  // namespace jitattn::nvidia
