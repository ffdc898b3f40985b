#include "compiler/targets/amd/chips.h"

#include <algorithm>

#include "support/integers.h"

namespace jitattn::amd {

int Chip::Occupancy(int threads, int registers, int block_lds_bytes) const {
  const int waves = std::min(simd.registers / RoundUp(registers, simd.granule), simd.most_waves);
  return std::min(waves * kSimds / CeilDiv(threads, lanes()),
                  unit_lds_bytes / std::max(block_lds_bytes, 1));
}

const Chip* FindChip(std::string_view name) {
  const auto* found = std::ranges::find(kChips, name, &Chip::name);
  return found == kChips.end() ? nullptr : found;
}

}  // namespace jitattn::amd
