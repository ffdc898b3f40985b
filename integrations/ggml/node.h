// A FLASH_ATTN_EXT node, and which of them jitattn takes.
#ifndef JITATTN_INTEGRATIONS_GGML_NODE_H_
#define JITATTN_INTEGRATIONS_GGML_NODE_H_

#include <jitattn/jitattn.h>

#include <cstdint>
#include <optional>

#include "ggml.h"

namespace jitattn::ggml {

// How jitattn reads one of ggml's types.
struct Storage {
  DLDataType dtype;
  int32_t format = JITATTN_FORMAT_NONE;
};

std::optional<Storage> StorageOf(ggml_type type);

// ggml lists dims from the innermost. A slice is an entry of the batch.
struct Node {
  explicit Node(const ggml_tensor& node);

  int64_t queries() const { return q->ne[1]; }
  int64_t heads() const { return q->ne[2]; }
  int64_t slices() const { return q->ne[3]; }
  int64_t keys() const { return cells != nullptr ? cells->ne[0] : k->ne[1]; }

  const ggml_tensor* out;    // [Dv, heads, queries, slices]
  const ggml_tensor* q;      // [D, queries, heads, slices]
  const ggml_tensor* k;      // [D, keys, KV heads, slices], or [D, cells, KV heads, 1]
  const ggml_tensor* v;      // Likewise, with Dv.
  const ggml_tensor* mask;   // Optional f16 [keys, queries, a divisor of heads, one of slices]
  const ggml_tensor* sinks;  // Optional [heads]
  const ggml_tensor* cells;  // Optional [keys, slices]: the row of k and v that holds each key.
  float scale, max_bias, softcap;
};

// Why this FLASH_ATTN_EXT node is left to ggml, or null if jitattn takes it. No data is read.
const char* ReasonToLeave(const ggml_tensor& tensor);

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_NODE_H_
