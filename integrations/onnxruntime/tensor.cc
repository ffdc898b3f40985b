#include "integrations/onnxruntime/tensor.h"

#include <algorithm>
#include <utility>

namespace jitattn::ort {
namespace {

DLDataType DlpackTypeOf(ElementType type) {
  if (type == kF32) return {kDLFloat, 32, 1};
  if (type == kF16) return {kDLFloat, 16, 1};
  if (type == kBf16) return {kDLBfloat, 16, 1};
  if (type == kBool) return {kDLBool, 8, 1};
  if (type == kInt32) return {kDLInt, 32, 1};
  if (type == kInt64) return {kDLInt, 64, 1};
  Reject("ONNX's element type ", static_cast<int>(type), " is not supported");
}

std::string TextOfShape(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + Text(size);
  return "[" + text + "]";
}

}  // namespace

int64_t BytesOf(ElementType type) { return DlpackTypeOf(type).bits / 8; }

Tensor::Tensor(const char* name, const void* data, ElementType type, std::span<const int64_t> shape)
    : name_(name),
      data_(static_cast<char*>(const_cast<void*>(data))),
      type_(type),
      rank_(shape.size()),
      bytes_(BytesOf(type)) {
  Require(rank_ <= kMostDims, name, " has ", rank_, " dims, which is too many");
  int64_t stride = 1;
  for (int dim = rank_ - 1; dim >= 0; --dim) {
    shape_[dim] = shape[dim];
    strides_[dim] = stride;
    stride *= shape[dim];
  }
}

int64_t Tensor::count() const {
  int64_t count = 1;
  for (int dim = 0; dim < rank_; ++dim) count *= shape_[dim];
  return count;
}

Tensor Tensor::Slice(int dim, int64_t first, int64_t count) const {
  if (!*this) return {};
  Tensor view = *this;
  if (data_ != nullptr) view.data_ += first * strides_[dim] * bytes_;
  view.shape_[dim] = count;
  return view;
}

Tensor Tensor::Select(int dim, int64_t index) const {
  Tensor view = Slice(dim, index, 1);
  for (--view.rank_; dim < view.rank_; ++dim) view = view.Swap(dim, dim + 1);
  return view;
}

Tensor Tensor::Swap(int dim, int other) const {
  Tensor view = *this;
  std::swap(view.shape_[dim], view.shape_[other]);
  std::swap(view.strides_[dim], view.strides_[other]);
  return view;
}

Tensor Tensor::SplitHeads(int64_t heads) const {
  Require(rank_ == 3, *this, ", but must have 3 dims");
  Require(heads > 0 && shape_[2] % heads == 0, *this, ", whose last dim does not divide into ",
          heads, " heads");
  const int64_t columns = shape_[2] / heads;
  Tensor view = *this;
  view.rank_ = 4;
  view.shape_ = {shape_[0], heads, shape_[1], columns};
  view.strides_ = {strides_[0], columns * strides_[2], strides_[1], strides_[2]};
  return view;
}

Tensor Tensor::BroadcastTo(Shape shape) const {
  if (!*this) return {};
  Tensor view(name_, data_, type_, shape);
  bool fits = rank_ <= view.rank_;
  for (int to = 0, from = rank_ - view.rank_; to < view.rank_; ++to, ++from) {
    const bool repeats = from < 0 || shape_[from] == 1;
    fits = fits && (repeats || shape_[from] == view.shape_[to]);
    view.strides_[to] = repeats ? 0 : strides_[from];
  }
  if (!fits) Reject(*this, ", which does not broadcast to ", TextOfShape(shape));
  return view;
}

Tensor Tensor::Unrepeated() const {
  Tensor view = *this;
  for (int dim = 0; dim < rank_; ++dim) {
    if (strides_[dim] == 0) view.shape_[dim] = std::min<int64_t>(shape_[dim], 1);
  }
  return view;
}

bool Tensor::HasShape(Shape shape) const {
  return std::ranges::equal(shape, std::span(shape_.data(), rank_));
}

void Tensor::RequireShape(Shape shape) const {
  if (!HasShape(shape)) Reject(*this, ", but must have ", TextOfShape(shape));
}

DLTensor Tensor::dlpack() const& {
  if (!*this) return {};
  return {.data = data_,
          .device = {kDLCPU, 0},
          .ndim = rank_,
          .dtype = DlpackTypeOf(type_),
          .shape = const_cast<int64_t*>(shape_.data()),
          .strides = const_cast<int64_t*>(strides_.data())};
}

std::string Text(const Tensor& tensor) {
  return std::string(tensor.name_) + " has the shape " +
         TextOfShape(std::span(tensor.shape_.data(), tensor.rank_));
}

}  // namespace jitattn::ort
