// Candidates for problems whose usual blocks would leave some of a CPU's threads idle.
#pragma once

#include <functional>
#include <vector>

#include "autotune/models/cpu_schedule.h"

namespace jitattn {

// For each height of strip, adds the count of strips in a block that fits the threads best, and a
// split if that is allowed and fits better still. It adds nothing where the usual blocks fit well
// enough.
std::vector<Blueprint> WithBalancedBlocks(
    const std::vector<Blueprint>& usual, bool may_split,
    const std::function<CpuSchedule(const Blueprint&)>& schedule_of);

}  // namespace jitattn
