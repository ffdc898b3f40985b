#include "compiler/kernels/steps/argument_reader.h"

#include "compiler/tile/convert.h"

#include "compiler/launch/common_args.h"

namespace jitattn::kernels {

using tile::Expr;

tile::Matrix Tensor::Head(const Expr& batch, const Expr& head) const {
  const Expr offset = batch * strides[0] + head * strides[1];
  return {.data = Advance(data, offset * SizeOf(dtype)),
          .dtype = dtype,
          .columns = {0, columns},
          .row_stride = strides[2],
          .column_stride = strides[3],
          .place = {Select(strides[0] == 0, 0, batch), Select(strides[1] == 0, 0, head)}};
}

Expr Tensor::Index(const Expr& row, const Expr& column) const {
  return LoadConstant({tile::StorageOf(dtype)}, Head(row, column).data);
}

Expr Tensor::CheckedIndex(const Expr& most, const Expr& row, const Expr& column) const {
  const Expr value = Index(row, column);
  return Select((value >= 0) & (value <= most), Cast(value, tile::Scalar::kI32), -1);
}

Expr Divider::Quotient(const Expr& n) const {
  const Expr product =
      ZeroExtend(n, tile::Scalar::kI64) * ZeroExtend(multiplier, tile::Scalar::kI64);
  return Cast(product >> shift, tile::Scalar::kI32);
}

Divider ArgumentReader::ReadDivisor(size_t offset) const {
  return {Integer(offset + offsetof(Divisor, value)),
          Integer(offset + offsetof(Divisor, multiplier)),
          Integer(offset + offsetof(Divisor, shift))};
}

Expr ArgumentReader::Field(tile::Type type, size_t offset) const {
  const Expr address = Advance(address_, static_cast<int>(offset));
  return type.scalar == tile::Scalar::kPointer ? target_.LoadPointer(address) : Load(type, address);
}

Tensor ArgumentReader::ReadTensor(size_t offset, const TensorType& type, int rank,
                                  int columns) const {
  Tensor tensor{type.dtype, columns, Pointer(offset + offsetof(TensorArg, data))};
  for (int i = 0; i < rank; ++i) {
    tensor.strides[i] =
        Field(tile::kI64, offset + offsetof(TensorArg, strides) + i * sizeof(int64_t));
  }
  if (type.contiguous_rows()) tensor.strides[3] = 1;
  if (type.layout == LayoutClass::kDense)
    tensor.strides[2] = static_cast<int>(StoredWidth(type.dtype, columns));
  if (type.layout == LayoutClass::kSharedRow) tensor.strides[2] = 0;
  return tensor;
}

}  // namespace jitattn::kernels
