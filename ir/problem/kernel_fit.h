// Which problems a kernel can run, besides the one that it was compiled for.
#pragma once

#include <absl/functional/function_ref.h>

#include "ir/problem/problem.h"

namespace jitattn {

// Sizes are a matter for the blueprint. `has_layout` says whether an operand of `problem` meets
// what the kernel assumes of its strides.
bool KernelFits(const Attention& compiled_for, const Attention& problem,
                absl::FunctionRef<bool(Operand, LayoutClass)> has_layout);
// The same for every call of this problem.
bool KernelFits(const Problem& compiled_for, const Problem& problem);

}  // namespace jitattn
