#pragma once

#include "compiler/contract/routine.h"

namespace jitattn::nvidia {

class Tcgen05Routine final : public Routine {
 public:
  // With a timeout, a longer wait for an mbarrier traps.
  explicit Tcgen05Routine(int barrier_timeout_ms) : barrier_timeout_ms_(barrier_timeout_ms) {}

  RoutineId id() const override { return RoutineId::kTcgen05; }
  std::vector<Knob> knobs() const override {
    return {&Blueprint::defer,  &Blueprint::persistent, &Blueprint::pack,       &Blueprint::split,
            &Blueprint::gather, &Blueprint::queue,      &Blueprint::rough_tanh, &Blueprint::outbox,
            &Blueprint::poly,   &Blueprint::correct};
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
