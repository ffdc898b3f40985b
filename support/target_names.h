// The GPU targets, and the products whose names stand for them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace jitattn {

std::vector<std::string> GpuTargets();

// Of a target's name or a product's, in any case and as vendors' tools spell it: "sm_90a", "H100",
// "NVIDIA H100 80GB HBM3".
std::optional<std::string_view> FindGpuTarget(std::string_view name);

// "sm_80 (a100, a30), ... or gfx950 (mi350x, mi355x)".
std::string GpuTargetChoices();

}  // namespace jitattn
