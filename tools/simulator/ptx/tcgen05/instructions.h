// What the files that decode tcgen05 share.

#pragma once

#include <algorithm>
#include <cstdint>

#include "tools/simulator/ptx/decode/decoder.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {

Operation DecodeTensorProduct(Decoder& decoder);
Operation DecodeTensorLoad(Decoder& decoder);
Operation DecodeTensorStore(Decoder& decoder);

// An address in tensor memory has 32 bits, as one in shared memory does.
inline Address NextTensorAddress(Decoder& decoder) { return decoder.NextAddress(Space::kShared); }

// An operand that the whole warp must agree on.
template <typename T>
T Uniform(const Lanes<T>& values) {
  const auto other = std::ranges::find_if(values, [&](T value) { return value != values[0]; });
  if (other == values.end()) return values[0];
  throw Fault(FaultKind::kDivergence, other - values.begin(), "lanes disagree on an operand");
}

}  // namespace jitattn::sim::ptx
