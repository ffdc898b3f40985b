// The loops that order the backward steps, for each kind of tiles.
#pragma once

#include "compiler/kernels/backward/pass.h"

namespace jitattn::kernels {

// Every warp fetches, and finishes each product before it begins the next.
void RunPass(const KernelContext& context, const Wanted& wanted, tile::SequentialTiles& tiles);
void RunStatistics(const KernelContext& context, tile::SequentialTiles& tiles);

// A producer feeds consumers through pipes, and their products run beside the arithmetic.
void RunPass(const KernelContext& context, const Wanted& wanted, tile::PipelinedTiles& tiles);
void RunStatistics(const KernelContext& context, tile::PipelinedTiles& tiles);

// The same, but one warp starts all the products.
void RunPass(const KernelContext& context, const Wanted& wanted, tile::DelegatedTiles& tiles);
void RunStatistics(const KernelContext& context, tile::DelegatedTiles& tiles);

}  // namespace jitattn::kernels
