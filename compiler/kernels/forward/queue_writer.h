#pragma once

#include "compiler/kernels/attention/context.h"

namespace jitattn::kernels {

// Writes the work queue in the launches that are for that, and runs `attend` in any other.
void WriteQueueOr(const KernelContext& context, const std::function<void()>& attend);

}  // namespace jitattn::kernels
