#pragma once

#include "compiler/kernels/backward/head_steps.h"

namespace jitattn::kernels {

// What a pass adds up for as long as it holds its rows.
struct Sums {
  std::optional<tile::Accumulator> of_scores;
  std::optional<tile::Accumulator> of_values;
  std::optional<RowVariables> recounted;  // In place of both.
};

// One work item of one pass, apart from its loop.
class Pass {
 public:
  Pass(const KernelContext& context, const Wanted& wanted, const tile::Expr& index);
  // It reads the arguments anew, so that an earlier stage's hold no registers.
  Pass Afresh() const { return {context_, wanted_, index_}; }

  const KernelContext& context() const { return context_; }
  const Wanted& wanted() const { return wanted_; }
  const tile::Expr& index() const { return index_; }
  const WorkItem& item() const { return item_; }
  // The query heads that it walks.
  tile::Expr members() const { return wanted_.transposed ? context_.arguments.group.value : 1; }
  HeadSteps StepsFor(const tile::Expr& member) const {
    return {context_, mask_, item_.ForMember(member), wanted_};
  }

  // The two sides of q . k and of dO . v: the rows that it holds, and those that it walks.
  tile::Matrix Scorer() const { return item_.QueryRows(Side(Operand::kQ, Operand::kK)); }
  tile::Matrix Valuer() const { return item_.QueryRows(Side(Operand::kDOut, Operand::kV)); }
  tile::Matrix Scored(const HeadSteps& steps) const {
    return steps.item().KeyRows(Side(Operand::kK, Operand::kQ), steps.keys());
  }
  tile::Matrix Valued(const HeadSteps& steps) const {
    return steps.item().KeyRows(Side(Operand::kV, Operand::kDOut), steps.keys());
  }
  void MarkHolding() const;
  void MarkStreaming() const;

  // For the whole block: writes the gradients of the keys past a sequence's length.
  void FillUnusedKeys(const tile::Expr& first_sum) const;
  Sums NewSums() const;
  // For one warp.
  void Write(const Sums& sums) const;

 private:
  Operand Side(Operand of_queries, Operand of_keys) const {
    return wanted_.transposed ? of_keys : of_queries;
  }

  const KernelContext context_;
  const Wanted wanted_;
  const attn::MaskBounds mask_;
  const tile::Expr index_;
  const WorkItem item_;
};

// Runs `body` on each of a pass's work items that falls to this block.
void ForEachItem(const KernelContext& context, const Wanted& wanted,
                 const std::function<void(const Pass&)>& body);

}  // namespace jitattn::kernels
