// com.microsoft's MultiHeadAttention. Where its schema is silent, it follows the CPU provider.
#include <algorithm>

#include "integrations/onnxruntime/attend.h"
#include "integrations/onnxruntime/cache.h"
#include "integrations/onnxruntime/operators/operator.h"
#include "integrations/onnxruntime/rows.h"

namespace jitattn::ort {
namespace {

enum Input {
  kQuery,
  kKey,
  kValue,
  kBias,
  kPaddingMask,
  kAttentionBias,
  kPastKey,
  kPastValue,
  kPastLength,
  kInputs
};
enum Output { kOutput, kPresentKey, kPresentValue, kOutputs };

void RequireSupported(const Node& node) {
  node.RequireOnly(kInputs, kOutputs,
                   {"mask_filter_value", "num_heads", "scale", "unidirectional"});
  node.RequireOneFloatType({kQuery, kKey, kValue, kBias, kAttentionBias, kPastKey, kPastValue});
  node.RequireNarrowHeads(kQuery, node.Integer("num_heads", 0));
  node.RequireNarrowHeads(kValue, node.Integer("num_heads", 0));
}

// One of the matrices of [B, S, H, parts, D].
Tensor Unpack(const Tensor& packed, int64_t heads, int64_t parts, int64_t part) {
  Require(packed.rank() == 5 && packed[2] == heads && packed[3] == parts, packed,
          ", but without a value input it must be [batch, tokens, ", heads, ", ", parts,
          ", head size]");
  return packed.Select(3, part).Swap(1, 2);
}

// What key_padding_mask adds to the scores. It is absent if no key is padding.
Tensor Padding(Run& run, const Tensor& mask, float filter, const Tensor& q, int64_t keys) {
  const int64_t batch = q[kBatch], rows = mask.rank() == 3 ? q[kTokens] : 1;
  // The longer vector has the same lengths, followed by offsets that say nothing more.
  const bool lengths = mask.HasShape({batch}) || mask.HasShape({3 * batch + 2});
  Require(lengths || mask.HasShape({batch, keys}) || mask.HasShape({batch, rows, keys}), mask,
          ", which does not suit ", batch, " sequences of ", q[kTokens], " queries and ", keys,
          " keys");
  const int32_t* given = mask.data<int32_t>();
  const int64_t least = lengths ? keys : 1;
  const int64_t count = lengths ? batch : mask.count();
  if (std::all_of(given, given + count, [&](int32_t each) { return each >= least; })) return {};

  const Tensor padding = run.Scratch("key_padding_mask", kF32, {batch, 1, rows, keys});
  auto* added = padding.data<float>();
  for (int64_t row = 0; row < batch * rows; ++row) {
    for (int64_t key = 0; key < keys; ++key) {
      const bool seen = lengths ? key < given[row] : given[row * keys + key] > 0;
      added[row * keys + key] = seen ? 0 : filter;
    }
  }
  return padding.BroadcastTo({batch, q[kHeads], q[kTokens], keys});
}

Attention SomeQueries(Attention attention, int64_t first, int64_t count) {
  for (Tensor* each : {&attention.q, &attention.out, &attention.mask, &attention.padding}) {
    *each = each->Slice(kTokens, first, count);
  }
  return attention;
}

class MultiHeadAttention {
 public:
  explicit MultiHeadAttention(const Attributes& attributes)
      : heads_(attributes.Integer("num_heads", 0)),
        filter_(attributes.Float("mask_filter_value").value_or(-10000)) {
    options_.causal = attributes.Integer("unidirectional", 0) == 1;
    if (const float scale = attributes.Float("scale").value_or(0); scale != 0) {
      options_.scale = scale;
    }
  }

  void operator()(Run& run) const {
    const auto [q, k, v] = Heads(run);
    const int64_t batch = q[kBatch], queries = q[kTokens];
    const Tensor past_key = run.Input(kPastKey, "past_key");
    const Tensor past_value = run.Input(kPastValue, "past_value");
    const int64_t past_rows = PastRows(past_key, past_value, k, v);

    // With a past length, the caches have a fixed size and the new tokens go inside them.
    int64_t past = past_rows, capacity = past_rows + k[kTokens];
    if (const Tensor length = run.Input(kPastLength, "past_sequence_length"); length && past_key) {
      Require(length.count() == 1, length, ", but must hold one number");
      past = *length.data<int32_t>();
      capacity = past_rows;
    }
    const int64_t keys = past + k[kTokens];
    const CacheUpdate update{capacity, std::vector(batch, past_rows), std::vector(batch, past)};

    Attention attention = options_;
    attention.q = q;
    attention.k = UpdateCache(run, kPresentKey, past_key, k, update);
    attention.v = UpdateCache(run, kPresentValue, past_value, v, update);
    attention.lengths.assign(batch, keys);
    attention.offsets = update.first;
    attention.out =
        run.Output(kOutput, q.type(), {batch, queries, heads_ * v[kColumns]}).SplitHeads(heads_);
    if (attention.out.count() == 0) return;
    attention.mask =
        run.Input(kAttentionBias, "attention_bias").BroadcastTo({batch, heads_, queries, keys});
    if (const Tensor mask = run.Input(kPaddingMask, "key_padding_mask")) {
      attention.padding = Padding(run, mask, filter_, q, keys);
    }

    // The CPU provider shows the last query every key, even where there are more new keys.
    if (attention.causal && k[kTokens] > queries) {
      Attend(run, SomeQueries(attention, 0, queries - 1));
      attention = SomeQueries(attention, queries - 1, 1);
      attention.causal = false;
    }
    Attend(run, std::move(attention));
  }

 private:
  // Q, K and V, from whichever layout they come in, with their biases added.
  std::array<Tensor, 3> Heads(Run& run) const {
    const Tensor query = run.Input(kQuery, "query"), key = run.Input(kKey, "key");
    const Tensor value = run.Input(kValue, "value"), bias = run.Input(kBias, "bias");
    Require(key || !value, "value cannot be given without key");
    // K and V in this form come from an earlier step's cache, and have their biases already.
    const bool cached = key.rank() == 4;
    Tensor q, k, v;
    if (!key) {
      q = Unpack(query, heads_, 3, 0);
      k = Unpack(query, heads_, 3, 1);
      v = Unpack(query, heads_, 3, 2);
    } else if (!value) {
      q = query.SplitHeads(heads_);
      k = Unpack(key, heads_, 2, 0);
      v = Unpack(key, heads_, 2, 1);
    } else {
      q = query.SplitHeads(heads_);
      k = cached ? key : key.SplitHeads(heads_);
      v = cached ? value : value.SplitHeads(heads_);
    }
    CheckHeads(q, k, v);
    Require(k[kHeads] == heads_, k, ", but must have ", heads_, " heads");
    if (!bias) return {q, k, v};

    const int64_t hidden = heads_ * q[kColumns], v_hidden = heads_ * v[kColumns];
    bias.RequireShape({2 * hidden + v_hidden});
    q = AddBias(run, q, bias.Slice(0, 0, hidden));
    if (cached) return {q, k, v};
    return {q, AddBias(run, k, bias.Slice(0, hidden, hidden)),
            AddBias(run, v, bias.Slice(0, 2 * hidden, v_hidden))};
  }

  int64_t heads_;
  float filter_;
  Attention options_;
};

Computation Prepare(const Attributes& attributes) { return MultiHeadAttention(attributes); }

}  // namespace

const Operator kMultiHeadAttention = {"com.microsoft", "MultiHeadAttention", 1, 1, RequireSupported,
                                      Prepare};

}  // namespace jitattn::ort
