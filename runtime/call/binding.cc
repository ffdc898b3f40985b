#include "runtime/call/binding.h"

#include <limits>

#include <absl/strings/str_join.h>

#include <cmath>

#include <jitattn/jitattn.h>

#include "support/dlpack.h"
#include "support/error.h"

namespace jitattn {
namespace {

std::string Describe(std::span<const int64_t> dims) {
  return "[" + absl::StrJoin(dims, ", ") + "]";
}
std::string ShapeOf(const DLTensor& tensor) {
  return Describe({tensor.shape, static_cast<size_t>(tensor.ndim)});
}

}  // namespace

// Pinned memory is host memory, and managed memory belongs to its GPU.
DLDevice Home(DLDevice device) {
  const DLDeviceType type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return {kDLCPU, 0};
  return {type == kDLCUDAManaged ? kDLCUDA : type, device.device_id};
}

DType DTypeOf(Operand operand, const DLTensor& tensor) {
  const DLDataType type = tensor.dtype;
  // Before DLPack had a bool, masks came as bytes.
  if (operand == Operand::kMask && type.code == kDLUInt && type.bits == 8 && type.lanes == 1) {
    return DType::kBool;
  }
  return DTypeOf(Name(operand), tensor, AllowedDTypes(operand));
}

DType DTypeOf(std::string_view name, const DLTensor& tensor, std::string_view allowed) {
  const DLDataType type = tensor.dtype;
  const DType dtype = FromDLPack(type);
  if (dtype != DType::kNone) return dtype;
  constexpr std::array kKinds = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  Refuse("{} has the unsupported dtype {}{}{}; use {}", name,
         type.code < kKinds.size() ? kKinds[type.code] : "float", type.bits,
         type.code < kKinds.size() && type.lanes == 1
             ? ""
             : Format(" (DLPack code {}, {} lanes)", type.code, type.lanes),
         allowed);
}

DType CachedDTypeOf(std::string_view name, std::string_view side, const DLTensor& tensor,
                    int32_t format) {
  Require(format >= 0 && format < std::ssize(kBlockFormats),
          "{}_format is {}; use a JITATTN_FORMAT_ constant", side, format);
  if (format == JITATTN_FORMAT_NONE)
    return DTypeOf(name, tensor, AllowedDTypes(OperandInfo::Holds::kCached));
  const DLDataType type = tensor.dtype;
  Require(type.code == kDLUInt && type.bits == 8 && type.lanes == 1,
          "{}_format is {}, so {} must be uint8, with a row's bytes as its last dim", side,
          Name(kBlockFormats[format]), name);
  return kBlockFormats[format];
}

int16_t HeadDim(std::string_view name, const DLTensor& tensor, DType dtype) {
  const int64_t width = tensor.shape[tensor.ndim - 1];
  const int64_t dim = ColumnsIn(dtype, width);
  Require(StoredWidth(dtype, dim) == width,
          "{} has rows of {} bytes, but {} takes {} bytes for each {} elements", name, width,
          Name(dtype), Info(dtype).block.bytes(), kBlockElements);
  Require(dim >= 1 && dim <= kMaxHeadDim, "{} has head dim {}; use 1 to {}", name, dim,
          kMaxHeadDim);
  return dim;
}

void CheckBlockLayout(std::string_view name, const TensorArg& tensor, DType dtype) {
  if (!IsBlockFormat(dtype)) return;
  const auto [entries, heads, rows, columns] = tensor.strides;
  Require(columns == 1, "{} is {}, so the bytes of each row must be adjacent", name, Name(dtype));
  Require(((reinterpret_cast<intptr_t>(tensor.data) | entries | heads | rows) & 1) == 0,
          "{} is {}, so each row must start at an even address", name, Name(dtype));
}

float Finite(std::string_view name, double value) {
  Require(std::abs(value) <= std::numeric_limits<float>::max(), "{} is {}; use a finite f32", name,
          value);
  return value;
}

double OrOne(std::string_view name, double value) {
  Finite(name, value);
  return value == 0 ? 1 : value;
}

void CheckHeader(std::string_view name, const DLTensor& tensor, std::string_view first_name,
                 const DLTensor& first) {
  Require(tensor.ndim >= 0 && tensor.ndim <= 64 && (tensor.ndim == 0 || tensor.shape != nullptr),
          "{} has {} dims or no shape; it is not a valid DLTensor", name, tensor.ndim);
  // The sum would pass for an address.
  Require(tensor.data != nullptr || tensor.byte_offset == 0 ||
              std::ranges::count(std::span(tensor.shape, tensor.ndim), 0) > 0,
          "{} has no data, but a byte_offset of {}", name, tensor.byte_offset);
  const DLDevice here = Home(tensor.device);
  const DLDevice there = Home(first.device);
  Require(here.device_type == there.device_type && here.device_id == there.device_id,
          "{} is on device {}:{} but {} is on {}:{} (DLPack type:index); put them together", name,
          static_cast<int>(here.device_type), here.device_id, first_name,
          static_cast<int>(there.device_type), there.device_id);
}

void Arrangement::RefuseRank(std::string_view name, const DLTensor& tensor) const {
  Refuse("{} has shape {}; use {} dim{}: {}", name, ShapeOf(tensor), dims.size(),
         dims.size() == 1 ? "" : "s", names);
}

TensorArg Bind(std::string_view name, const DLTensor& tensor, const Arrangement& arrangement,
               const std::array<int64_t, 4>& extents) {
  const auto& [dims, names, broadcasts] = arrangement;
  const int missing = std::ssize(dims) - tensor.ndim;
  const auto mismatch = [&] {
    std::vector<int64_t> wanted;
    for (const int dim : dims) wanted.push_back(extents[dim]);
    Refuse("{} has shape {}; use {}{}", name, ShapeOf(tensor), Describe(wanted),
           broadcasts ? " or a shape that broadcasts to it" : "");
  };
  if (missing < 0 || (missing > 0 && !broadcasts)) mismatch();

  TensorArg arg{StartOf(tensor)};
  double contiguous = 1;
  double reach = 0;
  for (int i = tensor.ndim - 1; i >= 0; --i) {
    const int64_t extent = tensor.shape[i];
    if (extent != extents[dims[missing + i]] && !(broadcasts && extent == 1)) mismatch();
    const double stride = tensor.strides != nullptr ? tensor.strides[i] : contiguous;
    contiguous *= extent;
    if (extent <= 1) continue;
    reach += std::abs(stride) * (extent - 1) * tensor.dtype.bits / 8;
    if (reach >= 0x1p53)
      Refuse("{} of shape {} has strides that overflow the address space", name, ShapeOf(tensor));
    arg.strides[dims[missing + i]] = stride;
  }
  return arg;
}

}  // namespace jitattn
