// com.microsoft's GroupQueryAttention. Where its schema is silent, it follows the CPU provider.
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
  kPastKey,
  kPastValue,
  kLastKeys,
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kAttentionBias,
  kSinks,
  kInputs
};
enum Output { kOutput, kPresentKey, kPresentValue, kOutputs };

void RequireSupported(const Node& node) {
  // The epsilons only matter with inputs that are refused.
  node.RequireOnly(kInputs, kOutputs,
                   {"causal", "do_rotary", "k_norm_epsilon", "k_quant_type", "kv_cache_bit_width",
                    "kv_num_heads", "local_window_size", "num_heads", "q_norm_epsilon",
                    "qk_norm_epsilon", "qk_output", "rotary_interleaved", "scale",
                    "sliding_window_cache", "smooth_softmax", "softcap", "v_quant_type"});
  node.RequireOneFloatType(
      {kQuery, kKey, kValue, kPastKey, kPastValue, kCos, kSin, kAttentionBias, kSinks});
  for (const char* name : {"kv_cache_bit_width", "qk_output", "sliding_window_cache"}) {
    Require(node.Integer(name, 0) == 0, "it sets ", name);
  }
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    Require(node.String(name, "NONE") == "NONE", "it sets ", name);
  }
  const int64_t causal = node.Integer("causal", 1), window = node.Integer("local_window_size", -1);
  Require(causal == 0 || causal == 1, "its causal is ", causal);
  Require(window == -1 || (window > 0 && causal == 1), "its local_window_size is ", window);
  Require(node.HasInput(kLastKeys) && node.HasInput(kTotalLength), "it lacks its lengths");
  Require(node.Integer("do_rotary", 0) != 1 || (node.HasInput(kCos) && node.HasInput(kSin)),
          "it lacks its rotary caches");
  const int64_t packed_heads = node.HasInput(kKey) ? 0 : 2 * node.Integer("kv_num_heads", 0);
  node.RequireNarrowHeads(kQuery, node.Integer("num_heads", 0) + packed_heads);
}

// Where a step's tokens lie in their sequences.
struct Step {
  // The tokens start their sequences, and may be padded on the right.
  bool is_prompt = false;
  int64_t total = 0;
  std::vector<int64_t> lengths, offsets;
};

Step ReadStep(const Run& run, const Tensor& q, int64_t new_keys, int64_t past_rows) {
  const Tensor last_keys = run.Input(kLastKeys, "seqlens_k");
  const Tensor total = run.Input(kTotalLength, "total_sequence_length");
  const int64_t queries = q[kTokens];
  Require(total.count() == 1, total, ", but must hold one number");
  Require(last_keys.count() == q[kBatch], last_keys, ", but the batch is ", q[kBatch]);
  Require(new_keys == queries || new_keys == 0, "key has ", new_keys,
          " tokens, but must have query's ", queries, ", or none");

  Step step{.total = *total.data<int32_t>()};
  Require(step.total > 0 && step.total <= past_rows + new_keys, "total_sequence_length is ",
          step.total, ", but there are ", past_rows, " past and ", new_keys, " new tokens");
  step.is_prompt = queries == step.total;
  const int64_t capacity = std::max(step.total, past_rows), least = step.is_prompt ? 1 : queries;
  for (int64_t i = 0; i < q[kBatch]; ++i) {
    const int64_t length = int64_t{last_keys.data<int32_t>()[i]} + 1;
    Require(length >= least && length <= capacity, "seqlens_k[", i, "] is ", length - 1,
            ", but must be from ", least - 1, " to ", capacity - 1);
    step.lengths.push_back(step.is_prompt ? std::min(length, queries) : length);
    step.offsets.push_back(step.is_prompt ? 0 : length - queries);
  }
  return step;
}

std::vector<int64_t> Positions(const Run& run, const Step& step, int64_t queries) {
  const Tensor given = run.Input(kPositions, "position_ids");
  const int64_t batch = std::ssize(step.offsets);
  if (given && !step.is_prompt) {
    Require(given.count() >= batch * queries, given, ", but must have one for each query");
    return {given.data<int64_t>(), given.data<int64_t>() + batch * queries};
  }
  // Every sequence of a prompt counts from the first of its position_ids.
  Require(!given || given.count() > 0, "position_ids is empty");
  const int64_t start = given ? *given.data<int64_t>() : 0;
  Require(start <= INT32_MAX, "position ", start, " is too large");
  std::vector<int64_t> positions;
  for (const int64_t offset : step.offsets) {
    for (int64_t i = 0; i < queries; ++i) positions.push_back(start + offset + i);
  }
  return positions;
}

class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Attributes& attributes)
      : heads_(attributes.Integer("num_heads", 0)),
        kv_heads_(attributes.Integer("kv_num_heads", 0)),
        rotates_(attributes.Integer("do_rotary", 0) == 1),
        interleaved_(attributes.Integer("rotary_interleaved", 0) == 1),
        smooth_(attributes.Integer("smooth_softmax", 0) == 1) {
    Require(heads_ > 0 && kv_heads_ > 0 && std::max(heads_, kv_heads_) <= INT32_MAX,
            "num_heads and kv_num_heads must be positive 32-bit numbers");
    options_.causal = attributes.Integer("causal", 1) == 1;
    // This window counts the query's own key.
    if (const int64_t window = attributes.Integer("local_window_size", -1); window > 0) {
      options_.window_left = window - 1;
    }
    if (const float scale = attributes.Float("scale").value_or(0); scale != 0) {
      options_.scale = scale;
    }
    options_.softcap = std::max(attributes.Float("softcap").value_or(0), 0.0F);
  }

  void operator()(Run& run) const {
    auto [q, k, v] = Heads(run);
    const int64_t batch = q[kBatch], queries = q[kTokens];
    const Tensor past_key = run.Input(kPastKey, "past_key");
    const Tensor past_value = run.Input(kPastValue, "past_value");
    const int64_t past_rows = PastRows(past_key, past_value, k, v);
    const Step step = ReadStep(run, q, k[kTokens], past_rows);

    Attention attention = options_;
    attention.lengths = step.lengths;
    attention.offsets = step.offsets;
    attention.sinks = Sinks(run);
    attention.mask = run.Input(kAttentionBias, "attention_bias")
                         .BroadcastTo({batch, heads_, queries, step.total});
    if (rotates_) {
      const std::vector<int64_t> positions = Positions(run, step, queries);
      const Rotary rotary{run.Input(kCos, "cos_cache"), run.Input(kSin, "sin_cache"), interleaved_,
                          positions};
      q = Rotate(run, q, rotary);
      k = Rotate(run, k, rotary);
    }

    // With no new keys, this layer reads a cache that another has written.
    const std::vector<int64_t>& past = k[kTokens] == 0 ? step.lengths : step.offsets;
    const CacheUpdate update{std::max(step.total, past_rows), past, past};
    attention.q = q;
    attention.k = UpdateCache(run, kPresentKey, past_key, k, update);
    attention.v = UpdateCache(run, kPresentValue, past_value, v, update);
    attention.out =
        run.Output(kOutput, q.type(), {batch, queries, heads_ * v[kColumns]}).SplitHeads(heads_);
    Attend(run, std::move(attention));
  }

 private:
  std::array<Tensor, 3> Heads(const Run& run) const {
    const Tensor query = run.Input(kQuery, "query"), key = run.Input(kKey, "key");
    const Tensor value = run.Input(kValue, "value");
    Require(!key == !value, "key and value must be given together");
    Tensor q, k, v;
    if (key) {
      q = query.SplitHeads(heads_);
      k = key.SplitHeads(kv_heads_);
      v = value.SplitHeads(kv_heads_);
    } else {
      const Tensor packed = query.SplitHeads(heads_ + 2 * kv_heads_);
      q = packed.Slice(kHeads, 0, heads_);
      k = packed.Slice(kHeads, heads_, kv_heads_);
      v = packed.Slice(kHeads, heads_ + kv_heads_, kv_heads_);
    }
    CheckHeads(q, k, v);
    return {q, k, v};
  }

  // A smooth softmax is one whose sinks are all zero.
  Tensor Sinks(Run& run) const {
    if (const Tensor given = run.Input(kSinks, "head_sink")) {
      given.RequireShape({heads_});
      return given;
    }
    if (!smooth_) return {};
    const Tensor zeros = run.Scratch("the sinks", kF32, {heads_});
    std::fill_n(zeros.data<float>(), heads_, 0);
    return zeros;
  }

  int64_t heads_, kv_heads_;
  bool rotates_, interleaved_, smooth_;
  Attention options_;
};

Computation Prepare(const Attributes& attributes) { return GroupQueryAttention(attributes); }

}  // namespace

const Operator kGroupQueryAttention = {
    "com.microsoft", "GroupQueryAttention", 1, 1, RequireSupported, Prepare};

}  // namespace jitattn::ort
