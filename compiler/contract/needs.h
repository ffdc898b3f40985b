// What an operation asks of a chip. Targets and routines see this, and never a Problem.
//
// A block holds some rows, and walks streams past them a few rows at a time. Forward attention
// holds Q and streams K and V; a matmul holds nothing, and streams both its factors.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "compiler/contract/blueprint.h"
#include "support/element_format.h"
#include "support/tensor_type.h"

namespace jitattn {

// What the products with a stream sum over. It may be both.
enum Summed : uint8_t { kOverColumns = 1, kOverRows = 2 };

// See tile::Relay.
inline constexpr int kRelayedRows = 16;
inline constexpr int kRelayedColumns = 32;

// A matrix that a block reads or writes.
struct MatrixNeed {
  enum class Home : uint8_t {
    kTensor,     // Evenly spaced rows of one of the launch's tensors.
    kPages,      // Each row has to be looked up.
    kDirectory,  // One of many tensors that the kernel looks up. It may be narrower than `width`.
  };

  std::string_view name;
  ElementFormat format;
  LayoutClass layout = LayoutClass::kStrided;
  int width = 0;  // The elements in a row.
  Home home = Home::kTensor;
  // Its tensor goes on past its last row, with rows that may hold anything and are not its own.
  bool has_neighbours = false;
  int summed = 0;  // Of a stream.

  DType dtype() const { return format.dtype; }
  bool contiguous_rows() const { return HasContiguousRows(layout); }
};

// For a kernel of several passes, those of the most demanding.
struct Needs {
  std::string_view operation;  // For messages.

  std::vector<MatrixNeed> held;  // The left sides of products, which are read once.
  std::vector<MatrixNeed> streams;
  std::vector<MatrixNeed> results;
  bool nested = false;   // The last stream is the first columns of the first.
  bool aligned = false;  // All their lines keep the target's row_alignment().
  // A pass may stream each held matrix, and hold the stream that has the same place in its list.
  bool swaps_sides = false;
  int numbers_for_a_row = 0;  // The f32s that may come with each row of the first stream.

  // The tiles that are live in the loop.
  std::vector<int> sums;  // The width of each accumulator.
  int intermediates = 0;  // Each is as wide as a step of the streams, and has a few numbers a row.
  bool gathers = false;   // Each element of one of those takes a load of its own.
  bool tiny_factors = false;   // A left side may be far too small for a fixed gain to save it.
  bool wide_range = false;     // A stream may hold what the left side's dtype cannot.
  bool planes_differ = false;  // Each plane of a stream looks up rows of its own.
  bool coarse = false;         // Its products need only be as accurate as bf16's.

  bool calls_device_code = false;
  int argument_bytes = 0;
  bool indexes_arguments = false;  // It reads them at offsets that it works out.

  // What its kernel can do.
  std::vector<Knob> knobs;

  // With nothing held, the first stream is the left side.
  bool streams_left_side() const { return held.empty() && !streams.empty(); }
  const MatrixNeed& left_side() const { return held.empty() ? streams.at(0) : held[0]; }
  // What the streams may be rounded to.
  DType product_dtype() const { return wide_range ? DType::kF32 : left_side().dtype(); }
  // Whether a stream has to go through f32, element by element, to become a side of a product.
  bool Decodes(const MatrixNeed& stream) const {
    return stream.format.has_scales() ||
           (stream.dtype() != product_dtype() && !IsFp8(stream.dtype()));
  }
  // What is held, and then the streams.
  std::vector<MatrixNeed> inputs() const {
    std::vector<MatrixNeed> all = held;
    all.insert(all.end(), streams.begin(), streams.end());
    return all;
  }
  bool AnyStream(auto test) const { return std::ranges::any_of(streams, test); }
  bool paged() const {
    return AnyStream([](const MatrixNeed& each) { return each.home == MatrixNeed::Home::kPages; });
  }
};

}  // namespace jitattn
