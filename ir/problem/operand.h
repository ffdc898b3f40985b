// The tensors of attention's two passes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/tensor_type.h"

namespace jitattn {

// Their order is that of a problem's text, which caches store, so a new one goes last.
enum class Operand : uint8_t {
  kQ,
  kK,
  kV,
  kOut,
  kLse,
  kMask,
  kBias,
  kSlopes,
  kSinks,
  kKvLengths,
  kQOffsets,
  kKOffsets,
  kPageTable,
  kQScale,
  kKScale,
  kVScale,
  kOutScale,
  kBlockMap,
  kDOut,
  kDLse,
  kDQ,
  kDK,
  kDV,
  kDBias,
  kDSinks,
  kKTokenScales,
  kVTokenScales,
  kKeyIndices,
  kDiagonal,
  kPrefixOut,
  kPrefixLse,
};

struct OperandInfo {
  // Each is indexed by a prefix of (batch, head, row, column).
  enum class Shape : uint8_t {
    kQueryRows,
    kKeyRows,
    kScores,
    kMap,
    kKeyLists,
    kPerQuery,
    kPerKey,
    kPerHead,
    kPerKvHead,
    kPages,
    kPerSequence,
    kOffsets,
  };
  enum class Width : uint8_t { kNoWidth, kHeadDim, kValueDim };
  enum class Holds : uint8_t {
    kActivations,
    kCached,     // Activations, which may be quantised.
    kGradients,  // In q's dtype.
    kF32,
    kAddends,  // This and the next are of any float dtype.
    kFactors,
    kBools,
    kIndices,  // They say where sequences lie.
    kMapWords,
  };
  enum class Role : uint8_t {
    kInput,
    kResult,  // The forward pass writes it, and the backward pass reads it.
    kGivenGradient,
    kWantedGradient,
    kCarried,  // No caller gives it. It is the result of an earlier part of the same call.
  };

  Operand operand;
  std::string_view name;
  Shape shape;
  Width width;
  Holds holds;
  Role role;
};

inline constexpr auto kOperandInfo = [] {
  using enum Operand;
  using enum OperandInfo::Shape;
  using enum OperandInfo::Width;
  using enum OperandInfo::Holds;
  using enum OperandInfo::Role;
  return std::to_array<OperandInfo>({
      {kQ, "q", kQueryRows, kHeadDim, kActivations, kInput},
      {kK, "k", kKeyRows, kHeadDim, kCached, kInput},
      {kV, "v", kKeyRows, kValueDim, kCached, kInput},
      {kOut, "out", kQueryRows, kValueDim, kActivations, kResult},
      {kLse, "lse", kPerQuery, kNoWidth, kF32, kResult},
      {kMask, "mask", kScores, kNoWidth, kBools, kInput},
      {kBias, "bias", kScores, kNoWidth, kAddends, kInput},
      {kSlopes, "alibi_slopes", kPerHead, kNoWidth, kAddends, kInput},
      {kSinks, "sinks", kPerHead, kNoWidth, kAddends, kInput},
      {kKvLengths, "kv_lengths", kPerSequence, kNoWidth, kIndices, kInput},
      {kQOffsets, "cu_seqlens_q", kOffsets, kNoWidth, kIndices, kInput},
      {kKOffsets, "cu_seqlens_k", kOffsets, kNoWidth, kIndices, kInput},
      {kPageTable, "page_table", kPages, kNoWidth, kIndices, kInput},
      {kQScale, "q_scale", kPerHead, kNoWidth, kFactors, kInput},
      {kKScale, "k_scale", kPerKvHead, kNoWidth, kFactors, kInput},
      {kVScale, "v_scale", kPerKvHead, kNoWidth, kFactors, kInput},
      {kOutScale, "out_scale", kPerHead, kNoWidth, kFactors, kInput},
      {kBlockMap, "block_map", kMap, kNoWidth, kMapWords, kInput},
      {kDOut, "d_out", kQueryRows, kValueDim, kGradients, kGivenGradient},
      {kDLse, "d_lse", kPerQuery, kNoWidth, kF32, kGivenGradient},
      {kDQ, "d_q", kQueryRows, kHeadDim, kGradients, kWantedGradient},
      {kDK, "d_k", kKeyRows, kHeadDim, kGradients, kWantedGradient},
      {kDV, "d_v", kKeyRows, kValueDim, kGradients, kWantedGradient},
      {kDBias, "d_bias", kScores, kNoWidth, kF32, kWantedGradient},
      {kDSinks, "d_sinks", kPerQuery, kNoWidth, kF32, kWantedGradient},
      {kKTokenScales, "k_token_scales", kPerKey, kNoWidth, kFactors, kInput},
      {kVTokenScales, "v_token_scales", kPerKey, kNoWidth, kFactors, kInput},
      {kKeyIndices, "key_indices", kKeyLists, kNoWidth, kIndices, kInput},
      {kDiagonal, "q_offset", kPerSequence, kNoWidth, kIndices, kInput},
      {kPrefixOut, "prefix_out", kQueryRows, kValueDim, kF32, kCarried},
      {kPrefixLse, "prefix_lse", kPerQuery, kNoWidth, kF32, kCarried},
  });
}();

inline constexpr auto kOperands = [] {
  std::array<Operand, kOperandInfo.size()> operands{};
  for (size_t i = 0; i < operands.size(); ++i) {
    operands[i] = kOperandInfo[i].operand;
    if (operands[i] != static_cast<Operand>(i)) throw "kOperandInfo must follow Operand's order";
  }
  return operands;
}();

inline constexpr std::array kMainOperands = {Operand::kQ, Operand::kK, Operand::kV, Operand::kOut};

constexpr const OperandInfo& Info(Operand operand) {
  return kOperandInfo[static_cast<size_t>(operand)];
}
constexpr std::string_view Name(Operand operand) { return Info(operand).name; }

constexpr int Rank(Operand operand) {
  using enum OperandInfo::Shape;
  switch (Info(operand).shape) {
    case kQueryRows:
    case kKeyRows:
    case kScores:
    case kMap:
    case kKeyLists:
      return 4;
    case kPerQuery:
    case kPerKey:
      return 3;
    case kPerHead:
    case kPerKvHead:
    case kPages:
      return 2;
    case kPerSequence:
    case kOffsets:
      break;
  }
  return 1;
}

constexpr bool IsGradient(Operand operand) {
  const OperandInfo::Role role = Info(operand).role;
  return role == OperandInfo::Role::kGivenGradient || role == OperandInfo::Role::kWantedGradient;
}
constexpr bool HasHeadDim(Operand operand) {
  return Info(operand).width != OperandInfo::Width::kNoWidth;
}
constexpr bool IsIndex(Operand operand) {
  return Info(operand).holds == OperandInfo::Holds::kIndices;
}
constexpr bool IsPerQuery(Operand operand) {
  return Info(operand).shape == OperandInfo::Shape::kPerQuery;
}
constexpr bool IsPerScore(Operand operand) {
  return Info(operand).shape == OperandInfo::Shape::kScores;
}
constexpr bool HasKeyRows(Operand operand) {
  return Info(operand).shape == OperandInfo::Shape::kKeyRows;
}
constexpr bool IsPerKey(Operand operand) {
  return Info(operand).shape == OperandInfo::Shape::kPerKey;
}
constexpr bool IsCarried(Operand operand) {
  return Info(operand).role == OperandInfo::Role::kCarried;
}
// Whether its rows lie as those of K do.
constexpr bool FollowsKeys(Operand operand) { return HasKeyRows(operand) || IsPerKey(operand); }
// Of K or V.
constexpr Operand TokenScalesOf(Operand operand) {
  return operand == Operand::kK ? Operand::kKTokenScales : Operand::kVTokenScales;
}
constexpr bool IsMaskOrBias(Operand operand) { return IsPerScore(operand) && !IsGradient(operand); }
constexpr bool IsKeyOrValue(Operand operand) { return HasKeyRows(operand) && !IsGradient(operand); }
// Whether a caller may leave out its leading dims, or give 1 for any.
constexpr bool Broadcasts(Operand operand) {
  using enum OperandInfo::Shape;
  const OperandInfo::Shape shape = Info(operand).shape;
  return IsMaskOrBias(operand) || shape == kPerHead || shape == kPerKvHead || shape == kKeyLists ||
         operand == Operand::kDiagonal;
}

std::optional<Operand> FindOperand(std::string_view name);

// In words, for messages.
std::string_view AllowedDTypes(Operand operand);
std::string_view AllowedDTypes(OperandInfo::Holds holds);
bool Allows(OperandInfo::Holds holds, DType dtype);
// Why the operand cannot have this dtype, or nothing if it can.
std::optional<std::string> WhyNotDType(Operand operand, DType dtype);

// The most specific class that these strides satisfy, of those that are tracked for the operand.
LayoutClass ClassifyLayout(Operand operand, int64_t rows, int64_t columns, int64_t row_stride,
                           int64_t column_stride);

template <typename T>
struct PerOperand : std::array<T, kOperands.size()> {
  T& operator[](Operand operand) { return this->data()[static_cast<size_t>(operand)]; }
  const T& operator[](Operand operand) const { return this->data()[static_cast<size_t>(operand)]; }
};

}  // namespace jitattn
