#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/contract/kernel_image.h"
#include "compiler/contract/needs.h"

namespace jitattn {

namespace tile {
class TileKind;
}

// One way in which a chip holds, moves and multiplies tiles. It serves any operation whose needs it
// can meet.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual RoutineId id() const = 0;
  // The optional ones that it supports.
  virtual std::vector<Knob> knobs() const = 0;

  // The blueprint has no other knobs, and is within the chip's own limits.
  virtual std::optional<std::string> WhyIllegal(const Needs& needs,
                                                const Blueprint& blueprint) const = 0;
  // These two take a legal blueprint.
  virtual LaunchShape Fit(const Needs& needs, const Blueprint& blueprint) const = 0;
  // For the kernel that its target has just begun.
  virtual std::unique_ptr<tile::TileKind> MakeTiles(const Needs& needs,
                                                    const Blueprint& blueprint) const = 0;
};

}  // namespace jitattn
