#pragma once

#include <jitattn/jitattn.h>

#include "runtime/call/call.h"
#include "runtime/call/sizing.h"

namespace jitattn {

class AttentionCall final : public Call {
 public:
  explicit AttentionCall(const jitattn_attention_args& given);
  // For one of a call's parts.
  AttentionCall(const Attention& problem, const AttentionKernelArgs& args, DLDevice memory);

  Tensors tensors() const override;
  void CheckData() const override;
  void NoteLengths(Workbench* bench) override;
  void NoteAlignment(const Target& target) override;

  const Attention& attention() const { return problem_; }
  const AttentionKernelArgs& attention_args() const { return args_; }
  const Hints& hints() const { return hints_; }
  // Makes it a call that writes the block map and nothing else.
  void WriteOnlyTheMap() { args_.phase = Phase::kMap; }
  // It goes without a mask map that would be larger.
  void LimitMaskMap(int64_t cells) { args_.masks.most_cells = cells; }
  // Whether the kernel compiled for `other` computes this call too.
  bool FitsKernelOf(const Attention& other) const;

 private:
  using Given = PerOperand<const DLTensor*>;

  std::array<int64_t, 4> ExtentsOf(Operand operand) const {
    return operand == Operand::kBlockMap && problem_.has_map()
               ? MapExtents(problem_, args_)
               : Extents(problem_.signature, args_, operand);
  }
  void ReadDims(const Given& tensors, const jitattn_attention_args& given);
  void ReadDiagonal(const jitattn_attention_args& given);
  void BindAll(const Given& tensors);

  Attention& problem_ = std::get<Attention>(any_problem_);
  AttentionKernelArgs& args_ = std::get<AttentionKernelArgs>(any_args_);
  Hints hints_;
  bool has_diagonals_ = false;  // q_offset is a tensor.
};

}  // namespace jitattn
