#include "ir/problem/append.h"

#include "ir/problem/limits.h"

namespace jitattn {

using enum appended::Tensor;
using appended::kSides;
using appended::kTensors;

int AppendSignature::Columns(int tensor) const {
  if (tensor == kK || tensor == kKPages) return head_dim;
  if (tensor == kV || tensor == kVPages) return value_dim;
  return tensor == kCos || tensor == kSin ? rotary_dim / 2 : 1;
}

void AppendSignature::Validate() const {
  for (size_t i = 0; i < kTensors.size(); ++i) {
    Require(dtypes[i] == DType::kNone || Allows(kTensors[i].holds, dtypes[i]), "{} is {}; use {}",
            kTensors[i].name, Name(dtypes[i]), AllowedDTypes(kTensors[i].holds));
  }
  for (const appended::Tensor tensor : {kK, kKPages, kKvLengths})
    Require(Has(tensor), "{} is required", kTensors[tensor].name);
  Require(Has(kV) == Has(kVPages) && (Has(kV) || !(Has(kVTokenScales) || Has(kVScale))),
          "give both of v and v_pages, or neither and none of their scales");
  for (const appended::Side& side : kSides) {
    if (!Has(side.source)) continue;
    const std::string_view name = kTensors[side.source].name;
    const int columns = Columns(side.source);
    Require(columns >= 1 && columns <= kMaxHeadDim, "{} has head dim {}; use 1 to {}", name,
            columns, kMaxHeadDim);
    Require(dtypes[side.pages] != DType::kI8 || Has(side.token_scales), "{} is i8, which needs {}",
            kTensors[side.pages].name, kTensors[side.token_scales].name);
    ValidateCacheFormat(name, FormatOf(side), columns);
    Require(!IsFp8(dtypes[side.token_scales]), "{} is {}; use f32, f16 or bf16",
            kTensors[side.token_scales].name, Name(dtypes[side.token_scales]));
  }
  Require(Has(kCos) == Has(kSin), "give both of rotary_cos and rotary_sin, or neither");
  Require(Has(kCos) == (rotary_dim > 0) && rotary_dim % 2 == 0 && rotary_dim <= head_dim,
          "the rotary embedding turns {} columns; use an even number from 2 to k's head dim, {}",
          rotary_dim, head_dim);
  Require(!interleaved || (Has(kCos) && head_dim % 2 == 0),
          "rotary_interleaved needs rotary_cos, rotary_sin and an even head dim");
}

void Append::Validate() const {
  CheckedExtent("the batch", batch);
  CheckedExtent("k's head count", heads);
  CheckedExtent("k's length", rows);
  Require(1.0 * batch * heads * rows <= kMaxExtent,
          "{} tokens of {} heads are more than {} rows; append them in several calls", batch * rows,
          heads, kMaxExtent);
  signature.Validate();
}

void Append::SettleAlignment(int bytes) {
  if (bytes == 1) signature.aligned = true;
  for (const appended::Tensor tensor : {kK, kV, kKPages, kVPages}) {
    const DType dtype = signature.dtypes[tensor];
    if (!IsBlockFormat(dtype) && signature.Columns(tensor) * SizeOf(dtype) % bytes != 0)
      signature.aligned = false;
  }
}

double Append::LeastBytes() const {
  int64_t bytes = 0;
  for (const appended::Tensor tensor : {kK, kV, kKPages, kVPages, kKTokenScales, kVTokenScales})
    bytes += ElementFormat(signature.dtypes[tensor]).BytesOf(signature.Columns(tensor));
  return 1.0 * batch * heads * rows * bytes;
}

}  // namespace jitattn
