#pragma once

#include "compiler/contract/routine.h"
#include "compiler/targets/amd/chips.h"

namespace jitattn::amd {

// What mfma and wmma share, which is all but their instructions.
class MatrixRoutine : public Routine {
 public:
  explicit MatrixRoutine(const Chip& chip) : chip_(chip) {}

  std::vector<Knob> knobs() const override {
    return {&Blueprint::pack,  &Blueprint::split, &Blueprint::defer,  &Blueprint::square,
            &Blueprint::waves, &Blueprint::queue, &Blueprint::slices, &Blueprint::relay};
  }

  std::optional<std::string> WhyIllegal(const Needs& needs,
                                        const Blueprint& blueprint) const override;
  LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const override;
  std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                            const Blueprint& blueprint) const override;

 protected:
  const Chip& chip() const { return chip_; }

 private:
  virtual std::optional<std::string> WhyNoInstruction(const Needs& needs,
                                                      const Blueprint& blueprint) const = 0;

  Chip chip_;
};

}  // namespace jitattn::amd
