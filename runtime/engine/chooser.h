#pragma once

#include <optional>

#include "runtime/devices/settings.h"
#include "runtime/engine/tuner.h"
#include "runtime/verify/rehearsal.h"

namespace jitattn {

struct Demand {
  Device& device;
  const Problem& problem;
  std::optional<Blueprint> forced;
};

struct Choice {
  Blueprint blueprint;
  Source source;
};

// A kernel whose code is in memory, with what its check needs. Loading it then takes little time.
struct Prepared {
  Choice choice;
  std::optional<Answers> answers;
};

// Says which blueprint a problem should run, and turns that into a kernel that works.
class Chooser {
 public:
  Chooser(const Settings& settings, KernelStore& kernels, Forecaster& forecaster, Tuner& tuner,
          Stats& stats)
      : settings_(settings),
        kernels_(kernels),
        forecaster_(forecaster),
        tuner_(tuner),
        stats_(stats) {}

  // The blueprints that may serve it, best first.
  std::vector<Blueprint> Ranking(const Demand& demand);
  // The forced one, the stored winner or the prediction.
  Choice Choose(const Demand& demand);

  // It touches no device, so any thread may do it.
  Prepared Prepare(const Demand& demand, const Choice& choice, bool for_check);

  struct Loading {
    void* stream = nullptr;
    bool check = true;         // On first use, if the device needs that.
    bool may_compile = false;  // Whatever JITATTN_COMPILE says.
  };
  // That kernel if it loads and passes its check, and otherwise the best candidate that does.
  SharedKernel FirstThatWorks(const Demand& demand, const Prepared& first, const Loading& loading);
  // Runs it on a small problem, unless that has been done. It throws if it cannot.
  std::optional<std::string> WhyWrong(const Demand& demand, const LoadedKernel& loaded,
                                      const std::optional<Answers>& answers, void* stream);

  [[noreturn]] void RefuseToCompile(const Demand& demand, const std::string& why_missing) const;

 private:
  bool fixed() const { return settings_.tune == TuneMode::kFixed; }
  bool never_compiles() const { return settings_.compile == CompileMode::kNever; }
  SharedKernel Load(const Demand& demand, const Prepared& prepared, const Loading& loading);

  const Settings& settings_;
  KernelStore& kernels_;
  Forecaster& forecaster_;
  Tuner& tuner_;
  Stats& stats_;
};

}  // namespace jitattn
