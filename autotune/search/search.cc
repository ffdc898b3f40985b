#include "autotune/search/search.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <span>

#include "autotune/search/quantile.h"
#include "support/device_lost.h"

namespace jitattn {
namespace {

constexpr double kNearRoofline = 0.9;
// Every contender runs the first rounds; only those that came close to the best run the rest.
constexpr int kOpenRounds = 5;
constexpr int kRounds = 21;
// Short samples are noisier, and cheap: they go on for this long, up to this many rounds.
constexpr double kLeastRaceSeconds = 1;
constexpr int kMostRounds = 101;
// Long samples are steady enough after the open rounds.
constexpr double kMostRaceSeconds = 20;
constexpr double kClose = 1.05;

size_t Quota(size_t candidates) { return std::clamp<size_t>(candidates / 4, 1, 12); }

// Whether a candidate's estimate earns it a place after those already `chosen`.
bool IsPromising(const Candidate& candidate, const std::vector<const Candidate*>& chosen,
                 size_t candidates) {
  const double estimate = candidate.estimate_seconds;
  // Equal estimates mean the same work, as when two block sizes both cover all the keys.
  return chosen.empty() || (chosen.size() < Quota(candidates) &&
                            estimate <= kFarthestEstimate * chosen.front()->estimate_seconds &&
                            estimate != chosen.back()->estimate_seconds);
}

struct Contender {
  Candidate* candidate;
  // At first from one sample, taken alone and perhaps on a cold device.
  double seconds;
  double sample_cost;
  std::vector<double> samples;  // By round, up to the one in which it dropped out.
  double luckiest = 0;          // Its best sample, on the scale of `seconds`.
};

// A shared machine speeds up and slows down, so a sample is a contender's time multiplied by its
// round's slowness. Medians separate the two, and ignore the odd spike.
void Reestimate(std::vector<Contender>& contenders, size_t rounds) {
  std::vector<double> slowness(rounds, 1.0);
  for (int pass = 0; pass < 3; ++pass) {
    std::vector<std::vector<double>> ratios(rounds);
    for (Contender& contender : contenders) {
      std::vector<double> steady = contender.samples;
      for (size_t round = 0; round < steady.size(); ++round) steady[round] /= slowness[round];
      contender.seconds = Quantile(steady, 0.5);
      contender.luckiest = Quantile(steady, 0);
      for (size_t round = 0; round < steady.size(); ++round) {
        ratios[round].push_back(contender.samples[round] / contender.seconds);
      }
    }
    for (size_t round = 0; round < rounds; ++round) slowness[round] = Quantile(ratios[round], 0.5);
  }
  // Noise only adds time, so report the machine as it was in its better rounds.
  const double scale = Quantile(slowness, 0.25);
  for (Contender& contender : contenders) {
    contender.seconds *= scale;
    contender.luckiest *= scale;
  }
}

class Searcher {
 public:
  Searcher(std::vector<Candidate>& candidates, Trials& trials, const SearchLimits& limits)
      : candidates_(candidates), trials_(trials), limits_(limits) {}

  // A first sample may be lucky, so those it ruled out get another hearing after the race.
  void Run() {
    while (Admit()) Race();
    Judge();
  }

 private:
  // Tries those that the times so far do not rule out. Says whether any joined the race.
  bool Admit() {
    const size_t before = contenders_.size();
    for (Candidate& candidate : candidates_) {
      if (tried_.contains(&candidate) || candidate.verdict == Verdict::kDroppedBudget) continue;
      candidate.verdict = WhyNotTry(candidate).value_or(Verdict::kUntried);
      if (candidate.verdict != Verdict::kUntried) continue;
      CompileAhead(candidate);
      Try(candidate);
    }
    return contenders_.size() > before;
  }

  double Best() const {
    double best = INFINITY;
    for (const Contender& contender : contenders_) best = std::min(best, contender.seconds);
    return best;
  }

  std::vector<const Candidate*> Timed() const {
    std::vector<const Candidate*> timed;
    timed.reserve(contenders_.size());
    for (const Contender& contender : contenders_) timed.push_back(contender.candidate);
    return timed;
  }

  // Only after a first timing, which may rule out the rest.
  void CompileAhead(const Candidate& next) {
    if (!limits_.compile_ahead || contenders_.empty() || compiled_ahead_.contains(&next)) return;
    std::vector<const Candidate*> chosen = Timed();
    std::vector<Blueprint> group;
    for (const Candidate& each : std::span(&next, &candidates_.back() + 1)) {
      if (group.size() == limits_.compile_width) break;
      if (tried_.contains(&each) || WhyRuledOut(each, chosen)) continue;
      compiled_ahead_.insert(&each);
      chosen.push_back(&each);
      group.push_back(each.blueprint);
    }
    limits_.compile_ahead(group);
  }

  double RoundCost() const {
    double cost = 0;
    for (const Contender& contender : contenders_) cost += contender.sample_cost;
    return cost;
  }

  std::optional<Verdict> WhyRuledOut(const Candidate& candidate,
                                     const std::vector<const Candidate*>& chosen) const {
    if (limits_.exhaustive) return std::nullopt;
    if (candidate.bound_seconds > Best()) return Verdict::kPruned;
    if (Best() * kNearRoofline <= limits_.roofline_seconds) return Verdict::kDroppedRoofline;
    // If so many fail, the fault is not in the blueprints.
    if (tried_.size() >= 2 * Quota(candidates_.size()) ||
        !IsPromising(candidate, chosen, candidates_.size())) {
      return Verdict::kDroppedEstimate;
    }
    return std::nullopt;
  }

  std::optional<Verdict> WhyNotTry(const Candidate& candidate) {
    // Once compiled, a candidate costs little to time.
    if (!compiled_ahead_.contains(&candidate)) {
      if (const auto why = WhyRuledOut(candidate, Timed())) return why;
    }
    // Leave time to race those already compiled.
    const double expected =
        std::max(longest_try_, limits_.compile_seconds + 2 * candidate.estimate_seconds);
    if (trials_.Now() + expected + kOpenRounds * RoundCost() > limits_.deadline) {
      return Verdict::kDroppedBudget;
    }
    return std::nullopt;
  }

  void Try(Candidate& candidate) {
    const double start = trials_.Now();
    tried_.insert(&candidate);
    try {
      if (const auto why = trials_.WhyWrong(candidate.blueprint)) {
        candidate.verdict = Verdict::kWrong;
        candidate.reason = *why;
      } else {
        const double checked = trials_.Now();
        const double seconds = trials_.Time(candidate.blueprint);
        contenders_.push_back({&candidate, seconds, trials_.Now() - checked});
      }
    } catch (const DeviceLost&) {
      throw;
    } catch (const Error& error) {
      candidate.verdict = Verdict::kFailed;
      candidate.reason = error.what();
    }
    longest_try_ = std::max(longest_try_, trials_.Now() - start);
  }

  // Interleaves the contenders, so that drift in the machine's speed falls on all alike.
  void Race() {
    std::vector<Contender*> racing;
    racing.reserve(contenders_.size());
    for (Contender& contender : contenders_) {
      contender.samples.clear();
      racing.push_back(&contender);
    }
    const double start = trials_.Now();
    for (int round = 0; round < kMostRounds && !racing.empty(); ++round) {
      const double elapsed = trials_.Now() - start;
      if (round >= kRounds && elapsed > kLeastRaceSeconds) return;
      if (round >= kOpenRounds && elapsed > kMostRaceSeconds) return;
      if (round >= kOpenRounds) {
        const double limit = kClose * Best();
        std::erase_if(racing, [&](const Contender* each) { return each->luckiest > limit; });
        if (racing.size() < 2) return;
      }
      if (trials_.Now() + RoundCost() > limits_.deadline) return;
      for (Contender* each : racing)
        each->samples.push_back(trials_.Time(each->candidate->blueprint));
      Reestimate(contenders_, round + 1);
      std::ranges::reverse(racing);
    }
  }

  void Judge() {
    if (contenders_.empty()) return;
    for (const Contender& contender : contenders_) {
      contender.candidate->seconds = contender.seconds;
      contender.candidate->verdict = Verdict::kBeaten;
    }
    Candidate& winner = *std::ranges::min_element(contenders_, {}, &Contender::seconds)->candidate;
    winner.verdict = Verdict::kWinner;
    for (Candidate& candidate : candidates_) {
      if (candidate.verdict >= Verdict::kPruned && candidate.bound_seconds > *winner.seconds) {
        candidate.verdict = Verdict::kPruned;
      }
    }
  }

  std::vector<Candidate>& candidates_;
  Trials& trials_;
  const SearchLimits& limits_;
  std::vector<Contender> contenders_;
  absl::flat_hash_set<const Candidate*> compiled_ahead_;
  absl::flat_hash_set<const Candidate*> tried_;
  double longest_try_ = 0;
};

}  // namespace

std::string_view Name(Verdict verdict) {
  constexpr std::array kNames = {"untried",       "winner", "beaten",           "wrong",
                                 "failed",        "pruned", "dropped_estimate", "dropped_roofline",
                                 "dropped_budget"};
  return kNames[static_cast<size_t>(verdict)];
}

Verdict VerdictNamed(std::string_view name) {
  for (int i = 0; i <= static_cast<int>(Verdict::kDroppedBudget); ++i) {
    if (Name(static_cast<Verdict>(i)) == name) return static_cast<Verdict>(i);
  }
  return Verdict::kUntried;
}

std::vector<Blueprint> Shortlist(const std::vector<Candidate>& candidates) {
  std::vector<const Candidate*> chosen;
  std::vector<Blueprint> shortlist;
  for (const Candidate& candidate : candidates) {
    if (!IsPromising(candidate, chosen, candidates.size())) continue;
    chosen.push_back(&candidate);
    shortlist.push_back(candidate.blueprint);
  }
  return shortlist;
}

std::vector<Candidate> Assess(const Problem& problem, const Model& model,
                              const std::vector<Blueprint>& blueprints, const Peaks& peaks) {
  const double slowdown = model.NominalPeaks().flops / peaks.flops;
  std::vector<Candidate> candidates;
  candidates.reserve(blueprints.size());
  for (const Blueprint& blueprint : blueprints) {
    candidates.push_back({blueprint,
                          HasBounds(problem) ? model.Bound(problem, blueprint, peaks) : 0,
                          slowdown * model.Estimate(problem, blueprint)});
  }
  return candidates;
}

void Search(std::vector<Candidate>& candidates, Trials& trials, const SearchLimits& limits) {
  Searcher(candidates, trials, limits).Run();
}

const Candidate* WinnerOf(const std::vector<Candidate>& candidates) {
  const auto winner = std::ranges::find(candidates, Verdict::kWinner, &Candidate::verdict);
  return winner == candidates.end() ? nullptr : &*winner;
}

}  // namespace jitattn
