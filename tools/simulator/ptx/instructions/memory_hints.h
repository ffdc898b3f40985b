// Modifiers of memory instructions that cannot change a result here: there are no caches, and
// accesses happen one at a time.

#pragma once

#include "tools/simulator/ptx/decode/decoder.h"

namespace jitattn::sim::ptx {

// Returns whether it names an ordering.
inline bool TakeOrderingAndScope(Decoder& decoder) {
  decoder.TakeOneOf({"cta", "cluster", "gpu", "sys"});
  return decoder.TakeOneOf({"relaxed", "acquire", "release", "acq_rel"}).has_value();
}

// The cache policy is the last operand, so call this after taking the others.
inline void TakeCacheHints(Decoder& decoder) {
  decoder.TakeOneOf({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                     "L1::no_allocate"});
  decoder.TakeOneOf({"L2::evict_normal", "L2::evict_first", "L2::evict_last"});
  decoder.TakeOneOf({"L2::64B", "L2::128B", "L2::256B"});
  if (decoder.Take("L2::cache_hint")) decoder.NextSource(64);
}

}  // namespace jitattn::sim::ptx
