#pragma once

#include <vector>

#include "integrations/onnxruntime/run.h"

namespace jitattn::ort {

// How one step changes the K cache and the V cache. Each vector has an entry for each sequence.
struct CacheUpdate {
  int64_t capacity = 0;        // The present cache's rows. Those that nothing fills are zeros.
  std::vector<int64_t> kept;   // The leading rows that come from the past cache.
  std::vector<int64_t> first;  // The row of the first new token.
};

// Returns the past cache's rows, or 0 if there is none. It must suit k and v.
int64_t PastRows(const Tensor& past_key, const Tensor& past_value, const Tensor& k,
                 const Tensor& v);

// Writes the present cache to that output, and returns the rows to attend to. If the output is
// bound to the past cache's memory, only the new tokens are written.
Tensor UpdateCache(Run& run, size_t output, const Tensor& past, const Tensor& tokens,
                   const CacheUpdate& update);

}  // namespace jitattn::ort
