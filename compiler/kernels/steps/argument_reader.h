#pragma once

#include <array>

#include "compiler/tile/matrix.h"
#include "support/tensor_type.h"

namespace jitattn::kernels {

// A TensorArg, as a kernel sees it.
struct Tensor {
  // One head, with no range of rows yet.
  tile::Matrix Head(const tile::Expr& batch, const tile::Expr& head) const;

  // An integer of a tensor of rank 1 or 2, as it is stored.
  tile::Expr Index(const tile::Expr& row, const tile::Expr& column = 0) const;
  // The same as an i32, or -1 if it lies outside [0, most].
  tile::Expr CheckedIndex(const tile::Expr& most, const tile::Expr& row,
                          const tile::Expr& column = 0) const;

  DType dtype = DType::kNone;
  int columns = 1;
  tile::Expr data;
  std::array<tile::Expr, 4> strides;  // Static where its type has them.
};

// A Divisor, likewise.
struct Divider {
  tile::Expr Quotient(const tile::Expr& n) const;
  tile::Expr Remainder(const tile::Expr& n) const { return n - Quotient(n) * value; }

  tile::Expr value, multiplier, shift;
};

// Reads the kernel's one argument, by the offsets of its fields.
class ArgumentReader {
 public:
  ArgumentReader(tile::Primitives& target, const tile::Expr& address)
      : target_(target), address_(address) {}

  tile::Expr Field(tile::Type type, size_t offset) const;
  tile::Expr Integer(size_t offset) const { return Field(tile::kI32, offset); }
  tile::Expr Pointer(size_t offset) const { return Field({tile::Scalar::kPointer}, offset); }
  Divider ReadDivisor(size_t offset) const;
  Tensor ReadTensor(size_t offset, const TensorType& type, int rank, int columns = 1) const;

 private:
  tile::Primitives& target_;
  tile::Expr address_;
};

}  // namespace jitattn::kernels
