#pragma once

#include "runtime/verify/definition.h"
#include "runtime/verify/sample.h"

namespace jitattn {

class AttentionSample final : public Sample {
 public:
  AttentionSample(const Attention& problem, Workbench& bench);

  // Made-up tables would give a block map of no particular density. These have one that shows the
  // problem's share.
  KernelArgs timed_args() const override;
  int64_t WorkOfARow() const override;
  double WorkOfEveryRow() const override;
  void Expect(int64_t count, ExpectedRows& rows) const override;
  void ExpectAt(size_t output, const Index& index, ExpectedRows& rows) const override;
  double Noise(size_t output) const override;

  // In float64.
  std::vector<float> TrueLses() const;
  // These replace the made-up LSEs of a backward pass: by those given, or by those that a forward
  // kernel writes when it is launched with the arguments given.
  void UseLses(std::vector<float> lses) { inputs_[Operand::kLse].FillWith(std::move(lses)); }
  void LearnLses(Workbench& bench, const std::function<void(const KernelArgs&)>& launch_forward);

 private:
  void ForSomeRowsOf(Operand operand, int64_t count,
                     const std::function<void(const Index&)>& visit) const;
  size_t PlaceOf(Operand output) const;
  double DecodingError() const;
  double WeightError() const;
  double LseError() const;
  void ExpectOutput(const Index& query, ExpectedRows& rows) const;
  // Of a query, or of a key and its value.
  void ExpectGradients(bool of_key, const Index& row, ExpectedRows& rows) const;

  const Attention& problem_ = std::get<Attention>(any_problem_);
  AttentionInputs inputs_;
  Definition definition_{inputs_};
  std::vector<Operand> written_;  // As outputs().
};

}  // namespace jitattn
