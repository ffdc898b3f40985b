#pragma once

#include <algorithm>
#include <span>

#include "integrations/onnxruntime/run.h"

// What the operators do to Q, K and V before they attend. Each takes tensors of heads.
namespace jitattn::ort {

// Calls body(batch, head, first, count) for spans of tokens that cover the tensor, on several
// threads if there is enough to do.
template <typename Body>
void ForSpans(const Run& run, const Tensor& heads, Body body) {
  constexpr int64_t kTaskBytes = 64 << 10;
  if (heads.count() == 0) return;
  const int64_t tokens = heads[kTokens];
  const int64_t rows = heads[kBatch] * heads[kHeads] * tokens;
  const int64_t task_rows = std::max<int64_t>(kTaskBytes / heads.row_bytes(), 1);
  run.ParallelFor((rows + task_rows - 1) / task_rows, [&](int64_t task) {
    const int64_t end = std::min(rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end;) {
      const int64_t head = row / tokens, first = row % tokens;
      const int64_t count = std::min(end - row, tokens - first);
      body(head / heads[kHeads], head % heads[kHeads], first, count);
      row += count;
    }
  });
}

// The bias is a vector that holds each head's columns in turn.
Tensor AddBias(Run& run, const Tensor& heads, const Tensor& bias);

struct Rotary {
  Tensor cos, sin;  // [positions, R / 2]
  bool interleaved = false;
  std::span<const int64_t> positions;  // [B * S]
};

// Turns the first R columns of each row by the angles of its token's position.
Tensor Rotate(Run& run, const Tensor& heads, const Rotary& rotary);

}  // namespace jitattn::ort
