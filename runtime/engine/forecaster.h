#pragma once

#include <optional>
#include <set>
#include <tuple>

#include "runtime/devices/kernel_store.h"

namespace jitattn {

// A stored blueprint, if this release reads it and it is legal for the problem.
std::optional<Blueprint> Usable(const std::string& blueprint, const Problem& problem,
                                const Target& target, const Log& log);

// Chooses and stores blueprints without measuring them. Its results hold for an architecture.
class Forecaster {
 public:
  Forecaster(Cache& cache, KernelStore& kernels, const Log& log, bool never_compiles)
      : cache_(cache), kernels_(kernels), log_(log), never_compiles_(never_compiles) {}

  // The first of `ranked`, unless the cache has a choice for this key, whose code it may have too.
  Blueprint Choose(const Device& device, const Problem& problem,
                   const std::vector<Blueprint>& ranked);

  // Stores the choice with its code, and the code of all that a search would try or has chosen.
  // False if the deadline cut that short.
  bool Warm(const Device& device, const Problem& problem, double deadline);

 private:
  std::vector<Blueprint> Winners(const Target& target, const Problem& problem);
  // KernelStore::Build, but quick for the many keys of a range, which share a few kernels.
  std::vector<Blueprint> BuildOnce(const Target& target, const Problem& problem,
                                   const std::vector<Blueprint>& wanted, double deadline);

  Cache& cache_;
  KernelStore& kernels_;
  const Log& log_;
  const bool never_compiles_;
  Mutex mutex_;
  // By the IR's fingerprint and the blueprint's text.
  std::set<std::tuple<const Target*, std::string, std::string>> built_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace jitattn
