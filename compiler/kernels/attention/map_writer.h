// Builds the block map, from coarse to fine.
//
// A first launch finds the range of what the mask reads for each run of keys. A second judges each
// row of the map against those ranges by interval analysis, and tries single scores only in the
// squares that this leaves undecided.
#pragma once

#include "compiler/kernels/attention/context.h"

namespace jitattn::kernels {

// Each block takes a word's worth of keys.
void WriteKeyRanges(const KernelContext& context);
// Each block writes one row of the map.
void WriteBlockMap(const KernelContext& context);

}  // namespace jitattn::kernels
