// Attention, forward or backward.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <optional>

#include "ir/problem/limits.h"
#include "ir/problem/operand.h"
#include "support/element_format.h"

namespace jitattn {

struct Modifiers;
// That modifiers may use.
inline constexpr int kMostTables = 8;
inline constexpr int kMostTableDims = 4;
inline constexpr int kMostNumbers = 16;

// A block map has two bits for each square of this many queries and keys: whether the mask shows
// any of its scores, and whether it hides any. A word holds a row of 16 squares.
inline constexpr int kMapBlock = 32;
inline constexpr int kKeysInAMapWord = 16 * kMapBlock;
inline constexpr int32_t kShowsAny = 0x55555555;
inline constexpr int32_t kHidesAny = ~kShowsAny;

// The types that a kernel is compiled for.
struct AttentionSignature {
  PerOperand<TensorType> operands{};
  int16_t head_dim = 0;
  int16_t value_dim = 0;
  bool backward = false;
  bool fast = false;  // precision="fast"
  // No row of Q, K, V or the output breaks the alignment that the device wants.
  bool aligned = true;
  bool v_in_k = false;    // V is the first columns of K, as in multi-head latent attention.
  bool looks_up = false;  // A modifier reads tables.
  bool device_code = false;
  bool dropout = false;
  bool spare = false;  // Keeps the struct free of padding, so that its bytes can be hashed.

  bool Writes(Operand operand) const {
    return Info(operand).role ==
           (backward ? OperandInfo::Role::kWantedGradient : OperandInfo::Role::kResult);
  }

  // Whether this operand's sequences lie end to end, or in pages.
  bool IsRagged(Operand operand) const {
    if (FollowsKeys(operand)) return static_cast<bool>(operands[Operand::kKOffsets]);
    return (HasHeadDim(operand) || IsPerQuery(operand) || operand == Operand::kKeyIndices) &&
           operands[Operand::kQOffsets];
  }
  bool IsPaged(Operand operand) const {
    return (IsKeyOrValue(operand) || IsPerKey(operand)) && operands[Operand::kPageTable];
  }
  // Whether each query has a list of the keys that it may see.
  bool lists_keys() const { return static_cast<bool>(operands[Operand::kKeyIndices]); }
  // Whether each score takes a load of its own, and so a register.
  bool loads_for_each_score() const {
    return looks_up || operands[Operand::kMask] || operands[Operand::kBias];
  }
  // Whether only the device knows how many keys a sequence has.
  bool has_uneven_keys() const { return operands[Operand::kKvLengths] || IsRagged(Operand::kK); }
  bool may_be_uneven() const { return has_uneven_keys() || IsRagged(Operand::kQ); }
  // Drops kDense where it would be luck or untrue: from ragged or paged keys, and a V within K.
  void SettleLayouts();
  // The last dim of Q, K, V, the output or their gradients; 1 for any other operand.
  int Columns(Operand operand) const {
    if (!HasHeadDim(operand)) return 1;
    return Info(operand).width == OperandInfo::Width::kHeadDim ? head_dim : value_dim;
  }
  ElementFormat FormatOf(Operand operand) const {
    return {operands[operand].dtype,
            IsKeyOrValue(operand) ? operands[TokenScalesOf(operand)].dtype : DType::kNone};
  }
  // Q's dtype, unless it lacks the range of K's or V's.
  DType product_dtype() const;
  // What `aligned` promises of an operand's rows, on a device that wants so many bytes. Rows of
  // blocks seldom have that size, so they need only keep the alignment that they would have end to
  // end.
  int AlignmentOf(Operand operand, int bytes) const {
    return IsBlockFormat(operands[operand].dtype) ? std::gcd(RowBytes(operand), bytes) : bytes;
  }
  int RowBytes(Operand operand) const { return FormatOf(operand).BytesOf(Columns(operand)); }
  // Of K and V for one key of one head.
  int key_bytes() const {
    const auto bytes = [&](Operand of) { return RowBytes(of) + RowBytes(TokenScalesOf(of)); };
    return bytes(Operand::kK) + (v_in_k ? 0 : bytes(Operand::kV));
  }
  bool operator==(const AttentionSignature&) const = default;
};

enum class Causal : uint8_t { kNone, kBottomRight, kTopLeft };

inline constexpr int64_t kNoLimit = -1;

// How a batch's sequences differ from its problem's dims, which is zero where they do not. It is no
// part of a key. It only makes the batch on which candidates are timed as uneven as the real one.
struct Spread {
  int32_t sequences = 0;
  int32_t longest_queries = 0;
  int32_t mean_keys = 0;
  int32_t longest_keys = 0;
  bool operator==(const Spread&) const = default;
};

// For a ragged or paged batch, the dims are those of a batch of equal sequences that is about as
// much work. They choose the kernel; its arguments have the true ones.
struct Attention {
  AttentionSignature signature;
  Causal causal = Causal::kNone;
  bool softcap = false;
  bool batch_invariant = false;
  int64_t window_left = kNoLimit;
  int64_t window_right = kNoLimit;
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t page_size = 0;
  const Modifiers* modifiers = nullptr;
  std::array<int32_t, kMostNumbers> numbers{};  // The bits of theirs.
  float visible = 1;  // The share of its squares that a block map shows, where that is known.
  Spread spread;
  int64_t listed_keys = 0;  // The last extent of key_indices.
  // These two are no part of a key either.
  std::optional<int32_t> q_offset;  // If the call gives one number.
  int64_t shared_prefix = 0;

  const TensorType& operator[](Operand operand) const { return signature.operands[operand]; }
  bool operator==(const Attention&) const = default;

  int64_t group() const { return heads / std::max<int64_t>(kv_heads, 1); }
  // The key on the first query's diagonal. One that only the device knows is taken to be the usual.
  int64_t diagonal() const {
    return causal == Causal::kTopLeft ? 0 : q_offset.value_or(keys - queries);
  }
  bool is_even() const { return spread == Spread(); }
  bool has_map() const { return modifiers != nullptr && (*this)[Operand::kBlockMap]; }

  // These are explained in ir/problem/problem.h.
  bool empty() const {
    // The d_bias of a ragged batch has its own extents.
    const bool has_gradients =
        signature.backward &&
        (keys > 0 || (signature.IsRagged(Operand::kQ) && (*this)[Operand::kDBias]));
    return batch == 0 || heads == 0 || (queries == 0 && !has_gradients);
  }
  void Validate() const;
  void SettleAlignment(int bytes);
  DType product_dtype() const { return signature.product_dtype(); }
  double Flops() const;
  double LeastBytes() const;
};

struct KeySpan {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t size() const { return end - begin; }
};

// The keys that causality and the window show to any of the queries from `first` to `last`.
KeySpan VisibleKeys(const Attention& problem, int64_t first, int64_t last);

double VisiblePairs(const Attention& problem);

// Refuses a dtype that the backward pass cannot take for that operand.
void RequireGradient(Operand operand, DType dtype);

// With key_indices, the batch of decode steps that does the same work. Otherwise the problem.
Attention WithListsAsSequences(Attention problem);

}  // namespace jitattn
