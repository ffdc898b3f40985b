#pragma once

#include <string>
#include <string_view>

#include "compiler/targets/amd/chips.h"

namespace jitattn::amd {

// Follows every path through a kernel's assembly, and adds a wait wherever one is too short for a
// hazard. LLVM's own search visits each block once, so it can miss the shorter of two paths.
// A comment that starts "; hazard:" names each. Refuses code that jumps to where it cannot follow.
std::string MendHazards(const Chip& chip, std::string_view assembly);

}  // namespace jitattn::amd
