#include "compiler/contract/target.h"

#include "support/text.h"

namespace jitattn {
namespace {

std::optional<std::string> WhyNotTheseKnobs(const Blueprint& blueprint, KnobInfo::Listed by,
                                            const std::vector<Knob>& listed) {
  for (const KnobInfo& info : kKnobs) {
    if ((info.listed & by) != 0 && blueprint.*info.knob != info.least &&
        std::ranges::count(listed, info.knob) == 0) {
      return Format("takes no {}", info.key);
    }
  }
  return std::nullopt;
}

}  // namespace

const Routine* Target::Find(RoutineId id) const {
  const auto found = std::ranges::find(routines_, id, &Routine::id);
  return found == routines_.end() ? nullptr : found->get();
}

std::optional<std::string> Target::WhyIllegal(const Needs& needs,
                                              const Blueprint& blueprint) const {
  const std::string_view wanted = Name(blueprint.routine);
  const Routine* routine = Find(blueprint.routine);
  if (routine == nullptr) {
    std::vector<std::string> names;
    names.reserve(routines_.size());
    for (const auto& each : routines_) names.emplace_back(Name(each->id()));
    return Format("{} has no routine={}; use {}", name(), wanted, Alternatives(names));
  }
  if (needs.streams.empty() && (blueprint.routine != RoutineId::kUnit || blueprint.pairs != 0))
    return Format("{} multiplies no matrices, so it takes a plain routine=unit", needs.operation);
  if (auto why = WhyNotTheseKnobs(blueprint, KnobInfo::kByOperation, needs.knobs))
    return Format("{} {}", needs.operation, *why);
  if (auto why = WhyNotTheseKnobs(blueprint, KnobInfo::kByRoutine, routine->knobs()))
    return Format("on {}, routine={} {}", name(), wanted, *why);
  if (blueprint.queue != 0 && blueprint.split != 0) return "a queue takes no split";
  if (std::ranges::count(needs.sums, 0) > 0) return Format("{} needs bn", needs.operation);
  if (blueprint.warps % blueprint.slices != 0 ||
      blueprint.block_q % (blueprint.warps / blueprint.slices) != 0) {
    return Format("bq={} is not a multiple of warps={}{}", blueprint.block_q, blueprint.warps,
                  blueprint.slices > 1 ? " / slices" : "");
  }
  if (auto why = WhyBeyondChip(needs, blueprint)) return why;
  if (auto why = routine->WhyIllegal(needs, blueprint)) return why;
  return WhyNoRoom(routine->Fit(needs, blueprint));
}

LaunchShape Target::Fit(const Needs& needs, const Blueprint& blueprint) const {
  LaunchShape shape = RoutineOf(blueprint).Fit(needs, blueprint);
  shape.argument_bytes = needs.argument_bytes;
  shape.indexes_arguments = needs.indexes_arguments ? 1 : 0;
  return shape;
}

}  // namespace jitattn
