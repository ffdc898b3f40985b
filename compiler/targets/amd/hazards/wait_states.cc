#include "compiler/targets/amd/hazards/wait_states.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "compiler/targets/amd/hazards/control_flow.h"
#include "compiler/targets/amd/hazards/hazards.h"
#include "compiler/targets/amd/hazards/rdna_hazards.h"
#include "support/error.h"

namespace jitattn::amd {
namespace {

// What to add before an instruction.
struct Padding {
  int wait_states = 0;
  std::string reason;
};

// Pads whatever comes too soon after nodes[start]. Padding only lengthens paths, so it never undoes
// what was checked before.
void PadAfter(const Chip& chip, std::span<const Node> nodes, size_t start,
              std::span<Padding> paddings) {
  const Instruction& first = nodes[start].instruction;
  const int longest = LongestWaitAfter(first);
  // Each with the wait states before it, apart from its own padding. The nearest is visited first.
  std::vector<std::pair<int, size_t>> frontier;
  std::vector<size_t> visited;
  for (const size_t next : nodes[start].successors) frontier.emplace_back(0, next);
  while (!frontier.empty()) {
    const auto nearest = std::ranges::min_element(frontier);
    const auto [distance, index] = *nearest;
    frontier.erase(nearest);
    if (distance >= longest || std::ranges::count(visited, index) > 0) continue;
    visited.push_back(index);
    const Node& node = nodes[index];
    Padding& padding = paddings[index];
    const Hazard hazard = HazardBetween(chip, first, node.instruction);
    if (distance + padding.wait_states < hazard.wait_states) {
      padding.wait_states = hazard.wait_states - distance;
      padding.reason = Format("{} after {} of {} wait states from {}", hazard.name, distance,
                              hazard.wait_states, first.text);
    }
    for (const size_t next : node.successors) {
      frontier.emplace_back(distance + padding.wait_states + node.instruction.wait_states, next);
    }
  }
}

void MendCdnaHazards(const Chip& chip, std::span<Node> nodes) {
  constexpr int kLongestNop = 8;
  std::vector<Padding> paddings(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) PadAfter(chip, nodes, i, paddings);
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::string nops;
    for (int left = paddings[i].wait_states; left > 0; left -= kLongestNop) {
      nops += Format("{}s_nop {}", nops.empty() ? "" : "\n\t", std::min(left, kLongestNop) - 1);
    }
    if (!nops.empty()) nodes[i].Mend(nops, paddings[i].reason);
  }
}

}  // namespace

std::string MendHazards(const Chip& chip, std::string_view assembly) {
  std::vector<Node> nodes = ControlFlowOf(assembly);
  (chip.rdna > 0 ? MendRdnaHazards : MendCdnaHazards)(chip, nodes);
  return WithRepairs(assembly, nodes);
}

}  // namespace jitattn::amd
