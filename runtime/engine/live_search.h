#pragma once

#include <absl/functional/function_ref.h>

#include "autotune/search/paired_race.h"
#include "runtime/call/call.h"
#include "runtime/engine/background.h"
#include "runtime/engine/chooser.h"

namespace jitattn {

// A call that is about to run.
struct LiveCall {
  const Call& call;
  Queue& queue;                   // A step may give it the workspace that it would have borrowed.
  double seconds;                 // A high guess at its kernel's time.
  absl::FunctionRef<void()> run;  // Runs it with the incumbent. A step need not.
};

// A search that its key's own calls carry out, a small step at a time.
//
// The background compiles each rival, and works out the answers for its check. A trial then runs a
// rival on a call's real tensors, just before the incumbent overwrites what it wrote. So the search
// needs no data of its own, sees the true lengths and masks, and shows no rival's bits until one
// has won. Of a long call it runs only a part.
class LiveSearch {
 public:
  struct Services {
    Background& background;
    Chooser& chooser;
    KernelStore& kernels;
    Tuner& tuner;
    Stats& stats;
    const Log& log;
  };

  LiveSearch(const Services& services, Device& device, const Problem& problem,
             SharedKernel incumbent, double trial_seconds);

  // Waits for nothing. The call is not being captured.
  void Step(const LiveCall& live);
  // In steps and in the background.
  double spent_seconds() const { return spent_seconds_; }

  struct Outcome {
    SharedKernel winner;
    Source source;
  };
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  // What errands find out. It outlives a search that is abandoned.
  struct Findings {
    std::vector<Candidate>
        candidates;  // The incumbent first. Those that are untried will be tried.
    std::optional<Prepared> prepared;
  };
  struct Contender {
    SharedKernel loaded;
    size_t candidate;
  };
  struct Trial {
    size_t contender;
    Problem timed;
    double correction;  // For what the model says differs between a part and the whole.
    std::unique_ptr<Stopwatch> stopwatch;
  };

  void ListCandidates();
  void TakeFindings(const LiveCall& live);
  void Admit(Candidate& candidate, void* stream);
  void PrepareNext();
  void Race(const LiveCall& live);
  bool ReadTrial();
  void StartTrial(size_t contender, const LiveCall& live);
  void Conclude();
  void GiveUp(const std::string& why);

  const Services services_;
  Device& device_;
  const Problem problem_;
  const double trial_seconds_;  // What a trial may add to a call.
  const std::shared_ptr<Findings> findings_ = std::make_shared<Findings>();
  std::shared_ptr<Errand> errand_;
  std::optional<size_t> preparing_;  // A candidate.
  std::vector<Contender> contenders_;
  std::optional<PairedRace> race_;
  std::optional<Trial> trial_;
  int calls_too_long_ = 0;  // In a row.
  // Of the last trial.
  Problem timed_;
  double incumbent_seconds_ = 0;
  double spent_seconds_ = 0;
  std::optional<Outcome> outcome_;
};

}  // namespace jitattn
