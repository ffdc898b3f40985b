#include "runtime/engine/chooser.h"

#include <absl/strings/str_replace.h>

#include "ir/modifiers/modifiers.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "runtime/verify/miniature.h"

namespace jitattn {
namespace {

constexpr int kMostFallbacks = 3;

std::string ShellWord(const std::string& text) {
  return Format("'{}'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}));
}

}  // namespace

std::vector<Blueprint> Chooser::Ranking(const Demand& demand) {
  const auto& [device, problem, forced] = demand;
  if (forced) return {*forced};
  if (!fixed()) return kernels_.Viable(device, problem);
  // Neither the cache nor the sizes that happened to come first may have a say.
  Problem key = FixedKeyOf(problem);
  // Without its numbers, a mask would be taken for another.
  auto* attention = std::get_if<Attention>(&key);
  if (attention && attention->modifiers && !attention->modifiers->numbers.empty())
    attention->modifiers = nullptr;
  return Ranked(key, device.model(), device.target());
}

Choice Chooser::Choose(const Demand& demand) {
  const auto& [device, problem, forced] = demand;
  if (forced) return {*forced, Source::kForced};
  if (fixed()) return {Ranking(demand).front(), Source::kPredicted};
  if (const auto stored = tuner_.Find(device, problem)) return {stored->blueprint, Source::kCache};
  return {forecaster_.Choose(device, problem, Ranking(demand)), Source::kPredicted};
}

Prepared Chooser::Prepare(const Demand& demand, const Choice& choice, bool for_check) {
  const auto& [device, problem, forced] = demand;
  const NoCompiles rule(never_compiles());
  const auto build = [&](const Problem& of, const Blueprint& blueprint) {
    return !kernels_.Build(device.target(), of, {blueprint}, KernelStore::Keep::kInCache).empty();
  };
  Check(build(problem, choice.blueprint), "{} does not compile", ToText(choice.blueprint));
  if (!for_check) return {choice};
  if (!problem.has_device_code())
    return {choice, Answers(Miniature(problem, choice.blueprint, device))};
  for (const auto& [other, blueprint] : KernelsForCheck(problem, device, kernels_))
    build(other, blueprint);
  return {choice};
}

std::optional<std::string> Chooser::WhyWrong(const Demand& demand, const LoadedKernel& loaded,
                                             const std::optional<Answers>& answers, void* stream) {
  if (loaded.failed) return "it did so earlier";
  if (loaded.passed) return std::nullopt;
  Rehearsal rehearsal(
      answers ? answers->problem : Miniature(demand.problem, loaded.blueprint, demand.device),
      demand.device, kernels_, stats_,
      {.effort = 1 << 20,
       .every_row = true,
       .stream = stream,
       .answers = answers ? &*answers : nullptr});
  std::optional<std::string> why = rehearsal.WhyWrong(loaded);
  (why ? loaded.failed : loaded.passed) = true;
  return why;
}

SharedKernel Chooser::Load(const Demand& demand, const Prepared& prepared, const Loading& loading) {
  SharedKernel loaded = kernels_.Get(demand.device, demand.problem, prepared.choice.blueprint,
                                     KernelStore::Keep::kInCache);
  if (loaded->failed) Fail(Fault::kDevice, "it failed its check earlier");
  if (!loading.check || !demand.device.traits().asynchronous) return loaded;
  try {
    if (const auto why = WhyWrong(demand, *loaded, prepared.answers, loading.stream))
      Fail(Fault::kDevice, "it fails its check: {}", *why);
  } catch (const Error& error) {
    // A full device says nothing against the kernel.
    if (error.fault() != Fault::kOutOfMemory) throw;
    settings_.log.Warn(Format("cannot check {}: {}", loaded->id.blueprint, error.what()));
  }
  return loaded;
}

void Chooser::RefuseToCompile(const Demand& demand, const std::string& why_missing) const {
  const auto& [device, problem, forced] = demand;
  const std::string remedy =
      forced ? "run this call once with JITATTN_COMPILE=auto, since it forces its blueprint"
             : Format("run: {}jitattn tune --target {} --problem {}",
                      device.tuning_variables() + (fixed() ? "JITATTN_TUNE=fixed " : ""),
                      device.target().name(), ShellWord(ToText(problem)));
  Fail(Fault::kUnavailable,
       "this call would compile, and JITATTN_COMPILE is never: {}. To warm the cache, {}",
       why_missing, remedy);
}

SharedKernel Chooser::FirstThatWorks(const Demand& demand, const Prepared& first,
                                     const Loading& loading) {
  const auto& [device, problem, forced] = demand;
  const NoCompiles rule(never_compiles() && !loading.may_compile);
  std::vector<Blueprint> rest;
  Blueprint blueprint = first.choice.blueprint;
  for (int failures = 0;; ++failures) {
    try {
      return failures == 0 ? Load(demand, first, loading) : Load(demand, {{blueprint}}, loading);
    } catch (const DeviceLost&) {
      throw;
    } catch (const CodeMissing& missing) {
      RefuseToCompile(demand, missing.what());
    } catch (const Error& error) {
      if (DoomsEveryBlueprint(error, problem)) throw;
      if (failures == 0 && !forced && error.fault() != Fault::kUnavailable) {
        rest = Ranking(demand);
        std::erase(rest, blueprint);
      }
      // After a few failures, the routine itself is suspect.
      if (failures % kMostFallbacks == kMostFallbacks - 1) {
        std::erase_if(rest,
                      [&](const Blueprint& other) { return other.routine == blueprint.routine; });
      }
      if (rest.empty()) Fail(error.fault(), "cannot use {}: {}", ToText(blueprint), error.what());
      settings_.log.Warn(
          Format("giving up {} for {}: {}", ToText(blueprint), ToText(problem), error.what()));
      blueprint = rest.front();
      rest.erase(rest.begin());
    }
  }
}

}  // namespace jitattn
