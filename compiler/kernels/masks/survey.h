#pragma once

#include "compiler/kernels/attention/context.h"

namespace jitattn::kernels {

// Writes the mask map. It reads the tensors only within each query's limits, and leaves a cell as
// soon as its squares can be neither skipped nor spared the tensor.
void WriteMaskMap(const KernelContext& context);

}  // namespace jitattn::kernels
