#include "node.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace jitattn::ggml {
namespace {

constexpr int64_t kLargestHeadDim = 576;
constexpr int kKnownSources = 6;

int64_t Elements(const ggml_tensor& tensor) {
  return tensor.ne[0] * tensor.ne[1] * tensor.ne[2] * tensor.ne[3];
}

// jitattn counts strides in elements, and a block format's rows start at even addresses.
bool HasWholeStrides(const ggml_tensor& tensor) {
  const Storage storage = *StorageOf(tensor.type);
  const size_t unit = storage.format == JITATTN_FORMAT_NONE ? storage.dtype.bits / 8 : 2;
  return std::ranges::all_of(tensor.nb, [&](size_t bytes) { return bytes % unit == 0; });
}

// Older versions of ggml lack the type.
template <typename Type>
bool IsE4m3(Type type) {
  if constexpr (requires { Type::GGML_TYPE_F8_E4M3; }) return type == Type::GGML_TYPE_F8_E4M3;
  return false;
}

}  // namespace

std::optional<Storage> StorageOf(ggml_type type) {
  constexpr DLDataType kByte = {kDLUInt, 8, 1};
  if (IsE4m3(type)) return Storage{{kDLFloat8_e4m3fn, 8, 1}};
  switch (type) {
    case GGML_TYPE_F32:
      return Storage{{kDLFloat, 32, 1}};
    case GGML_TYPE_F16:
      return Storage{{kDLFloat, 16, 1}};
    case GGML_TYPE_BF16:
      return Storage{{kDLBfloat, 16, 1}};
    case GGML_TYPE_Q8_0:
      return Storage{kByte, JITATTN_FORMAT_Q8_0};
    case GGML_TYPE_Q4_0:
      return Storage{kByte, JITATTN_FORMAT_Q4_0};
    case GGML_TYPE_Q4_1:
      return Storage{kByte, JITATTN_FORMAT_Q4_1};
    case GGML_TYPE_Q5_0:
      return Storage{kByte, JITATTN_FORMAT_Q5_0};
    case GGML_TYPE_Q5_1:
      return Storage{kByte, JITATTN_FORMAT_Q5_1};
    case GGML_TYPE_IQ4_NL:
      return Storage{kByte, JITATTN_FORMAT_IQ4_NL};
    default:
      return std::nullopt;
  }
}

Node::Node(const ggml_tensor& node)
    : out(&node),
      q(node.src[0]),
      k(node.src[1]),
      v(node.src[2]),
      mask(node.src[3]),
      sinks(node.src[4]),
      cells(node.src[5]),
      scale(std::bit_cast<float>(node.op_params[0])),
      max_bias(std::bit_cast<float>(node.op_params[1])),
      softcap(std::bit_cast<float>(node.op_params[2])) {}

const char* ReasonToLeave(const ggml_tensor& tensor) {
  const Node node(tensor);
  // Parameters 3 and 4 are hints, for the precision and the mask's sparsity.
  constexpr int kKnownParameters = 5;
  const auto is_set = [](auto value) { return static_cast<bool>(value); };
  if (std::ranges::any_of(std::span(tensor.src).subspan(kKnownSources), is_set) ||
      std::ranges::any_of(std::span(tensor.op_params).subspan(kKnownParameters), is_set)) {
    return "it has an input or a parameter that this back end does not know";
  }
  if (node.q->type != GGML_TYPE_F32 || tensor.type != GGML_TYPE_F32) return "Q is not f32";
  if (!StorageOf(node.k->type) || !StorageOf(node.v->type)) return "jitattn lacks its KV type";
  if (std::max(node.k->ne[0], node.v->ne[0]) > kLargestHeadDim) return "its head dim is over 576";
  if (Elements(tensor) == 0 || Elements(*node.k) == 0 || node.keys() == 0) return "it is empty";
  if (node.k->ne[1] != node.v->ne[1] || node.k->ne[2] != node.v->ne[2]) {
    return "K and V differ in heads or length";
  }
  if (!HasWholeStrides(*node.q) || !HasWholeStrides(*node.k) || !HasWholeStrides(*node.v)) {
    return "its strides are not whole elements";
  }
  if (!std::isfinite(node.scale) || !std::isfinite(node.softcap)) {
    return "its scale or softcap is not finite";
  }
  if (const ggml_tensor* mask = node.mask) {
    if (mask->type != GGML_TYPE_F16 || mask->ne[0] < node.keys() || mask->ne[1] < node.queries()) {
      return "its mask is not f16, or is too small";
    }
    if (Elements(*mask) > INT32_MAX) return "its mask has 2^31 elements or more";
  }
  return nullptr;
}

}  // namespace jitattn::ggml
