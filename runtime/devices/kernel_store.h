#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cmath>
#include <map>
#include <memory>

#include "autotune/cache/cache.h"
#include "runtime/devices/device.h"
#include "support/claim.h"
#include "support/device_lost.h"
#include "support/mutex.h"

namespace jitattn {

struct Stats {
  std::atomic<int64_t> compiles = 0;
  std::atomic<int64_t> cache_hits = 0;   // Kernels loaded from the cache.
  std::atomic<int64_t> tuning_hits = 0;  // Tuning results found there.
  std::atomic<int64_t> searches = 0;
  std::atomic<int64_t> trials = 0;  // Candidates that were run.
  std::atomic<double> compile_seconds = 0;
  std::atomic<double> tune_seconds = 0;
};

struct LoadedKernel {
  Blueprint blueprint;
  KernelId id;
  std::unique_ptr<Kernel> kernel;
  // By its check on this device, in this process.
  mutable std::atomic<bool> passed = false;
  mutable std::atomic<bool> failed = false;
  // A graph may launch it at any time, so it stays loaded.
  mutable std::atomic<bool> pinned = false;
};
using SharedKernel = std::shared_ptr<const LoadedKernel>;

// While it lives, this thread throws CodeMissing where it would have compiled.
class NoCompiles {
 public:
  explicit NoCompiles(bool applies = true);
  ~NoCompiles();
  NoCompiles(const NoCompiles&) = delete;
  NoCompiles& operator=(const NoCompiles&) = delete;

 private:
  bool before_;
};

// Its message says why no cache has the code.
class CodeMissing final : public Error {
 public:
  explicit CodeMissing(const std::string& why) : Error(Fault::kUnavailable, why) {}
};

enum class CodePlace : uint8_t { kLoaded, kCached, kMissing };

struct Whereabouts {
  CodePlace place = CodePlace::kMissing;
  bool passed = false;  // As in LoadedKernel.
  std::string why_missing;
};

// An error in the user's C++, or the lack of its compiler.
inline bool DoomsEveryBlueprint(const Error& error, const Problem& problem) {
  return problem.has_device_code() && error.fault() <= Fault::kUnavailable;
}

// Code and loaded kernels, shared by all problems that have the same IR.
class KernelStore {
 public:
  KernelStore(Cache& cache, Stats& stats, const Log& log, int compile_threads = 1)
      : cache_(cache), stats_(stats), log_(log), compile_threads_(compile_threads) {}
  int compile_threads() const { return compile_threads_; }

  enum class Keep { kInCache, kInMemory };

  // From memory, the cache or the compiler. Threads that want the same kernel share one compile.
  SharedKernel Get(Device& device, const Problem& problem, const Blueprint& blueprint, Keep keep);

  // The same for several at once, with no device. It starts none after the deadline. Returns those
  // that are ready, in their order.
  std::vector<Blueprint> Build(const Target& target, const Problem& problem,
                               const std::vector<Blueprint>& blueprints, Keep keep,
                               double deadline = INFINITY);

  // It neither compiles nor waits for a compile. With `fetch`, a later Get need not read the cache.
  Whereabouts Locate(const Device& device, const Problem& problem, const Blueprint& blueprint,
                     bool fetch);

  // Unloads the device's kernels that nothing holds. A GPU must be drained first, so there it waits
  // until more than `most` are loaded. Says whether more than that still are, pinned ones aside.
  bool Unload(Device& device, size_t most);
  size_t loaded_count();

  // Records that this kernel brought down its GPU, and returns the error that says so.
  DeviceLost Blame(const LoadedKernel& loaded, const Problem& problem, const DeviceLost& error);
  // By the text of each blueprint whose kernel for this problem was blamed, what happened.
  std::map<std::string, std::string> Faults(const Device& device, const Problem& problem);
  // Ranked, without those. If that would leave none, they all get another chance.
  std::vector<Blueprint> Viable(const Device& device, const Problem& problem);

 private:
  // All but its claim is guarded by the store's mutex.
  struct Code {
    Claim claim;  // Held to compile or load it.
    std::shared_ptr<const KernelImage> image;
    bool cached = false;
    bool compiled_here = false;
    int64_t last_use = 0;
    absl::flat_hash_map<const Device*, SharedKernel> loaded;
  };
  class Order;

  void ForgetSpareCode() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Cache& cache_;
  Stats& stats_;
  const Log& log_;
  const int compile_threads_;
  Mutex mutex_;
  std::map<KernelId, std::shared_ptr<Code>> code_ ABSL_GUARDED_BY(mutex_);
  int64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace jitattn
