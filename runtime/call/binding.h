// From one of the caller's tensors to a kernel's view of it.
#pragma once

#include <dlpack/dlpack.h>

#include <cstring>
#include <numeric>
#include <span>
#include <string_view>

#include "compiler/launch/attention_args.h"

namespace jitattn {

DLDevice Home(DLDevice device);
// Refuses a dtype that we lack, saying which are `allowed`.
DType DTypeOf(std::string_view name, const DLTensor& tensor, std::string_view allowed);
DType DTypeOf(Operand operand, const DLTensor& tensor);
// The same for keys or values. `side` is "k" or "v", and `format` is a JITATTN_FORMAT_ constant.
DType CachedDTypeOf(std::string_view name, std::string_view side, const DLTensor& tensor,
                    int32_t format);
// In elements, whatever the format.
int16_t HeadDim(std::string_view name, const DLTensor& tensor, DType dtype = DType::kNone);
// A kernel reads the blocks of a format as adjacent 16-bit words.
void CheckBlockLayout(std::string_view name, const TensorArg& tensor, DType dtype);
// One integer of a tensor on the host.
inline int64_t IndexAt(const TensorArg& tensor, DType dtype, const std::array<int64_t, 4>& index) {
  const int64_t offset =
      std::inner_product(index.begin(), index.end(), tensor.strides.begin(), int64_t{0});
  const char* entry = static_cast<const char*>(tensor.data) + offset * SizeOf(dtype);
  int32_t narrow = 0;
  int64_t wide = 0;
  dtype == DType::kI32 ? std::memcpy(&narrow, entry, sizeof narrow)
                       : std::memcpy(&wide, entry, sizeof wide);
  return wide + narrow;
}

// A scale that is given as a number, where zero means 1.
double OrOne(std::string_view name, double value);
float Finite(std::string_view name, double value);

// Refuses what is not a tensor, or is not on the device of `first`.
void CheckHeader(std::string_view name, const DLTensor& tensor, std::string_view first_name,
                 const DLTensor& first);

// An empty tensor may have an offset and no data.
inline void* StartOf(const DLTensor& tensor) {
  return tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
}

// How the caller orders a tensor's dims. Inline, since every call builds a dozen.
struct Arrangement {
  static Arrangement OfRows(bool ragged) {
    static constexpr std::array kRagged = {2, 1, 3};
    if (ragged) return {kRagged, "[tokens, heads, head dim]"};
    return {kInOrder, "[batch, heads, length, head dim]"};
  }
  static Arrangement OfLses(bool ragged) {
    if (ragged) return {std::span(kInOrder).subspan(1, 2), "[heads, tokens]"};
    return {std::span(kInOrder).first(3), "[batch, heads, length]"};
  }
  static Arrangement OfPages() {
    static constexpr std::array kPaged = {0, 2, 1, 3};
    return {kPaged, "[pages, page size, heads, head dim]"};
  }
  static Arrangement OfMatrix() { return {std::span(kInOrder).last(2), "[rows, columns]"}; }
  static Arrangement Of(const AttentionSignature& signature, Operand operand) {
    if (IsPerKey(operand)) return Of(signature, Operand::kK).WithoutColumns();
    if (signature.IsPaged(operand)) return OfPages();
    if (operand == Operand::kKeyIndices) {
      const bool ragged = signature.IsRagged(operand);
      return {OfRows(ragged).dims,
              ragged ? "[tokens, 1 or KV heads, n]" : "[batch, 1 or KV heads, queries, n]", true};
    }
    if (HasHeadDim(operand)) return OfRows(signature.IsRagged(operand));
    if (IsPerQuery(operand)) return OfLses(signature.IsRagged(operand));
    return {std::span(kInOrder).first(Rank(operand)),
            operand == Operand::kPageTable ? "[batch, pages of a sequence]" : "[batch + 1]",
            Broadcasts(operand)};
  }

  Arrangement WithoutColumns() const { return {dims.first(dims.size() - 1)}; }
  void RequireRank(std::string_view name, const DLTensor& tensor) const {
    if (tensor.ndim != std::ssize(dims)) RefuseRank(name, tensor);
  }
  [[noreturn]] void RefuseRank(std::string_view name, const DLTensor& tensor) const;

  // Along (batch, head, row, column); 1 along a dim that it lacks.
  int64_t Extent(const DLTensor& tensor, int dim) const {
    const int64_t from_end = dims.end() - std::ranges::find(dims, dim);
    return from_end > 0 && from_end <= tensor.ndim ? tensor.shape[tensor.ndim - from_end] : 1;
  }

  static constexpr std::array kInOrder = {0, 1, 2, 3};

  std::span<const int> dims;  // Which of those each of the caller's is.
  std::string_view names;
  bool broadcasts = false;
};

// Lines the tensor's dims up with the last of those wanted, as NumPy does.
TensorArg Bind(std::string_view name, const DLTensor& tensor, const Arrangement& arrangement,
               const std::array<int64_t, 4>& extents);

}  // namespace jitattn
