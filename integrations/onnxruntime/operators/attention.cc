// ONNX's own Attention, as its specification and reference implementation define it.
#include <algorithm>

#include "integrations/onnxruntime/attend.h"
#include "integrations/onnxruntime/cache.h"
#include "integrations/onnxruntime/operators/operator.h"

namespace jitattn::ort {
namespace {

enum Input { kQ, kK, kV, kMask, kPastKey, kPastValue, kLengths, kInputs };
enum Output { kY, kPresentKey, kPresentValue, kOutputs };

void RequireSupported(const Node& node) {
  node.RequireOnly(
      kInputs, kOutputs,
      {"is_causal", "kv_num_heads", "left_window_size", "q_num_heads", "qk_matmul_output_mode",
       "right_window_size", "scale", "softcap", "softmax_precision"});
  node.RequireOneFloatType({kQ, kK, kPastKey});
  node.RequireOneFloatType({kV, kPastValue});
  if (node.HasInput(kMask) && node.InputType(kMask) != kBool) node.RequireOneFloatType({kMask});
  Require(IsFloat(static_cast<ElementType>(node.Integer("softmax_precision", kF32))),
          "its softmax_precision is not float, float16 or bfloat16");
  node.RequireNarrowHeads(kQ, node.Integer("q_num_heads", 0));
  node.RequireNarrowHeads(kV, node.Integer("kv_num_heads", 0));
}

class OnnxAttention {
 public:
  explicit OnnxAttention(const Attributes& attributes)
      : heads_(attributes.Integer("q_num_heads", 0)),
        kv_heads_(attributes.Integer("kv_num_heads", 0)),
        pads_masks_(attributes.Opset() > 23) {
    options_.causal = attributes.Integer("is_causal", 0) != 0;
    options_.window_left = attributes.Integer("left_window_size", JITATTN_NO_LIMIT);
    options_.window_right = attributes.Integer("right_window_size", JITATTN_NO_LIMIT);
    options_.scale = attributes.Float("scale");
    options_.softcap = std::max(attributes.Float("softcap").value_or(0), 0.0F);
  }

  void operator()(Run& run) const {
    Tensor q = run.Input(kQ, "Q"), k = run.Input(kK, "K"), v = run.Input(kV, "V");
    const bool flat = q.rank() == 3;
    if (flat) {
      q = q.SplitHeads(heads_);
      k = k.SplitHeads(kv_heads_);
      v = v.SplitHeads(kv_heads_);
    }
    CheckHeads(q, k, v);
    const int64_t batch = q[kBatch], heads = q[kHeads], queries = q[kTokens];

    const Tensor past_key = run.Input(kPastKey, "past_key");
    const Tensor past_value = run.Input(kPastValue, "past_value");
    const int64_t past = PastRows(past_key, past_value, k, v), keys = past + k[kTokens];

    Attention attention = options_;
    attention.offsets.assign(batch, past);
    attention.lengths.assign(batch, keys);
    const CacheUpdate update{keys, attention.offsets, attention.offsets};
    if (const Tensor lengths = run.Input(kLengths, "nonpad_kv_seqlen")) {
      Require(!past_key, "nonpad_kv_seqlen cannot go with past_key");
      SetLengths(lengths, queries, attention);
    }
    if (const Tensor mask = run.Input(kMask, "attn_mask")) {
      // A short mask hides the keys beyond it, but in opset 23 a last dim of 1 broadcasts.
      const bool broadcasts = mask.rank() == 0 || (mask[mask.rank() - 1] == 1 && !pads_masks_);
      const int64_t covered = broadcasts ? keys : std::min(mask[mask.rank() - 1], keys);
      attention.mask = mask.BroadcastTo({batch, heads, queries, covered});
      for (int64_t& length : attention.lengths) length = std::min(length, covered);
    }

    attention.q = q;
    attention.k = UpdateCache(run, kPresentKey, past_key, k, update);
    attention.v = UpdateCache(run, kPresentValue, past_value, v, update);
    attention.out =
        flat ? run.Output(kY, q.type(), {batch, queries, heads * v[kColumns]}).SplitHeads(heads)
             : run.Output(kY, q.type(), {batch, heads, queries, v[kColumns]});
    Attend(run, std::move(attention));
  }

 private:
  static void SetLengths(const Tensor& lengths, int64_t queries, Attention& attention) {
    lengths.RequireShape({std::ssize(attention.lengths)});
    for (int64_t i = 0; i < lengths[0]; ++i) {
      const int64_t length = lengths.data<int64_t>()[i];
      Require(length >= 0 && length <= attention.lengths[i], "nonpad_kv_seqlen[", i, "] is ",
              length, ", but there are ", attention.lengths[i], " keys");
      attention.lengths[i] = length;
      attention.offsets[i] = length - queries;
    }
  }

  int64_t heads_, kv_heads_;
  bool pads_masks_;
  Attention options_;
};

Computation Prepare(const Attributes& attributes) { return OnnxAttention(attributes); }

}  // namespace

const Operator kAttention = {"", "Attention", 23, 25, RequireSupported, Prepare};

}  // namespace jitattn::ort
