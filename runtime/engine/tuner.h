#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "runtime/engine/forecaster.h"
#include "runtime/engine/report.h"
#include "support/mutex.h"

namespace jitattn {

struct TuneOptions {
  double budget_seconds = INFINITY;
  bool exhaustive = false;
  bool resume = false;     // A stored result that is as thorough stands.
  bool in_call = false;    // The caller's other threads need the cores, so it compiles on one.
  void* stream = nullptr;  // The caller's.
};

// Joins the search to a device and the cache.
class Tuner {
 public:
  Tuner(Cache& cache, KernelStore& kernels, Forecaster& forecaster, Stats& stats, const Log& log)
      : cache_(cache), kernels_(kernels), forecaster_(forecaster), stats_(stats), log_(log) {}

  struct Stored {
    Blueprint blueprint;
    Tuning tuning;
  };
  // The result for this problem's key, if there is one, it is legal, and it has not faulted.
  std::optional<Stored> Find(Device& device, const Problem& problem);

  // Measures nothing. Without stored peaks, the bounds rest on the nominal ones.
  Report Explain(Device& device, const Problem& problem);

  // Searches, and stores the winner. One search runs at a time, so that none disturbs another.
  Report Tune(Device& device, const Problem& problem, const TuneOptions& options);

  // Stores and logs what a search found.
  void Store(Device& device, const Report& report, Effort effort);

  // Each process measures them once, and the best are kept: a busy machine only lowers them.
  Peaks MeasuredPeaks(Device& device, void* stream);

  bool searching() const { return search_claim_.held(); }
  // A caller's parallel-for may run another of its calls in the middle of a trial.
  static bool SearchingOnThisThread();

 private:
  std::optional<Peaks> OwnPeaks(const Device& device);
  std::optional<Peaks> StoredPeaks(const Device& device);
  Report Begin(Device& device, const Problem& problem, bool sliced);
  void RunSearch(Device& device, const TuneOptions& options, double deadline, Report& report)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(search_claim_);

  Cache& cache_;
  KernelStore& kernels_;
  Forecaster& forecaster_;
  Stats& stats_;
  const Log& log_;
  Claim search_claim_;
  // What this process measured, which must outlive a cache that is off or failing.
  Mutex memory_mutex_;
  absl::flat_hash_map<std::string, Peaks> peaks_ ABSL_GUARDED_BY(memory_mutex_);
  absl::flat_hash_map<std::pair<std::string, std::string>, Tuning> tunings_
      ABSL_GUARDED_BY(memory_mutex_);
};

}  // namespace jitattn
