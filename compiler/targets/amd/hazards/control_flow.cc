#include "compiler/targets/amd/hazards/control_flow.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <map>

#include "support/error.h"

namespace jitattn::amd {
namespace {

// The label that a branch names. A far one adds "(label-here)" to the program counter.
std::string_view TargetOf(const std::vector<Node>& nodes, size_t index) {
  const Instruction& branch = nodes[index].instruction;
  if (!branch.opcode.starts_with("s_setpc"))
    return absl::StripAsciiWhitespace(branch.text.substr(branch.opcode.size()));
  while (index > 0 && nodes[index - 1].instruction.opcode == "s_wait_alu") --index;
  const std::string_view sum = index > 0 ? nodes[index - 1].instruction.text : "";
  const size_t open = sum.find('(') + 1;
  return sum.substr(open, sum.find('-', open) - open);
}

void Connect(std::vector<Node>& nodes, const std::map<std::string_view, size_t>& labels) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string_view opcode = nodes[i].instruction.opcode;
    const bool leaves = opcode == "s_branch" || opcode == "s_setpc_b64";
    if (!leaves && opcode != "s_endpgm" && i + 1 < nodes.size())
      nodes[i].successors.push_back(i + 1);
    if (!leaves && !opcode.starts_with("s_cbranch") && !opcode.starts_with("s_swappc") &&
        !opcode.starts_with("s_call")) {
      continue;
    }
    const auto target = labels.find(TargetOf(nodes, i));
    Check(target != labels.end(), "cannot check the wait states after {}",
          nodes[i].instruction.text);
    if (target->second < nodes.size()) nodes[i].successors.push_back(target->second);
  }
}

}  // namespace

void Node::Mend(std::string_view repair, std::string_view reason) {
  repairs += Format("; hazard: {}\n\t{}\n\t", reason, repair);
}

std::vector<Node> ControlFlowOf(std::string_view assembly) {
  std::vector<Node> nodes;
  std::map<std::string_view, size_t> labels;
  for (std::string_view line :
       absl::StrSplit(assembly.substr(0, assembly.find(".amdhsa_kernel")), '\n')) {
    line = absl::StripAsciiWhitespace(line.substr(0, line.find(';')));
    if (line.ends_with(':')) {
      labels.emplace(line.substr(0, line.size() - 1), nodes.size());
    } else if (!line.empty() && !line.starts_with('.')) {
      nodes.push_back({Instruction(line)});
    }
  }
  Connect(nodes, labels);
  return nodes;
}

std::string WithRepairs(std::string_view assembly, std::span<const Node> nodes) {
  std::string mended;
  size_t copied = 0;
  for (const Node& node : nodes) {
    if (node.repairs.empty()) continue;
    const size_t place = node.instruction.text.data() - assembly.data();
    mended += assembly.substr(copied, place - copied);
    mended += node.repairs;
    copied = place;
  }
  return mended += assembly.substr(copied);
}

}  // namespace jitattn::amd
