#include "runtime/engine/live_search.h"

#include "autotune/search/slice.h"
#include "compiler/launch/mask_map.h"
#include "ir/problem/problem_text.h"
#include "support/clock.h"

namespace jitattn {
namespace {

constexpr int kMostCallsTooLong = 100;

AttentionKernelArgs Narrowed(AttentionKernelArgs args, const Attention& whole,
                             const Attention& part) {
  // The workspace has room for no larger a map than the whole's.
  args.masks.most_cells = MaskMapShape(whole, args).cells();
  args.heads = part.heads;
  args.kv_heads = part.kv_heads;
  args.group = Divisor(part.group());
  if (part.batch < whole.batch) args.batch = part.batch;
  if (part.queries < whole.queries) args.queries = part.queries;
  if (part.keys < whole.keys) args.keys = part.keys;
  return args;
}

std::vector<Candidate> CandidatesAgainst(const Blueprint& incumbent, std::vector<Blueprint> ranked,
                                         const Problem& problem, const Model& model) {
  const Peaks peaks = model.NominalPeaks();
  const std::vector<Blueprint> shortlist = Shortlist(Assess(problem, model, ranked, peaks));
  std::erase(ranked, incumbent);
  ranked.insert(ranked.begin(), incumbent);
  std::vector<Candidate> candidates = Assess(problem, model, ranked, peaks);
  for (Candidate& candidate : candidates) {
    if (std::ranges::count(shortlist, candidate.blueprint) == 0)
      candidate.verdict = Verdict::kDroppedEstimate;
  }
  return candidates;
}

}  // namespace

LiveSearch::LiveSearch(const Services& services, Device& device, const Problem& problem,
                       SharedKernel incumbent, double trial_seconds)
    : services_(services),
      device_(device),
      problem_(problem),
      trial_seconds_(trial_seconds),
      contenders_{{std::move(incumbent)}} {}

void LiveSearch::Step(const LiveCall& live) {
  if (errand_ && !services_.background.HasFinished(*errand_)) return;
  if (race_) return Race(live);
  if (!errand_) return ListCandidates();
  const double start = NowSeconds();
  TakeFindings(live);
  spent_seconds_ += NowSeconds() - start + errand_->seconds;
  if (!outcome_) PrepareNext();
}

void LiveSearch::ListCandidates() {
  errand_ = services_.background.Post(
      /*owed=*/false, [&chooser = services_.chooser, &device = device_, problem = problem_,
                       findings = findings_, incumbent = contenders_[0].loaded->blueprint] {
        const Demand demand{device, problem};
        // Another process may have tuned it since the first call.
        if (const Choice choice = chooser.Choose(demand); choice.source == Source::kCache) {
          findings->prepared = chooser.Prepare(demand, choice, device.traits().asynchronous);
        } else {
          findings->candidates =
              CandidatesAgainst(incumbent, chooser.Ranking(demand), problem, device.model());
        }
      });
}

void LiveSearch::TakeFindings(const LiveCall& live) {
  if (preparing_) return Admit(findings_->candidates[*preparing_], live.queue.stream);
  if (!errand_->error.empty()) return GiveUp(errand_->error);
  if (!findings_->prepared) return;
  outcome_ = {services_.chooser.FirstThatWorks({device_, problem_}, *findings_->prepared,
                                               {live.queue.stream}),
              Source::kCache};
  ++services_.stats.tuning_hits;
}

void LiveSearch::Admit(Candidate& candidate, void* stream) {
  candidate.verdict = Verdict::kFailed;
  candidate.reason = errand_->error;
  const std::optional<Prepared> prepared = std::exchange(findings_->prepared, std::nullopt);
  if (!prepared) return;
  try {
    const NoCompiles rule;
    SharedKernel loaded =
        services_.kernels.Get(device_, problem_, candidate.blueprint, KernelStore::Keep::kInMemory);
    ++services_.stats.trials;
    const auto why =
        services_.chooser.WhyWrong({device_, problem_}, *loaded, prepared->answers, stream);
    candidate.verdict = why ? Verdict::kWrong : Verdict::kBeaten;
    candidate.reason = why.value_or("");
    if (!why) return contenders_.push_back({std::move(loaded), *preparing_});
  } catch (const DeviceLost&) {
    throw;
  } catch (const Error& error) {
    candidate.reason = error.what();
  }
  // A rival that would need a compile to be judged has done nothing wrong.
  services_.log.Write(candidate.verdict == Verdict::kWrong ? LogLevel::kWarning : LogLevel::kInfo,
                      Format("rejected {} for {}: {}", ToText(candidate.blueprint),
                             ToText(problem_), candidate.reason));
}

void LiveSearch::PrepareNext() {
  const std::vector<Candidate>& candidates = findings_->candidates;
  const auto next = std::ranges::find(candidates.begin() + 1, candidates.end(), Verdict::kUntried,
                                      &Candidate::verdict);
  if (next == candidates.end()) {
    if (contenders_.size() == 1) return GiveUp("no rival is both promising and usable");
    race_.emplace(contenders_.size());
    return;
  }
  preparing_ = next - candidates.begin();
  errand_ = services_.background.Post(
      /*owed=*/false, [&chooser = services_.chooser, &device = device_, problem = problem_,
                       findings = findings_, blueprint = next->blueprint] {
        findings->prepared = chooser.Prepare({device, problem}, {blueprint}, /*for_check=*/true);
      });
}

void LiveSearch::Race(const LiveCall& live) {
  if (trial_ && !ReadTrial()) return;
  const std::optional<size_t> next = race_->Next();
  if (!next) return Conclude();
  // A compile would disturb the timing.
  if (!device_.traits().asynchronous && services_.background.pending() > 0) return;
  StartTrial(*next, live);
  if (trial_ && !device_.traits().asynchronous) ReadTrial();
}

bool LiveSearch::ReadTrial() {
  std::optional<std::vector<double>> laps;
  try {
    laps = trial_->stopwatch->Laps();
  } catch (const DeviceLost& error) {
    if (trial_->contender == 0) throw;
    throw services_.kernels.Blame(*contenders_[trial_->contender].loaded, trial_->timed, error);
  }
  if (!laps) return false;
  const auto [rival, incumbent] = std::pair(laps->front(), laps->back());
  if (rival > 0 && incumbent > 0) {
    race_->Add(trial_->contender, trial_->correction * rival / incumbent);
    timed_ = std::move(trial_->timed);
    incumbent_seconds_ = incumbent;
  }
  trial_.reset();
  return true;
}

void LiveSearch::StartTrial(size_t contender, const LiveCall& live) {
  const Problem& whole = live.call.problem();
  const LoadedKernel& rival = *contenders_[contender].loaded;
  const LoadedKernel& incumbent = *contenders_[0].loaded;
  const Model& model = device_.model();
  const double start = NowSeconds();
  std::optional<Attention> part;
  if (live.seconds > trial_seconds_ && whole.attention() != nullptr) {
    // Both kernels run the part.
    part = PartOfCall(*whole.attention(), trial_seconds_ / 2 / live.seconds, model, rival.blueprint,
                      incumbent.blueprint);
  }
  if ((live.seconds > trial_seconds_ && !part) || WhyNotTheseSizes(whole, rival.blueprint)) {
    if (++calls_too_long_ == kMostCallsTooLong)
      GiveUp("its calls are too long for a trial to go unfelt; `jitattn tune` can tune it");
    return;
  }
  calls_too_long_ = 0;
  const auto relative = [&](const Problem& problem) {
    return model.Estimate(problem, rival.blueprint) / model.Estimate(problem, incumbent.blueprint);
  };
  Trial trial{contender, part ? *part : whole, part ? relative(whole) / relative(*part) : 1,
              device_.OpenStopwatch(live.queue.stream)};
  KernelArgs args = live.call.args();
  if (part) args = Narrowed(std::get<AttentionKernelArgs>(args), *whole.attention(), *part);
  // A caller lends only once.
  const size_t bytes = std::max(rival.kernel->WorkspaceBytes(whole, live.call.args()),
                                incumbent.kernel->WorkspaceBytes(whole, live.call.args()));
  if (bytes > 0) live.queue.workspace = live.queue.Workspace(bytes);

  double spent = 0;
  {
    const ForkWindow window;
    trial.stopwatch->Mark();
    rival.kernel->Launch(trial.timed, args, live.queue);
    trial.stopwatch->Mark();
    if (part) incumbent.kernel->Launch(trial.timed, args, live.queue);
    spent = NowSeconds() - start;
    if (!part) live.run();
    trial.stopwatch->Mark();
  }
  spent_seconds_ += device_.traits().asynchronous ? std::min(live.seconds, trial_seconds_) : spent;
  trial_ = std::move(trial);
}

void LiveSearch::Conclude() {
  const Contender& winner = contenders_[race_->Winner()];
  Report report{.problem = problem_,
                .assessed = timed_,
                .candidates = findings_->candidates,
                .blueprint = winner.loaded->blueprint,
                .search_seconds = spent_seconds_};
  for (size_t i = 0; i < contenders_.size(); ++i) {
    Candidate& candidate = report.candidates[contenders_[i].candidate];
    candidate.seconds = incumbent_seconds_ * race_->Relative(i);
    candidate.verdict = &contenders_[i] == &winner ? Verdict::kWinner : Verdict::kBeaten;
  }
  services_.background.Post(/*owed=*/true, [services = services_, &device = device_, report] {
    services.tuner.Store(device, report, Effort::kComplete);
    services.stats.tune_seconds += *report.search_seconds;
    ++services.stats.searches;
  });
  outcome_ = {winner.loaded, Source::kMeasured};
}

void LiveSearch::GiveUp(const std::string& why) {
  const SharedKernel& incumbent = contenders_[0].loaded;
  services_.log.Info(
      Format("searched {}: it keeps {}; {}", ToText(problem_), incumbent->id.blueprint, why));
  services_.stats.tune_seconds += spent_seconds_;
  ++services_.stats.searches;
  outcome_ = {incumbent, Source::kPredicted};
}

}  // namespace jitattn
