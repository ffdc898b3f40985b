#include "runtime/engine/tuner.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "autotune/search/slice.h"
#include "compiler/legality.h"
#include "ir/modifiers/literal_key.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "runtime/verify/rehearsal.h"
#include "support/clock.h"
#include "support/error.h"

namespace jitattn {
namespace {

thread_local bool searching_here = false;

constexpr size_t kMostRememberedTunings = 4096;

// Generous guesses at what comes before the first trial, so that a small budget is kept too.
constexpr double kSampleBytesPerSecond = 3e8;

double ProbeSeconds(const Model& model) { return 0.4 + model.compile_seconds(); }
double SetUpSeconds(const Problem& problem) { return problem.LeastBytes() / kSampleBytesPerSecond; }

void RaiseTo(const Peaks& other, Peaks& peaks) {
  for (double Peaks::* rate :
       {&Peaks::flops, &Peaks::matrix_flops, &Peaks::fp8_flops, &Peaks::tf32_flops,
        &Peaks::pair_flops, &Peaks::core_flops, &Peaks::core_exps}) {
    peaks.*rate = std::max(peaks.*rate, other.*rate);
  }
  peaks.launch_seconds = std::min(peaks.launch_seconds, other.launch_seconds);
  for (size_t i = 0; other.memory.size() == peaks.memory.size() && i < peaks.memory.size(); ++i) {
    double& rate = peaks.memory[i].bytes_per_second;
    rate = std::max(rate, other.memory[i].bytes_per_second);
  }
}

// As "3 beaten, 40 dropped_estimate".
std::string Tally(const std::vector<Candidate>& candidates) {
  std::map<Verdict, int> counts;
  for (const Candidate& candidate : candidates) ++counts[candidate.verdict];
  counts.erase(Verdict::kWinner);
  if (counts.empty()) return "no rivals";
  return absl::StrJoin(counts, ", ", [](std::string* text, const auto& count) {
    *text += Format("{} {}", count.second, Name(count.first));
  });
}

void Recall(const Tuning& tuning, std::vector<Candidate>& candidates) {
  for (Candidate& candidate : candidates) {
    const std::string text = ToText(candidate.blueprint);
    if (const auto timed = tuning.timings.find(text); timed != tuning.timings.end()) {
      candidate.seconds = timed->second;
      candidate.verdict = text == tuning.blueprint ? Verdict::kWinner : Verdict::kBeaten;
    } else if (const auto other = tuning.verdicts.find(text); other != tuning.verdicts.end()) {
      const std::pair<std::string_view, std::string_view> parts =
          absl::StrSplit(other->second, absl::MaxSplits(": ", 1));
      candidate.verdict = VerdictNamed(parts.first);
      candidate.reason = parts.second;
    }
  }
}

}  // namespace

bool Tuner::SearchingOnThisThread() { return searching_here; }

std::optional<Tuner::Stored> Tuner::Find(Device& device, const Problem& problem) {
  const std::string key = ToText(KeyOf(problem));
  std::optional<Tuning> tuning;
  {
    const MutexLock lock(memory_mutex_);
    if (const auto own = tunings_.find(std::pair(device.id(), key)); own != tunings_.end()) {
      tuning = own->second;
    }
  }
  if (!tuning) tuning = cache_.FindTuning(device.id(), key);
  if (const auto literal = tuning ? std::nullopt : LiteralKeyOf(problem))
    tuning = cache_.FindTuning(device.id(), *literal);
  if (!tuning) return std::nullopt;
  const auto blueprint = Usable(tuning->blueprint, problem, device.target(), log_);
  if (!blueprint || kernels_.Faults(device, problem).contains(ToText(*blueprint)))
    return std::nullopt;
  return Stored{*blueprint, *tuning};
}

std::optional<Peaks> Tuner::OwnPeaks(const Device& device) {
  const MutexLock lock(memory_mutex_);
  const auto own = peaks_.find(device.id());
  return own != peaks_.end() ? std::optional(own->second) : std::nullopt;
}

std::optional<Peaks> Tuner::StoredPeaks(const Device& device) {
  const std::optional<Peaks> own = OwnPeaks(device);
  return own ? own : cache_.FindPeaks(device.id());
}

Peaks Tuner::MeasuredPeaks(Device& device, void* stream) {
  if (const std::optional<Peaks> own = OwnPeaks(device)) return *own;
  Peaks peaks = device.MeasurePeaks(stream);
  if (const std::optional<Peaks> stored = cache_.FindPeaks(device.id())) RaiseTo(*stored, peaks);
  cache_.StorePeaks(device.id(), peaks);
  const MutexLock lock(memory_mutex_);
  return peaks_[device.id()] = peaks;
}

Report Tuner::Begin(Device& device, const Problem& problem, bool sliced) {
  const Model& model = device.model();
  const std::optional<Peaks> peaks = StoredPeaks(device);
  Report report{problem, device.target().name(), device.id(), peaks.value_or(model.NominalPeaks()),
                peaks.has_value()};
  const std::vector<Blueprint> ranked = kernels_.Viable(device, problem);
  report.assessed = sliced ? Slice(problem, model, ranked) : problem;
  report.candidates = Assess(report.assessed, model, ranked, report.peaks);
  const auto faults = kernels_.Faults(device, problem);
  for (const Blueprint& blueprint : model.Candidates(problem)) {
    if (const auto why = WhyIllegal(problem, blueprint, device.target())) {
      report.illegal.emplace_back(blueprint, *why);
    } else if (const auto fault = faults.find(ToText(blueprint)); fault != faults.end()) {
      report.illegal.emplace_back(blueprint, "it faulted earlier: " + fault->second);
    }
  }
  report.blueprint = forecaster_.Choose(device, problem, ranked);
  return report;
}

Report Tuner::Explain(Device& device, const Problem& problem) {
  const std::optional<Stored> stored = Find(device, problem);
  Report report = Begin(device, problem, /*sliced=*/stored.has_value());
  if (!stored) return report;
  if (stored->tuning.problem == ToText(report.assessed)) {
    Recall(stored->tuning, report.candidates);
  } else {
    if (report.assessed != problem) report = Begin(device, problem, /*sliced=*/false);
    report.timed_problem = stored->tuning.problem;
  }
  report.blueprint = stored->blueprint;
  report.source = Source::kCache;
  report.cut_short = stored->tuning.effort == Effort::kCutShort;
  return report;
}

void Tuner::RunSearch(Device& device, const TuneOptions& options, double deadline, Report& report) {
  const Problem slice = report.assessed;
  const double set_up = SetUpSeconds(slice);
  if (!OwnPeaks(device) && NowSeconds() + ProbeSeconds(device.model()) + set_up < deadline) {
    MeasuredPeaks(device, options.stream);
    report = Begin(device, report.problem, /*sliced=*/true);
  }
  if (!report.peaks_measured || NowSeconds() + set_up >= deadline) {
    for (Candidate& candidate : report.candidates) candidate.verdict = Verdict::kDroppedBudget;
    return;
  }
  Rehearsal rehearsal(slice, device, kernels_, stats_, {.stream = options.stream});
  ++stats_.searches;
  SearchLimits limits{HasBounds(slice) ? RooflineSeconds(slice, report.peaks) : 0, deadline,
                      options.exhaustive, device.model().compile_seconds()};
  if (!options.in_call) rehearsal.CompileAhead(limits);
  Search(report.candidates, rehearsal, limits);
  for (const Candidate& candidate : report.candidates) {
    if (candidate.reason.empty()) continue;
    log_.Warn(Format("rejected {} for {}: {}", ToText(candidate.blueprint), ToText(slice),
                     candidate.reason));
  }
}

Report Tuner::Tune(Device& device, const Problem& problem, const TuneOptions& options) {
  const MutexLock lock(search_claim_);
  searching_here = true;
  const absl::Cleanup finish = [] { searching_here = false; };
  const double start = NowSeconds();
  const Effort effort = options.exhaustive ? Effort::kExhaustive : Effort::kComplete;
  const std::optional<Stored> stored = Find(device, problem);
  if (options.resume && stored && stored->tuning.effort >= effort) return Explain(device, problem);

  Report report = Begin(device, problem, /*sliced=*/true);
  if (!problem.empty()) RunSearch(device, options, start + options.budget_seconds, report);
  report.cut_short =
      std::ranges::count(report.candidates, Verdict::kDroppedBudget, &Candidate::verdict) > 0;
  report.search_seconds = NowSeconds() - start;
  stats_.tune_seconds += *report.search_seconds;
  const Candidate* winner = WinnerOf(report.candidates);
  // A search that the budget cut short does not replace a stored result.
  if (winner != nullptr && !(stored && report.cut_short)) {
    report.blueprint = winner->blueprint;
    report.source = Source::kMeasured;
    Store(device, report, report.cut_short ? Effort::kCutShort : effort);
  } else if (stored) {
    report.blueprint = stored->blueprint;
    report.source = Source::kCache;
  } else if (const Candidate& predicted = report.candidates.front(); !predicted.reason.empty()) {
    Fail(Fault::kInternal, "no candidate passed its check; {}: {}", ToText(predicted.blueprint),
         predicted.reason);
  }
  if (report.source != Source::kMeasured) {
    log_.Info(Format("searched {}: it keeps {}; {}", ToText(problem), ToText(report.blueprint),
                     Tally(report.candidates)));
  }
  return report;
}

void Tuner::Store(Device& device, const Report& report, Effort effort) {
  Tuning tuning{.blueprint = ToText(report.blueprint),
                .problem = ToText(report.assessed),
                .architecture = device.target().architecture(),
                .effort = effort};
  for (const Candidate& candidate : report.candidates) {
    const std::string text = ToText(candidate.blueprint);
    if (candidate.seconds) {
      tuning.timings[text] = *candidate.seconds;
    } else {
      tuning.verdicts[text] = Format("{}{}{}", Name(candidate.verdict),
                                     candidate.reason.empty() ? "" : ": ", candidate.reason);
    }
  }
  const std::string key = ToText(KeyOf(report.problem));
  kernels_.Build(device.target(), report.problem, {report.blueprint}, KernelStore::Keep::kInCache);
  cache_.StoreTuning(device.id(), key, tuning);
  const double seconds = tuning.timings.at(tuning.blueprint);
  const std::optional<double> first = report.candidates.front().seconds;
  log_.Info(Format("searched {}: {} won{}, in a search of {:.2f} s; {}", ToText(report.problem),
                   tuning.blueprint,
                   first ? Format(" at {:.2f} times the prediction's speed", *first / seconds) : "",
                   report.search_seconds.value_or(0), Tally(report.candidates)));
  const MutexLock lock(memory_mutex_);
  if (tunings_.size() >= kMostRememberedTunings) tunings_.erase(tunings_.begin());
  tunings_[std::pair(device.id(), key)] = std::move(tuning);
}

}  // namespace jitattn
