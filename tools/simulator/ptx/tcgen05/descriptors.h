// The descriptors of a tcgen05.mma, which say at run time what other instructions say by modifiers.

#pragma once

#include <cstdint>
#include <optional>

#include "tools/simulator/core/counters.h"
#include "tools/simulator/ptx/instructions/matrix_descriptor.h"
#include "tools/simulator/ptx/instructions/matrix_elements.h"

namespace jitattn::sim::ptx {

enum class ProductKind { kF16, kTf32, kF8 };

struct DescribedProduct {
  struct Factor {
    Element element;
    bool is_mn_major;
    std::optional<MatrixDescriptor> layout;  // An A in tensor memory has none.
  };

  int rows;
  int columns;
  bool negates;
  Factor a;
  Factor b;
};

struct ProductDescriptors {
  ProductKind kind;
  uint32_t instruction;
  std::optional<uint64_t> a;
  uint64_t b;
  int lane;
};

// Checks them, and notes in the counters which variants of the instruction they choose.
DescribedProduct Describe(const ProductDescriptors& descriptors, Counters& counters);

}  // namespace jitattn::sim::ptx
