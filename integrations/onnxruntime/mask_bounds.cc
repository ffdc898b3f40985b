#include "integrations/onnxruntime/mask_bounds.h"

#include <algorithm>
#include <functional>

#include "integrations/onnxruntime/rows.h"

namespace jitattn::ort {
namespace {

struct Extent {
  int64_t end = 0;    // Every key from here on is hidden.
  bool plain = true;  // The mask does nothing to the keys before that.
};

// With no early exit, so that it vectorises.
template <typename T, typename Test>
bool All(const T* values, int64_t count, Test test) {
  T failures = 0;
  for (int64_t i = 0; i < count; ++i) failures |= !test(values[i]);
  return failures == 0;
}

template <typename T, typename Hides, typename Keeps>
Extent Scan(const char* bytes, int64_t keys, Hides hides, Keeps keeps) {
  constexpr int64_t kStep = 128;
  const auto* row = reinterpret_cast<const T*>(bytes);
  int64_t end = keys;
  while (end >= kStep && All(row + end - kStep, kStep, hides)) end -= kStep;
  while (end > 0 && hides(row[end - 1])) --end;
  return {end, All(row, end, keeps)};
}

// By their bits: the floats from `highest` down to -inf hide a key.
template <typename T>
Extent ScanFloats(const char* row, int64_t keys, T highest, T minus_infinity) {
  const auto hides = [=](T bits) { return bits >= highest && bits <= minus_infinity; };
  return Scan<T>(row, keys, hides, [](T bits) { return T(bits << 1) == 0; });
}

// The lowest f32 or bf16 leaves a key no weight beside any other. That of f16 is too near to zero.
Extent ExtentOf(ElementType type, const char* row, int64_t keys) {
  if (type == kF32) return ScanFloats<uint32_t>(row, keys, 0xff7fffff, 0xff800000);
  if (type == kBf16) return ScanFloats<uint16_t>(row, keys, 0xff7f, 0xff80);
  if (type == kF16) return ScanFloats<uint16_t>(row, keys, 0xfc00, 0xfc00);
  return Scan<uint8_t>(row, keys, std::logical_not(), std::identity());
}

// The extent of each query of each sequence. A row that is repeated is scanned once.
class Extents {
 public:
  Extents(const Run& run, const Tensor& mask)
      : rows_(mask.Unrepeated()), extents_(rows_[kBatch] * rows_[kTokens]) {
    ForSpans(run, rows_, [&](int64_t batch, int64_t /*head*/, int64_t first, int64_t count) {
      for (int64_t query = first; query < first + count; ++query) {
        extents_[batch * rows_[kTokens] + query] =
            ExtentOf(mask.type(), rows_.Row(batch, 0, query), mask[kColumns]);
      }
    });
  }

  const Extent& operator()(int64_t batch, int64_t query) const {
    return extents_[batch % rows_[kBatch] * rows_[kTokens] + query % rows_[kTokens]];
  }
  bool HidesARow() const { return std::ranges::count(extents_, 0, &Extent::end) > 0; }

 private:
  Tensor rows_;
  std::vector<Extent> extents_;
};

}  // namespace

void BoundByMask(const Run& run, Attention& attention) {
  const Tensor& mask = attention.mask;
  if (!mask || mask.count() == 0) return;
  // A mask for each head costs too much to scan, and is seldom only a mask.
  const Tensor distinct = mask.Unrepeated();
  if (distinct[kHeads] > 1 || distinct[kColumns] < mask[kColumns]) return;
  const Extents extents(run, mask);
  // A query that has nothing but the lowest float in sight weighs all those keys alike.
  const bool may_weigh_hidden = attention.has_window() || attention.padding || extents.HidesARow();
  if (mask.type() != kBool && may_weigh_hidden) return;

  const int64_t batch = mask[kBatch], queries = mask[kTokens];
  std::vector<int64_t> lengths(batch, 0), offsets(batch, -queries);
  bool causal = false;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t query = 0; query < queries; ++query) {
      const int64_t end = extents(b, query).end;
      lengths[b] = std::max(lengths[b], end);
      if (end > 0) offsets[b] = std::max(offsets[b], end - 1 - query);
    }
    causal |= lengths[b] > 0 && offsets[b] + 1 < lengths[b];
  }
  causal &= !attention.causal && !attention.has_window();  // There is only one diagonal.

  bool says_more = false;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t query = 0; query < queries; ++query) {
      const int64_t diagonal = std::max<int64_t>(offsets[b] + query + 1, 0);
      const auto [end, plain] = extents(b, query);
      says_more |= !plain || end != (causal ? std::min(diagonal, lengths[b]) : lengths[b]);
    }
    attention.lengths[b] = std::min(attention.lengths[b], lengths[b]);
  }
  if (causal) {
    attention.causal = true;
    attention.offsets = std::move(offsets);
  }
  if (!says_more) attention.mask = {};
}

}  // namespace jitattn::ort
