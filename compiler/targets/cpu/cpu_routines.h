#pragma once

#include "compiler/contract/routine.h"

namespace jitattn {

// Without `native_pairs`, pairs=1 is emulated.
std::shared_ptr<Routine> MakeCpuUnitRoutine(bool native_pairs);
std::shared_ptr<Routine> MakeDotRoutine(bool native_pairs);

}  // namespace jitattn
