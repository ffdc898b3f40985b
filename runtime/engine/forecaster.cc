#include "runtime/engine/forecaster.h"

#include "autotune/search/search.h"
#include "compiler/legality.h"
#include "ir/dialect/module.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "runtime/verify/rehearsal.h"
#include "support/clock.h"
#include "support/error.h"

namespace jitattn {

std::optional<Blueprint> Usable(const std::string& blueprint, const Problem& problem,
                                const Target& target, const Log& log) {
  try {
    const Blueprint parsed = ParseBlueprint(blueprint);
    RequireLegal(problem, parsed, target);
    return parsed;
  } catch (const Error& error) {
    log.Info(Format("ignoring the stored blueprint of {}: {}", ToText(problem), error.what()));
    return std::nullopt;
  }
}

std::vector<Blueprint> Forecaster::Winners(const Target& target, const Problem& problem) {
  std::vector<Blueprint> winners;
  for (const std::string& text :
       cache_.FindWinners(target.architecture(), ToText(KeyOf(problem)))) {
    if (const auto winner = Usable(text, problem, target, log_)) winners.push_back(*winner);
  }
  return winners;
}

Blueprint Forecaster::Choose(const Device& device, const Problem& problem,
                             const std::vector<Blueprint>& ranked) {
  const Target& target = device.target();
  // What won on another model of this chip, or with other threads, may be far off here.
  const double limit = kFarthestEstimate * device.model().Estimate(problem, ranked.front());
  const auto faults = kernels_.Faults(device, problem);
  std::vector<Blueprint> winners = Winners(target, problem);
  std::erase_if(winners, [&](const Blueprint& each) { return faults.contains(ToText(each)); });
  const auto far = std::ranges::stable_partition(winners, [&](const Blueprint& each) {
    return device.model().Estimate(problem, each) <= limit;
  });

  const auto stored = cache_.FindPrediction(target.architecture(), ToText(KeyOf(problem)));
  const bool is_stored = stored && !faults.contains(stored->blueprint);
  const auto predicted =
      is_stored ? Usable(stored->blueprint, problem, target, log_) : std::nullopt;
  std::vector<Blueprint> choices = winners;
  choices.insert(choices.begin() + (far.begin() - winners.begin()),
                 predicted.value_or(ranked.front()));
  if (!never_compiles_) return choices.front();
  // A slow kernel is better than an error.
  const auto built = std::ranges::find_if(choices, [&](const Blueprint& each) {
    return kernels_.Locate(device, problem, each, /*fetch=*/false).place != CodePlace::kMissing;
  });
  return built != choices.end() ? *built : choices.front();
}

std::vector<Blueprint> Forecaster::BuildOnce(const Target& target, const Problem& problem,
                                             const std::vector<Blueprint>& wanted,
                                             double deadline) {
  constexpr size_t kMostRemembered = 4096;
  const std::string ir = Module(problem).Fingerprint();
  const auto name = [&](const Blueprint& each) { return std::tuple(&target, ir, ToText(each)); };
  if (NowSeconds() < deadline) {
    const MutexLock lock(mutex_);
    size_t known = 0;
    for (const Blueprint& blueprint : wanted) known += built_.count(name(blueprint));
    if (known == wanted.size()) return wanted;
  }
  std::vector<Blueprint> built =
      kernels_.Build(target, problem, wanted, KernelStore::Keep::kInCache, deadline);
  const MutexLock lock(mutex_);
  if (built_.size() > kMostRemembered) built_.clear();
  for (const Blueprint& blueprint : built) built_.insert(name(blueprint));
  return built;
}

bool Forecaster::Warm(const Device& device, const Problem& problem, double deadline) {
  const Model& model = device.model();
  const std::vector<Blueprint> ranked = kernels_.Viable(device, problem);
  const std::string key = ToText(KeyOf(problem));
  const double last_start = deadline - model.compile_seconds();
  for (const Target* target : device.targets_to_warm()) {
    std::vector<Blueprint> wanted = {Choose(device, problem, ranked)};
    for (const auto& more : {Winners(*target, problem),
                             Shortlist(Assess(problem, model, ranked, model.NominalPeaks()))}) {
      for (const Blueprint& blueprint : more) {
        if (std::ranges::count(wanted, blueprint) == 0) wanted.push_back(blueprint);
      }
    }
    const std::vector<Blueprint> built = BuildOnce(*target, problem, wanted, last_start);
    const auto stored = cache_.FindPrediction(target->architecture(), key);
    if (!built.empty() && (!stored || stored->blueprint != ToText(built.front()))) {
      cache_.StorePrediction(target->architecture(), key, {ToText(built.front()), ToText(problem)});
    }
    if (built.size() < wanted.size() && NowSeconds() >= last_start) return false;
    Check(!built.empty(), "no candidate compiles");
    if (device.traits().present && !device.traits().asynchronous) continue;
    for (const auto& [other, blueprint] : KernelsForCheck(problem, device, kernels_))
      kernels_.Build(*target, other, {blueprint}, KernelStore::Keep::kInCache);
  }
  return true;
}

}  // namespace jitattn
