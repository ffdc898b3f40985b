#pragma once

#include <optional>

#include "runtime/call/attention_call.h"
#include "runtime/call/parts.h"
#include "runtime/devices/devices.h"
#include "runtime/engine/key_table.h"
#include "runtime/engine/recorder.h"
#include "runtime/engine/scalar_warner.h"

namespace jitattn {

struct EngineLimits {
  size_t keys = 4096;
  size_t loaded_kernels = 512;  // On each device, apart from those that plans and graphs hold.
  double tuning_share = 0.1;    // Of the time that a key's calls have taken.
  double trial_seconds = 0.02;  // What a trial may add to a call.
};

// What stands behind a context: it takes a call to its kernel, and decides when to tune.
class Engine {
 public:
  explicit Engine(const jitattn_context_options& options, const EngineLimits& limits = {});

  const Settings& settings() const { return settings_; }
  const Cache& cache() const { return cache_; }
  Devices& devices() { return devices_; }
  KernelStore& kernels() { return kernels_; }
  Tuner& tuner() { return tuner_; }
  Stats& stats() { return stats_; }

  // The call's device. Completes the call's problem with what depends on the device.
  Device& Place(Call& call);
  // For a search, which can afford to wait for lengths that are on a GPU.
  static void ReadLengths(Device& device, Call& call, void* stream);
  void Record(const Problem& problem) { recorder_.Note(problem); }

  void Run(Call& call, const std::optional<Blueprint>& forced, const Queue& queue) {
    RunOn(Place(call), call, forced, queue);
  }
  void RunOn(Device& device, Call& call, const std::optional<Blueprint>& forced, Queue queue);
  // The key's own kernel, never a stand-in.
  Serving Choose(const Demand& demand, void* stream);
  // The parts in which this context would run the call, once their kernels are ready.
  Parts PartsOf(const Call& call, bool readable) const;
  // As Choose, for each part. None unless all can be had.
  std::vector<Serving> ChooseParts(Device& device, const Parts& parts, void* stream);
  // Allocates nothing, unless the device is simulated.
  static void Launch(const Serving& serving, const Call& call, const Queue& queue);

  Report Explain(const Demand& demand);
  Report WithWhereabouts(Report report, const Demand& demand);
  // On a device that cannot measure, it stores a prediction.
  Report Tune(Device& device, const Problem& problem, const TuneOptions& options);
  Activity Survey();

  // Puts this thread's checkpoints to the caller's `interrupted`.
  Interruptible AskingTheCaller() const;
  // Keeps the device within the limit.
  void UnloadSpareKernels(Device& device, void* stream);

 private:
  enum class Patience : uint8_t { kTakesAStandIn, kWaits, kIsCaptured };

  bool fixed() const { return settings_.tune == TuneMode::kFixed; }
  double WhenPaidFor(double spent_seconds, const Device& device) const;
  TuneMode TuneModeFor(const Demand& demand) const;
  // Runs the call with the kernel that Serve gave, or spends a step on improving on that.
  void RunServed(Serving serving, const Call& call, Queue queue, bool captured);
  // False if it ran nothing, since the call is better whole, or a part's kernel is still on its
  // way.
  bool RunInParts(Device& device, const Call& call, const Queue& queue, bool captured);
  bool IsWithinReach(const Demand& part, bool may_wait);
  Serving Serve(Serving found, const Demand& demand, void* stream, Patience patience);
  void Resolve(KeyState& key, const Demand& demand, void* stream, Patience patience)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);
  SharedKernel BestStandIn(const Demand& demand);
  // Either starts the stand-in and the work that will replace it, or says what to load instead.
  std::optional<Choice> StandInOrChoose(KeyState& key, const Demand& demand, SharedKernel stand_in)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);
  std::optional<Choice> TuneOnFirstUse(const Demand& demand, void* stream);
  void Adopt(KeyState& key, const Demand& demand, const Prepared& prepared,
             const Chooser::Loading& loading) ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);
  // With nothing more to do for it.
  void Settle(KeyState& key, Running running) ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);

  // One step of whatever the key is waiting for, unless another thread is at it.
  void Advance(Serving& serving, const LiveCall& live);
  void Replace(KeyState& key, const LiveCall& live) ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);
  void Search(KeyState& key, const LiveCall& live) ABSL_EXCLUSIVE_LOCKS_REQUIRED(key.claim);

  const Settings settings_;
  const EngineLimits limits_;
  Stats stats_;
  Cache cache_;
  Devices devices_;
  KernelStore kernels_;
  Forecaster forecaster_;
  Tuner tuner_;
  Chooser chooser_;
  Recorder recorder_;
  ScalarWarner scalar_warner_;
  KeyTable keys_;
  Background background_;  // Last, so that it stops before anything that it uses is gone.
};

}  // namespace jitattn
