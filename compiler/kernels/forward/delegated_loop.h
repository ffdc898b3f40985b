#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::kernels {

// The forward pass, where one warp starts all the products and the consumers only weigh.
void RunDelegated(const KernelContext& context, tile::DelegatedTiles& tiles);

}  // namespace jitattn::kernels
