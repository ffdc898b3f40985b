#pragma once

#include <cstdint>

#include "tools/simulator/core/race_detector.h"

namespace jitattn::sim::ptx {

// What Blackwell may permute in place of chunks, in a span of 128 bytes.
inline constexpr uint32_t kWideAtomBytes = 32;

// Permutes the atoms within each `span` of 32, 64 or 128 bytes; a span of one atom changes nothing.
// The pattern follows the shared address itself, not an offset in a tile.
constexpr uint32_t Swizzle(uint32_t address, uint32_t span, uint32_t atom) {
  return address ^ (address / 128 * atom & (span - atom));
}

}  // namespace jitattn::sim::ptx
