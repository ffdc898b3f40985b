#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "tools/simulator/core/fault.h"

namespace jitattn::sim {

struct Launch {
  Dim3 grid;
  Dim3 block;
  uint32_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

struct Schedule {
  uint64_t seed = 0;
  uint64_t max_jumps = uint64_t{1} << 30;  // A warp that takes more branches is thought stuck.
  bool implies_tcgen05_fences = false;
};

Dim3 Unflatten(uint64_t index, Dim3 size);

// One after another on the calling thread, in the seed's order.
void ForEachBlock(const Launch& launch, const Schedule& schedule,
                  const std::function<void(Dim3)>& run);

}  // namespace jitattn::sim
