#pragma once

#include "compiler/contract/needs.h"
#include "compiler/tile/primitives.h"
#include "ir/problem/append.h"

namespace jitattn::kernels {

Needs AppendNeeds();
void EmitAppend(const AppendSignature& signature, tile::Primitives& target);

}  // namespace jitattn::kernels
