#pragma once

#include <cstdint>

#include "support/dtype.h"

namespace jitattn {

// How a matrix's elements are stored. compiler/tile/formats.h reads them.
struct ElementFormat {
  constexpr ElementFormat(DType stored = DType::kNone, DType scales = DType::kNone)
      : dtype(stored), row_scales(scales) {}

  // Without the row's scale.
  constexpr int64_t BytesOf(int64_t count) const {
    return StoredWidth(dtype, count) * SizeOf(dtype);
  }
  constexpr bool has_scales() const { return IsBlockFormat(dtype) || row_scales != DType::kNone; }
  bool operator==(const ElementFormat&) const = default;

  DType dtype;
  DType row_scales;  // If each row is multiplied by a number that is stored apart.
};

}  // namespace jitattn
