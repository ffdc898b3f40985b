#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/verify/outputs.h"

namespace jitattn {

// Of the reference's rows of the output. NaN if any is not finite.
struct Accuracy {
  double largest_error = 0;
  double correlation = 0;  // Pearson's. NaN if either side is constant.
};

// Judges a kernel's outputs by the rows that a sample expects.
class Reference {
 public:
  // With about so many rows.
  Reference(const Sample& sample, int64_t rows);
  // With every row.
  Reference(const Sample& sample, ExpectedRows rows)
      : sample_(sample), every_row_(true), rows_(std::move(rows)) {}

  // Whether WhyWrong judges every row.
  bool is_whole() const { return every_row_ || adopted_; }
  // Adds the rows on which two kernels differ most, if that is by more than rounding explains.
  void AddDisputedRows(const Outputs& one, const Outputs& other);
  // Takes these outputs for the right ones. It cannot evaluate DeviceCode.
  void Adopt(Outputs outputs);

  std::optional<std::string> WhyWrong(const Outputs& got) const;
  Accuracy Measure(const Outputs& got) const;

 private:
  const SampleTensor::Form& FormOf(size_t output) const {
    return sample_.outputs()[output]->form();
  }
  std::optional<std::string> WhyOff(const ExpectedRow& row, const Outputs& got) const;
  std::optional<std::string> WhyUnlikeAdopted(const Outputs& got) const;

  const Sample& sample_;
  const bool every_row_;
  ExpectedRows rows_;
  std::optional<Outputs> adopted_;
};

}  // namespace jitattn
