#pragma once

#include <utility>
#include <vector>

#include "runtime/engine/chooser.h"
#include "support/mutex.h"

namespace jitattn {

// Warns when a GPU multiplies without its matrix instructions, which is many times slower. Each
// device warns once for each signature, whatever the sizes.
class ScalarWarner {
 public:
  explicit ScalarWarner(const Log& log) : log_(log) {}

  void Note(const Demand& demand, const Blueprint& running);

 private:
  bool IsNew(const Demand& demand);

  const Log& log_;
  SharedMutex mutex_;
  std::vector<std::pair<const Device*, Signature>> seen_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace jitattn
