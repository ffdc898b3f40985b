// Writes new tokens' keys and values into a paged cache.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "ir/problem/operand.h"
#include "support/element_format.h"

namespace jitattn {

// Its tensors. They are plain numbers, since they index several arrays.
namespace appended {
enum Tensor : uint8_t {
  kK,
  kV,
  kKPages,
  kVPages,
  kKTokenScales,
  kVTokenScales,
  kKScale,
  kVScale,
  kPageTable,
  kKvLengths,
  kOffsets,
  kCos,
  kSin,
};

struct TensorInfo {
  std::string_view name;
  OperandInfo::Holds holds;
  int rank;
  bool written = false;
};

inline constexpr auto kTensors = [] {
  using enum OperandInfo::Holds;
  return std::to_array<TensorInfo>({
      {"k", kActivations, 4},
      {"v", kActivations, 4},
      {"k_pages", kCached, 4, true},
      {"v_pages", kCached, 4, true},
      {"k_token_scales", kActivations, 3, true},
      {"v_token_scales", kActivations, 3, true},
      {"k_scale", kFactors, 2},
      {"v_scale", kFactors, 2},
      {"page_table", kIndices, 2},
      {"kv_lengths", kIndices, 1},
      {"cu_seqlens", kIndices, 1},
      {"rotary_cos", kFactors, 4},
      {"rotary_sin", kFactors, 4},
  });
}();

// The tensors of the keys, or those of the values.
struct Side {
  Tensor source;
  Tensor pages;
  Tensor token_scales;
  Tensor scale;
};
inline constexpr std::array<Side, 2> kSides = {
    {{kK, kKPages, kKTokenScales, kKScale}, {kV, kVPages, kVTokenScales, kVScale}}};
}  // namespace appended

struct AppendSignature {
  std::array<DType, appended::kTensors.size()> dtypes{};  // kNone for one that is absent.
  bool interleaved = false;  // The rotary embedding turns neighbours, and not the two halves.
  bool contiguous = true;    // Of the rows of every tensor of rank 4.
  bool aligned = true;       // The rows of plain K, V and pages keep the device's alignment.
  int16_t head_dim = 0;
  int16_t value_dim = 0;
  int16_t rotary_dim = 0;  // The columns of K that are turned.

  bool Has(int tensor) const { return dtypes[tensor] != DType::kNone; }
  // The elements in a row of a tensor of rank 4, and 1 for any other.
  int Columns(int tensor) const;
  ElementFormat FormatOf(const appended::Side& side) const {
    return {dtypes[side.pages], dtypes[side.token_scales]};
  }
  void Validate() const;
  bool operator==(const AppendSignature&) const = default;
};

struct Append {
  AppendSignature signature;
  int64_t batch = 1;  // A ragged batch counts as one sequence.
  int64_t heads = 1;
  int64_t rows = 1;  // The new tokens of a sequence.

  bool operator==(const Append&) const = default;

  // These are explained in ir/problem/problem.h.
  bool empty() const { return batch == 0 || heads == 0 || rows == 0; }
  void Validate() const;
  void SettleAlignment(int bytes);
  DType product_dtype() const { return DType::kF32; }
  double Flops() const {
    return 1.0 * batch * heads * rows * (signature.head_dim + signature.value_dim);
  }
  double LeastBytes() const;
};

}  // namespace jitattn
