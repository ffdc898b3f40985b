#pragma once

#include "compiler/contract/routine.h"
#include "compiler/targets/amd/chips.h"

namespace jitattn::amd {

class MfmaRoutine final : public Routine {
 public:
  explicit MfmaRoutine(const Chip& chip) : chip_(chip) {}

  RoutineId id() const override { return RoutineId::kMfma; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack,   &Blueprint::split, &Blueprint::defer,
            &Blueprint::square, &Blueprint::waves, &Blueprint::queue};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override;
  LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const override;
  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override;

 private:
  Chip chip_;
};

}  // namespace jitattn::amd
