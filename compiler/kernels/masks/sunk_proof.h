// Hides the squares whose bias is so low that skipping them changes no result.
//
// No score is further from 0 than the *reach*, before the bias is added. That is |q| |k| scale for
// the longest rows of the call, which a softcap can only lower, plus ALiBi's largest term. Suppose
// that a query sees a *witness*, a key whose bias is at least -1024. Its largest score, and its
// LSE, are then at least -1024 - reach, so a bias far below -1024 - 2 reach gives a weight of
// exactly 0.
//
// A query without a witness may have nothing but sunk keys to weigh, so its row of the map stays as
// it is. And 0 times NaN is NaN, so the reach is NaN unless all that weights multiply is finite.
#pragma once

#include "compiler/kernels/attention/context.h"

namespace jitattn::kernels {

// Each warp leaves the parts of the reach for its share of the rows, unless nothing is sunk.
void WriteMagnitudes(const KernelContext& context);
// A later launch, with the map's batch and heads.
void HideSunkSquares(const KernelContext& context);

}  // namespace jitattn::kernels
