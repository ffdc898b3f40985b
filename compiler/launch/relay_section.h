// The KV heads, counted through the batch, whose work items take turns in a relay.
#pragma once

#include <algorithm>

#include "compiler/contract/blueprint.h"
#include "support/integers.h"

namespace jitattn {

// An item waits for the one before it in its head, so several heads' items start in between.
inline int64_t RelaySection(const Blueprint& blueprint, int64_t heads, int64_t slots, int cores) {
  constexpr int64_t kLeastSection = 4;
  // Only an usher's items walk in an order that lets all of a head's run at once.
  const int64_t wanted =
      blueprint.routine == RoutineId::kWgmma
          ? std::max(kLeastSection, CeilDiv<int64_t>(2L * cores, std::max<int64_t>(slots, 1)))
          : kLeastSection * cores;
  return CeilDiv(heads, std::max<int64_t>(heads / wanted, 1));
}

}  // namespace jitattn
