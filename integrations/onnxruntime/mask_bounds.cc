#include "integrations/onnxruntime/mask_bounds.h"

#include <algorithm>

namespace jitattn::ort {
namespace {

// By their bits: the floats from `lowest` down to -inf hide a key.
template <typename T>
int64_t EndOfShown(const char* bytes, int64_t keys, T lowest) {
  constexpr int64_t kStep = 128;
  const auto* row = reinterpret_cast<const T*>(bytes);
  const auto shows = [=](T bits) { return T(bits - lowest) > 1; };
  // Counting has no early exit, so it vectorises.
  while (keys >= kStep && std::count_if(row + keys - kStep, row + keys, shows) == 0) keys -= kStep;
  while (keys > 0 && !shows(row[keys - 1])) --keys;
  return keys;
}

}  // namespace

void BoundByMask(Attention& attention) {
  // From so many rows for each key, jitattn skips by itself.
  constexpr int64_t kManyRows = 64;
  const Tensor& q = attention.q;
  // The lowest f16 is too near to zero to leave a key no weight.
  if (!attention.mask || (attention.mask.type() != kF32 && attention.mask.type() != kBf16) ||
      attention.mask.count() == 0 || q[kTokens] * q[kHeads] / attention.k[kHeads] >= kManyRows) {
    return;
  }
  const Tensor mask = attention.mask.Unrepeated();
  // A query that has nothing but the lowest float in sight weighs all those keys alike.
  const bool may_see_only_hidden = attention.has_window() || attention.padding;
  if (mask[kHeads] > 1 || mask[kColumns] < attention.mask[kColumns] || may_see_only_hidden) return;
  for (int64_t b = 0; b < q[kBatch]; ++b) {
    int64_t length = 0;
    for (int64_t query = 0; query < mask[kTokens]; ++query) {
      const char* row = mask.Row(b % mask[kBatch], 0, query);
      const int64_t keys = attention.lengths[b];
      const int64_t end = mask.type() == kF32 ? EndOfShown<uint32_t>(row, keys, 0xff7fffff)
                                              : EndOfShown<uint16_t>(row, keys, 0xff7f);
      length = std::max(length, end > 0 ? end : keys);
    }
    attention.lengths[b] = length;
  }
}

}  // namespace jitattn::ort
