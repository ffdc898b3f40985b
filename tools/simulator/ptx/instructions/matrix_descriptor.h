// Where wgmma and tcgen05.mma find a matrix in shared memory.
//
// A matrix is made of 16-byte chunks. Its major axis runs along a chunk, and eight lines of the
// other axis lie `span` bytes apart, which is 16 without a swizzle. The two offsets of a descriptor
// give the remaining steps:
//
//                        next 8 lines    next span along the major axis
//   K-major              stride          leading; a swizzled span already holds all of k
//   MN-major             leading         stride
//   MN-major, swizzled   stride          leading

#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "tools/simulator/ptx/swizzle.h"

namespace jitattn::sim::ptx {

class MatrixDescriptor {
 public:
  MatrixDescriptor(uint64_t bits, bool is_mn_major)
      : start_(Bytes(bits)),
        span_(bits >> 62 == 0 ? kChunkBytes : 256 >> (bits >> 62)),
        next_span_(Bytes(bits >> 16)),
        next_lines_(Bytes(bits >> 32)) {
    if (is_mn_major && span_ == kChunkBytes) std::swap(next_span_, next_lines_);
  }

  // Blackwell's layout of MN-major tf32. Its stride is that of four lines.
  static MatrixDescriptor WithWideAtoms(uint64_t bits) {
    MatrixDescriptor layout(bits | uint64_t{1} << 62, true);
    layout.atom_ = kWideAtomBytes;
    layout.lines_shift_ = 2;
    return layout;
  }

  uint32_t span() const { return span_; }

  // The field means nothing without a swizzle.
  static bool HasBaseOffset(uint64_t bits) { return bits >> 62 != 0 && (bits >> 49 & 7) != 0; }

  // `chunk` counts along the major axis, and `line` along the other.
  uint32_t ChunkAddress(uint32_t line, uint32_t chunk) const {
    const uint32_t byte = chunk * kChunkBytes;
    return Swizzle(start_ + (line >> lines_shift_) * next_lines_ +
                       (line & ((1 << lines_shift_) - 1)) * span_ +
                       (byte >> std::countr_zero(span_)) * next_span_ + (byte & (span_ - 1)),
                   span_, atom_);
  }

 private:
  static uint32_t Bytes(uint64_t field) { return (field & 0x3fff) * kChunkBytes; }

  uint32_t start_;
  uint32_t span_;
  uint32_t next_span_;
  uint32_t next_lines_;
  uint32_t atom_ = kChunkBytes;
  int lines_shift_ = 3;
};

}  // namespace jitattn::sim::ptx
