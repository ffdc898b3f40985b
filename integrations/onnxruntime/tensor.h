#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "integrations/onnxruntime/api.h"
#include "jitattn/jitattn.h"

namespace jitattn::ort {

using ElementType = ONNXTensorElementDataType;
inline constexpr ElementType kF32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
inline constexpr ElementType kF16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16;
inline constexpr ElementType kBf16 = ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
inline constexpr ElementType kBool = ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
inline constexpr ElementType kInt32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
inline constexpr ElementType kInt64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;

inline bool IsFloat(ElementType type) { return type == kF32 || type == kF16 || type == kBf16; }
int64_t BytesOf(ElementType type);

// The dims of a tensor of heads, which is how Q, K, V, caches and results are all viewed.
enum Dim { kBatch, kHeads, kTokens, kColumns };

using Shape = std::initializer_list<int64_t>;

// A strided view of memory that something else owns. The default one stands for an absent input.
class Tensor {
 public:
  Tensor() = default;
  // Contiguous. The name is for error messages.
  Tensor(const char* name, const void* data, ElementType type, std::span<const int64_t> shape);

  explicit operator bool() const { return name_ != nullptr; }
  const char* name() const { return name_; }
  ElementType type() const { return type_; }
  int rank() const { return rank_; }
  int64_t operator[](int dim) const { return shape_[dim]; }
  int64_t count() const;

  template <typename T = char>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  char* Row(int64_t batch, int64_t head, int64_t token) const {
    return data_ + (batch * strides_[0] + head * strides_[1] + token * strides_[2]) * bytes_;
  }
  int64_t row_bytes() const { return shape_[kColumns] * bytes_; }

  Tensor Slice(int dim, int64_t first, int64_t count) const;
  // Leaves that dim out.
  Tensor Select(int dim, int64_t index) const;
  Tensor Swap(int dim, int other) const;
  // From [B, S, H * D] to [B, H, S, D].
  Tensor SplitHeads(int64_t heads) const;
  // By NumPy's rules.
  Tensor BroadcastTo(Shape shape) const;
  // The reverse: each dim that only repeats an element has a size of 1.
  Tensor Unrepeated() const;

  bool HasShape(Shape shape) const;
  void RequireShape(Shape shape) const;

  // It points into this view.
  DLTensor dlpack() const&;
  DLTensor dlpack() && = delete;

  // "key has the shape [2, 3]"
  friend std::string Text(const Tensor& tensor);

 private:
  static constexpr int kMostDims = 5;

  const char* name_ = nullptr;
  char* data_ = nullptr;
  ElementType type_ = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  int rank_ = 0;
  int64_t bytes_ = 0;
  std::array<int64_t, kMostDims> shape_{}, strides_{};
};

}  // namespace jitattn::ort
