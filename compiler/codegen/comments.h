#pragma once

#include <span>
#include <string>
#include <string_view>

namespace jitattn {

// Returns `listing` with a comment before each run of instructions that share a line in `located`,
// which is the same code compiled with debug locations. `names` has line 1's first. Nothing else is
// taken from `located`, so debug information cannot change what is shown.
std::string WithPhaseComments(std::string_view listing, std::string_view located,
                              std::span<const std::string_view> names, std::string_view comment);

}  // namespace jitattn
