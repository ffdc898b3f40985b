#pragma once

#include <optional>

#include "ir/problem/visibility.h"
#include "runtime/verify/sample_lengths.h"
#include "runtime/verify/sample_tensor.h"

namespace jitattn {

// Attention's made-up tensors, and its modifiers' tables.
class AttentionInputs final : public NumbersOf {
 public:
  // Fills in `args`. Both it and the problem must outlive this.
  AttentionInputs(const Attention& problem, AttentionKernelArgs& args, Workbench& bench);

  const Attention& problem() const { return problem_; }
  const AttentionKernelArgs& args() const { return args_; }
  const SampleLengths& queries() const { return queries_; }
  const SampleLengths& keys() const { return keys_; }
  SampleTensor& operator[](Operand operand) { return *tensors_[Stored(operand)]; }
  const SampleTensor& operator[](Operand operand) const { return *tensors_[Stored(operand)]; }
  std::span<const float> Row(Operand operand, const Index& index) const {
    return (*this)[operand].Row(index, problem_.signature.Columns(operand));
  }

  // Those for timing, under which no more is skipped than the problem says.
  AttentionKernelArgs TimedArgs() const;

  int64_t DiagonalOf(int64_t sequence) const;
  // Whether key_indices, if there are any, have this key.
  bool Lists(const Index& query_of_kv_head, int64_t key) const;

  int64_t Size(int table, int dim) const override { return args_.table_extents[table][dim]; }
  attn::Number Element(int table, std::span<const int64_t> indices) const override;

 private:
  Operand Stored(Operand operand) const {
    if (!problem_.signature.v_in_k) return operand;
    if (operand == Operand::kVTokenScales) return Operand::kKTokenScales;
    return operand == Operand::kV ? Operand::kK : operand;
  }
  void SetLengths();
  SampleTensor::Form FormOf(Operand operand) const;
  int64_t IndexAt(Operand operand, int64_t offset) const;
  int64_t ListedKey(const Index& slot) const;
  void FillLists(const SampleTensor& lists) const;
  void FillAtRandom(Operand operand, SampleTensor& tensor) const;
  void GiveStretches(Operand operand, SampleTensor& tensor) const;
  void Make(Operand operand, Workbench& bench);
  void MakeTable(DType dtype, int rank, Workbench& bench);
  void MakeBlockMap(Workbench& bench);

  const Attention& problem_;
  AttentionKernelArgs& args_;
  const SampleLengths queries_ = QueriesOf(problem_);
  const SampleLengths keys_ = KeysOf(problem_, queries_);
  const SampleLengths pages_ = keys_.InPages(std::max<int64_t>(problem_.page_size, 1));
  PerOperand<std::optional<SampleTensor>> tensors_{};
  PerOperand<std::optional<SampleTensor>> timed_{};  // In place of a mask or a bias.
  std::vector<SampleTensor> tables_;
};

}  // namespace jitattn
