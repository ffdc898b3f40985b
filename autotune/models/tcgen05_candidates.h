#pragma once

#include <vector>

#include "compiler/contract/target.h"
#include "ir/problem/attention.h"

namespace jitattn {

// For either pass. If none is legal there is still one, which lets `explain` say why.
std::vector<Blueprint> Tcgen05Candidates(const Attention& problem, const Target& target, int sms);

}  // namespace jitattn
