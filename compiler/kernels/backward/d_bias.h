// The gradient of the bias, summed as compiler/launch/bias_sums.h describes.
#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/kernels/attention/regions.h"

namespace jitattn::kernels {

// Zeroes a few rows of d_bias in each block, since the backward pass visits only visible scores.
void ClearDBias(const Arguments& arguments, tile::Primitives& target);

// Runs `body` on the index of each work item that falls to this block, in a pass that may find
// d_bias. Every item falls to one block, whatever a ragged batch's offsets hold.
void ForEachItemOfDBias(const KernelContext& context, bool transposed,
                        const std::function<void(const tile::Expr& index)>& body);

// What one warp adds for one work item and query head.
class DBiasSteps {
 public:
  DBiasSteps(const Arguments& arguments, const Blueprint& blueprint, const WorkItem& item,
             const tile::Layout& scores);

  void Start() const;
  void Add(const tile::Tile& gradient, const KeyBlock& block) const;
  void Finish() const;

 private:
  tile::Matrix Rows() const;

  const Arguments& arguments_;
  const Blueprint& blueprint_;
  const WorkItem& item_;
  tile::TileKind& tiles_ = tile::Primitives::Current().tiles();
  const tile::Layout layout_;
  const tile::TileVariable row_sums_{layout_.Folded(tile::Axis::kStream)};
  const tile::Matrix rows_ = Rows();
};

// Sums the copies for a few elements of d_bias in each block.
void SumDBias(const Arguments& arguments, tile::Primitives& target);

}  // namespace jitattn::kernels
