#pragma once

#include <optional>
#include <string>

#include "ir/problem/problem.h"

namespace jitattn {

// The text of the problem's key as it would be if its modifiers' literals had all stayed. A
// measurement that is stored under it applies to this problem. Empty if they have all stayed.
std::optional<std::string> LiteralKeyOf(const Problem& problem);

}  // namespace jitattn
