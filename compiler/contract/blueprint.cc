#include "compiler/contract/blueprint.h"

#include <algorithm>
#include <vector>

#include "support/error.h"

namespace jitattn {
namespace {

// Each value up to the first that has no name.
std::vector<std::string> RoutineNames() {
  std::vector<std::string> names;
  while (true) {
    const std::string_view name = Name(static_cast<RoutineId>(names.size()));
    if (name.empty()) return names;
    names.emplace_back(name);
  }
}

}  // namespace

std::string_view Name(RoutineId routine) {
  switch (routine) {
    case RoutineId::kUnit:
      return "unit";
    case RoutineId::kDot:
      return "dot";
    case RoutineId::kMma:
      return "mma";
    case RoutineId::kWgmma:
      return "wgmma";
    case RoutineId::kMfma:
      return "mfma";
    case RoutineId::kWmma:
      return "wmma";
    case RoutineId::kTcgen05:
      return "tcgen05";
  }
  return "";
}

std::string ToText(const Blueprint& blueprint) {
  std::string text = Format("routine={}", Name(blueprint.routine));
  for (const KnobInfo& info : kKnobs) {
    if (info.listed != KnobInfo::kByNobody && blueprint.*info.knob == info.least) continue;
    text += Format(",{}={}", info.key, blueprint.*info.knob);
  }
  return text;
}

Blueprint ParseBlueprint(std::string_view text) {
  Blueprint blueprint;
  for (const Field& field : ParseFields("blueprint", text)) {
    if (field.key == "routine") {
      blueprint.routine = static_cast<RoutineId>(field.Choice(RoutineNames()));
      continue;
    }
    const auto* info = std::ranges::find(kKnobs, field.key, &KnobInfo::key);
    if (info == kKnobs.end()) {
      std::vector<std::string> keys = {"routine"};
      for (const KnobInfo& known : kKnobs) keys.emplace_back(known.key);
      Refuse("blueprint: unknown key '{}'; use {}", field.key, Alternatives(keys));
    }
    blueprint.*info->knob = field.Integer(info->least, info->most);
  }
  Require(blueprint.block_q > 0 && blueprint.block_k > 0,
          "blueprint: '{}' lacks {}; `jitattn explain` lists the candidates", text,
          blueprint.block_q > 0 ? "bk" : "bq");
  return blueprint;
}

}  // namespace jitattn
