// A kernel's assembly as a graph of instructions.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/targets/amd/hazards/instruction.h"

namespace jitattn::amd {

struct Node {
  // Puts an instruction before this one, with a comment that says why.
  void Mend(std::string_view repair, std::string_view reason);

  Instruction instruction;
  std::vector<size_t> successors;
  std::string repairs;
};

// Refuses code that jumps to where it cannot follow. `assembly` must outlive the nodes.
std::vector<Node> ControlFlowOf(std::string_view assembly);

std::string WithRepairs(std::string_view assembly, std::span<const Node> nodes);

}  // namespace jitattn::amd
