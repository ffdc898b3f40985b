#include "runtime/engine/scalar_warner.h"

#include <algorithm>

#include "ir/problem/problem_text.h"

namespace jitattn {

bool ScalarWarner::IsNew(const Demand& demand) {
  const std::pair<const Device*, Signature> kind(&demand.device, demand.problem.signature());
  const ForkDelay delay;
  {
    const ReaderLock lock(mutex_);
    if (std::ranges::count(seen_, kind) > 0) return false;
  }
  const MutexLock lock(mutex_);
  if (std::ranges::count(seen_, kind) > 0) return false;
  seen_.push_back(kind);
  return true;
}

void ScalarWarner::Note(const Demand& demand, const Blueprint& running) {
  const auto& [device, problem, forced] = demand;
  if (running.routine != RoutineId::kUnit || !device.traits().asynchronous || forced ||
      !problem.multiplies_matrices() || !IsNew(demand)) {
    return;
  }
  if (device.model().NominalPeaks().matrix_flops == 0) return;
  // A problem may be so small that this is the faster choice.
  const auto is_scalar = [](const Blueprint& each) { return each.routine == RoutineId::kUnit; };
  if (!std::ranges::all_of(Ranked(problem, device.model(), device.target()), is_scalar)) return;
  log_.Warn(Format("{} runs {} on the slow routine=unit, with no matrix instructions, since {}",
                   device.target().name(), ToText(problem),
                   WhyRoutine(problem, running, device.model(), device.target())));
}

}  // namespace jitattn
