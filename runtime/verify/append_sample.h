#pragma once

#include "runtime/verify/sample.h"

namespace jitattn {

// Each sequence starts empty and fills one page, so that all of the pool is written.
class AppendSample final : public Sample {
 public:
  AppendSample(const Append& problem, Workbench& bench);

  int64_t WorkOfARow() const override;
  double WorkOfEveryRow() const override { return 4 * problem_.Flops(); }
  void Expect(int64_t count, ExpectedRows& rows) const override;
  void ExpectAt(size_t output, const Index& index, ExpectedRows& rows) const override;
  double Noise(size_t /*output*/) const override { return 0; }

 private:
  int64_t PageOf(int64_t sequence) const;
  std::vector<double> Unrounded(const appended::Side& side, const Index& row) const;

  const Append& problem_ = std::get<Append>(any_problem_);
  std::array<std::optional<SampleTensor>, appended::kTensors.size()> tensors_;
  std::vector<int> written_;  // As outputs().
};

}  // namespace jitattn
