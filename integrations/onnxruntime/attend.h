#pragma once

#include <optional>
#include <vector>

#include "integrations/onnxruntime/run.h"

namespace jitattn::ort {

// The largest head size that jitattn's kernels take.
inline constexpr int64_t kMostColumns = 576;

// What all the operators come down to.
struct Attention {
  Tensor q, k, v, out;  // Tensors of heads.
  Tensor mask;          // [B, H, S, keys]: booleans, or floats to add to the scores.
  Tensor padding;       // The same in f32, for an operator that has two things to add.
  Tensor sinks;         // [H]

  std::vector<int64_t> lengths;  // Each sequence's keys.
  std::vector<int64_t> offsets;  // The key on each first query's diagonal.
  bool causal = false;
  int64_t window_left = JITATTN_NO_LIMIT, window_right = JITATTN_NO_LIMIT;

  std::optional<double> scale;
  double softcap = 0;

  bool has_window() const {
    return window_left != JITATTN_NO_LIMIT || window_right != JITATTN_NO_LIMIT;
  }
};

// Throws unless these are tensors of heads that can go together.
void CheckHeads(const Tensor& q, const Tensor& k, const Tensor& v);

void Attend(Run& run, Attention attention);

}  // namespace jitattn::ort
