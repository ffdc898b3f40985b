#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "runtime/devices/device.h"
#include "runtime/verify/sample_lengths.h"

namespace jitattn {

// By sequence, head, position and column, however they are stored.
using Index = std::array<int64_t, 4>;

// A made-up tensor on a device. An input's elements are a hash of their positions, so the host can
// know any of them without keeping a copy.
class SampleTensor {
 public:
  struct Form {
    std::string_view name;
    DType dtype;
    Index extents;  // As it is stored.
    Index strides;
    bool aligned = true;
    // For a ragged or paged one: its extents as an Index counts, and where each Index is stored.
    Index shape = extents;
    std::function<Index(Index)> place = nullptr;
    bool logarithms = false;                 // Its errors are absolute, as an LSE's are.
    const SampleLengths* lengths = nullptr;  // If its sequences may have fewer rows than its shape.

    int64_t RowsOf(int64_t sequence) const {
      return lengths != nullptr ? (*lengths)[sequence] : shape[2];
    }
  };
  SampleTensor(Form form, Workbench& bench);

  const Form& form() const { return form_; }
  TensorArg arg() const { return {data_, form_.strides}; }
  // The same tensor, from this element on.
  TensorArg From(const Index& index) const;
  int64_t OffsetOf(const Index& index) const;

  // `value` maps a uniform number from 0 to 1. A block format gets random codes, and scales that
  // give a float's usual size.
  void FillAtRandom(int seed, const std::function<double(double)>& value);
  // Before that. For each offset, `choose` gives the place of one of these, or -1 for a random
  // value.
  void MixIn(std::vector<double> constants, std::function<int(int64_t)> choose);
  // From now on, Row multiplies by this tensor's elements.
  void ScaleRowsBy(const SampleTensor& scales) { row_scales_ = &scales; }
  // With f32 values, by their offsets, which the host then remembers.
  void FillWith(std::vector<float> values);
  // With the bytes that `element` gives for each offset.
  void Fill(const std::function<const void*(int64_t)>& element) const;
  // With NaN.
  void Poison() const;

  double At(const Index& index) const;
  const void* StoredAt(int64_t offset) const;
  // Of a row, from the index's column on. They last until more are asked for.
  std::span<const float> Row(const Index& index, size_t count) const;
  std::span<const float> Row(const Index& index) const { return Row(index, columns()); }
  int64_t columns() const { return ColumnsIn(form_.dtype, form_.shape[3]); }

  int64_t elements() const { return elements_; }
  std::string Download() const;

 private:
  struct Decoded {
    Index index;
    std::vector<float> values;
  };

  void MakeBlocks(int seed);
  size_t PlaceInPalette(int64_t offset) const;

  Form form_;
  const SampleTensor* row_scales_ = nullptr;
  Workbench& bench_;
  int64_t elements_ = 0;
  DeviceMemory memory_;
  char* data_;
  std::string palette_;  // The encoded values that the hash chooses from.
  std::vector<double> decoded_;
  std::vector<double> constants_;  // They follow the random values in the palette.
  std::function<int(int64_t)> choose_;
  std::vector<float> given_;
  mutable std::vector<Decoded> recent_;  // Every query reads the same keys.
};

// Of a dtype's usual size, for a uniform number from 0 to 1.
double TypicalValue(DType dtype, double unit);
// With no gaps. Rows are contiguous only if the class says so.
Index PackedStrides(const Index& extents, LayoutClass layout);

}  // namespace jitattn
