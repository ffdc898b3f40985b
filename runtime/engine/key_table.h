#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <memory>

#include "runtime/engine/live_search.h"
#include "support/claim.h"

namespace jitattn {

// The kernel that a key runs now.
struct Running {
  SharedKernel loaded;
  Source source = Source::kPredicted;
};

// A kernel that is on its way, to take over from a stand-in.
struct Replacement {
  std::shared_ptr<Errand> errand;
  std::shared_ptr<std::optional<Prepared>> prepared;
};

// What a context knows of one key.
class KeyState {
 public:
  KeyState(Device& on, Problem first)
      : device(on),
        problem(std::move(first)),
        guessed_seconds(on.traits().asynchronous && !problem.empty()
                            ? RooflineSeconds(problem, on.model().NominalPeaks())
                            : 0) {}

  void Count(double call_seconds) {
    constexpr double kFading = 0.97;
    calls.fetch_add(1, std::memory_order_relaxed);
    seconds.fetch_add(call_seconds, std::memory_order_relaxed);
    slowest.store(std::max(call_seconds, kFading * slowest.load(std::memory_order_relaxed)),
                  std::memory_order_relaxed);
  }

  Device& device;
  const Problem problem;
  // Low, and in place of measured ones on a device whose launches cannot be timed freely.
  const double guessed_seconds;

  std::atomic<int64_t> calls = 0;
  std::atomic<double> seconds = 0;
  std::atomic<double> slowest = 0;  // Of its recent calls.
  // Once its calls have taken this long, each does a step of the work below.
  std::atomic<double> next_step_at = INFINITY;
  std::atomic<bool> searching = false;

  Claim claim;  // Held to choose its kernel, and for a step.
  std::optional<Replacement> replacement ABSL_GUARDED_BY(claim);
  // For a key that only parts of calls have: the errand that brings its code into memory.
  std::shared_ptr<Errand> groundwork ABSL_GUARDED_BY(claim);
  std::unique_ptr<LiveSearch> search ABSL_GUARDED_BY(claim);

 private:
  friend class KeyTable;
  Running running_;  // Guarded by the table's mutex.
  std::atomic<int64_t> last_use_ = 0;
};

struct Serving : Running {
  std::shared_ptr<KeyState> key;
};

// The keys in use. Past a limit, it forgets those that have been idle longest.
class KeyTable {
 public:
  using Rounding = Problem (*)(const Problem&);
  KeyTable(Rounding key_of, size_t most_keys) : key_of_(key_of), most_keys_(most_keys) {}

  // With no key if it is unknown. Both have no kernel until one is installed.
  Serving Find(const Demand& demand);
  Serving FindOrAdd(const Demand& demand);
  Running RunningOf(const KeyState& key);
  void Install(KeyState& key, Running running);

  // The kernels in use on the demand's device that can run it.
  std::vector<SharedKernel> KernelsThatFit(const Demand& demand);
  // Those that have a kernel.
  std::vector<Serving> All();
  // The quarter that has been idle longest. False if there are none to forget.
  bool ForgetIdle();

 private:
  struct Key {
    const Device* device;
    Problem bucket;
    std::optional<Blueprint> forced;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };

  Serving Find(const Key& key);

  const Rounding key_of_;
  const size_t most_keys_;
  SharedMutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<KeyState>, KeyHash> states_ ABSL_GUARDED_BY(mutex_);
  // It advances with each new key, so that using an old one writes nothing that others share.
  int64_t clock_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace jitattn
