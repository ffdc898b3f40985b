#pragma once

#include "compiler/contract/routine.h"

namespace jitattn::nvidia {

class WgmmaRoutine final : public Routine {
 public:
  // With a timeout, a longer wait for an mbarrier traps.
  explicit WgmmaRoutine(int barrier_timeout_ms) : barrier_timeout_ms_(barrier_timeout_ms) {}

  RoutineId id() const override { return RoutineId::kWgmma; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::overlap, &Blueprint::turns, &Blueprint::defer,      &Blueprint::persistent,
            &Blueprint::pack,    &Blueprint::split, &Blueprint::slices,     &Blueprint::relay,
            &Blueprint::gather,  &Blueprint::queue, &Blueprint::rough_tanh, &Blueprint::outbox};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override;
  LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const override;
  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override;

 private:
  int barrier_timeout_ms_;
};

}  // namespace jitattn::nvidia
