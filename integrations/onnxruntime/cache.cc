#include "integrations/onnxruntime/cache.h"

#include <cstring>

#include "integrations/onnxruntime/rows.h"

namespace jitattn::ort {
namespace {

void CopyPast(const Run& run, const Tensor& past, int64_t new_tokens, const CacheUpdate& update,
              const Tensor& present) {
  const int64_t bytes = present.row_bytes();
  ForSpans(run, present, [&](int64_t batch, int64_t head, int64_t first, int64_t count) {
    const int64_t end = first + count, kept = update.kept[batch];
    const int64_t copied = std::min(kept, end) - first;
    if (copied > 0) {
      std::memcpy(present.Row(batch, head, first), past.Row(batch, head, first), copied * bytes);
    }
    const int64_t unused = std::max({first, kept, update.first[batch] + new_tokens});
    if (unused < end) std::memset(present.Row(batch, head, unused), 0, (end - unused) * bytes);
  });
}

void CopyTokens(const Run& run, const Tensor& tokens, const CacheUpdate& update,
                const Tensor& present) {
  ForSpans(run, tokens, [&](int64_t batch, int64_t head, int64_t first, int64_t count) {
    for (int64_t token = first; token < first + count; ++token) {
      std::memcpy(present.Row(batch, head, update.first[batch] + token),
                  tokens.Row(batch, head, token), tokens.row_bytes());
    }
  });
}

}  // namespace

int64_t PastRows(const Tensor& past_key, const Tensor& past_value, const Tensor& k,
                 const Tensor& v) {
  Require(!past_key == !past_value, "past_key and past_value must be given together");
  if (!past_key) return 0;
  Require(past_key.rank() == 4, past_key, ", but must have 4 dims");
  past_key.RequireShape({k[kBatch], k[kHeads], past_key[kTokens], k[kColumns]});
  past_value.RequireShape({v[kBatch], v[kHeads], past_key[kTokens], v[kColumns]});
  return past_key[kTokens];
}

Tensor UpdateCache(Run& run, size_t output, const Tensor& past, const Tensor& tokens,
                   const CacheUpdate& update) {
  const int64_t past_rows = past ? past[kTokens] : 0;
  for (int64_t batch = 0; batch < tokens[kBatch]; ++batch) {
    const int64_t kept = update.kept[batch], first = update.first[batch];
    Require(kept <= past_rows, "sequence ", batch, " needs ", kept,
            " past tokens, but the past cache has ", past_rows);
    Require(first >= 0 && first + tokens[kTokens] <= update.capacity, "sequence ", batch, " has ",
            tokens[kTokens], " new tokens after ", first, ", which do not fit a cache of ",
            update.capacity);
  }
  const Shape shape = {tokens[kBatch], tokens[kHeads], update.capacity, tokens[kColumns]};
  Tensor present = run.Output(output, tokens.type(), shape);
  if (!present && past_rows == 0) return tokens;
  if (!present && tokens[kTokens] == 0) return past;
  if (!present) present = run.Scratch("the cache", tokens.type(), shape);

  if (past_rows > 0 && present.count() > 0 && present.data() == past.data()) {
    Require(past_rows == update.capacity || tokens[kBatch] * tokens[kHeads] == 1, past,
            ", so it cannot share its buffer with a present cache of ", update.capacity, " rows");
  } else {
    CopyPast(run, past, tokens[kTokens], update, present);
  }
  CopyTokens(run, tokens, update, present);
  return present;
}

}  // namespace jitattn::ort
