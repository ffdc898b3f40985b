#pragma once

#include "compiler/contract/needs.h"
#include "compiler/kernels/attention/context.h"

namespace jitattn::kernels {

Needs ForwardNeeds(const AttentionSignature& signature, const Blueprint& blueprint);
void EmitForward(const KernelContext& context);

}  // namespace jitattn::kernels
