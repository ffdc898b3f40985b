#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autotune/models/model.h"

namespace jitattn {

// A candidate whose estimate is more than this times the best is not worth a trial.
inline constexpr double kFarthestEstimate = 1.25;

enum class Verdict {
  kUntried,
  kWinner,
  kBeaten,
  kWrong,            // Its output did not match the reference.
  kFailed,           // It did not compile, load or run.
  kPruned,           // Its bound exceeds the best time. Never compiled.
  kDroppedEstimate,  // Its estimate ranks too low. Never compiled.
  kDroppedRoofline,  // The best was already near the roofline. Never compiled.
  kDroppedBudget,    // Time ran out. Never compiled.
};

std::string_view Name(Verdict verdict);
// kUntried for a name that this release does not know.
Verdict VerdictNamed(std::string_view name);

struct Candidate {
  Blueprint blueprint;
  double bound_seconds = 0;
  double estimate_seconds = 0;
  std::optional<double> seconds;
  Verdict verdict = Verdict::kUntried;
  std::string reason;
};

// The model knows an uneven batch's work only roughly, so nothing may be ruled out by it.
inline bool HasBounds(const Problem& problem) {
  return problem.attention() == nullptr || problem.attention()->is_even();
}

// The blueprints, in the same order, with their bounds and estimates.
std::vector<Candidate> Assess(const Problem& problem, const Model& model,
                              const std::vector<Blueprint>& blueprints, const Peaks& peaks);

// Those that a search times if none is pruned or fails, best estimate first.
std::vector<Blueprint> Shortlist(const std::vector<Candidate>& candidates);

// The search's only contact with a device.
class Trials {
 public:
  virtual ~Trials() = default;
  // Compiles the candidate and runs it once. Says what is wrong with its output, if anything.
  // Throws Error if it cannot run, or DeviceLost, which ends the search.
  virtual std::optional<std::string> WhyWrong(const Blueprint& blueprint) = 0;
  // One sample of the seconds that a launch takes.
  virtual double Time(const Blueprint& blueprint) = 0;
  virtual double Now() = 0;
};

struct SearchLimits {
  double roofline_seconds = 0;
  double deadline = INFINITY;  // On the clock of Trials::Now.
  bool exhaustive = false;     // Times every candidate, whatever its bound or estimate.
  double compile_seconds = 0;
  // If set, it compiles several candidates at once, between timings, ahead of their trials.
  std::function<void(const std::vector<Blueprint>&)> compile_ahead;
  size_t compile_width = 1;  // How many at once.
};

// Gives every candidate a verdict. There is no winner if none was both timed and right.
void Search(std::vector<Candidate>& candidates, Trials& trials, const SearchLimits& limits);

const Candidate* WinnerOf(const std::vector<Candidate>& candidates);

}  // namespace jitattn
