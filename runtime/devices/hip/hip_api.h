// What we use of HIP that CUDA lacks. A test holds all of it to HIP's own header.
#pragma once

#include <array>
#include <cstddef>

namespace jitattn::gpu {

// hipDeviceProp_tR0600, which ROCm 6 and 7 share.
struct alignas(8) HipProperties {
  std::array<char, 296> before_shared_bytes;
  size_t shared_bytes;  // For one block.
  std::array<char, 84> before_compute_units;
  int multiprocessors;
  std::array<char, 232> before_threads;
  int threads;  // The most on one multiprocessor.
  std::array<char, 532> before_architecture;
  std::array<char, 256> architecture;  // As "gfx942:sramecc+:xnack-".
  std::array<char, 56> rest;
};

}  // namespace jitattn::gpu
