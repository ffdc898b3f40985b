#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/kernels/attention/regions.h"
#include "compiler/kernels/forward/key_split.h"
#include "compiler/kernels/steps/block_walk.h"
#include "compiler/kernels/steps/join.h"
#include "compiler/kernels/steps/softmax.h"

namespace jitattn::kernels {

// Whether the accuracy rule has room for Primitives::RoughTanh. It does where the plain version
// rounds each score to bf16, which errs up to eight times as much. An LSE must be finer, since the
// backward pass takes its weights from it.
bool ToleratesRoughTanh(const AttentionSignature& signature);

// One work item's forward pass: its state and the steps that advance it. A loop puts them in order.
class ForwardSteps {
 public:
  ForwardSteps(const KernelContext& context, const Share& share);

  const WorkItem& item() const { return item_; }
  bool banded() const { return context_.banded; }
  // Whether this block has rows, and a part of their keys.
  tile::Expr has_work() const { return item_.exists() & (share_.rank < split_.parts()); }
  // Those of its keys that any of the queries may see, and the blocks that hold them.
  const tile::Range& keys() const { return keys_; }
  BlockWalk Walk(int foresight) const;

  // In place of all the steps below, for a block that is to join parts. All its threads must come.
  // What a CPU's thread is likely to touch after this item's last block of keys.
  std::vector<tile::Matrix> TouchedNext() const;
  // A CPU's block takes one row, and a GPU's warps take their share of the rows in turn.
  void JoinRow() const;

  // The rest are for one warp.
  // Narrows a block to the keys that this warp's queries see.
  KeyBlock VisiblePart(const KeyBlock& block) const;

  void Start() const;
  // From q . k to weights: scales, modifies, masks, and updates each row's maximum and sum.
  // With `rescales`, it takes the next step too.
  // Otherwise `announce` may take the correction, as soon as that is known.
  SoftmaxStep Weigh(const tile::Tile& products, const KeyBlock& block, bool rescales = false,
                    const std::function<void(const tile::Tile&)>& announce = nullptr) const;
  // Brings the output to the maximum that `step` used.
  void Rescale(const SoftmaxStep& step) const;
  const tile::Accumulator& output() const { return output_; }
  void Write() const;

 private:
  Scaled Scale(const tile::Tile& products, const KeyBlock& block) const;
  Scaled Cap(const tile::Tile& products, const tile::Tile& scale) const;
  tile::Range KeysToVouchFor() const;
  tile::Expr FirstSum() const;
  void TakeInPrefix() const;
  tile::Tile ScoreScale() const;
  tile::Expr OutputScale(const WorkItem& item, const tile::Expr& head) const;
  tile::Expr Sink(const tile::Expr& head) const;
  WorkItem ItemAfresh() const;
  void WriteResult() const;
  void WritePart() const;
  JoinedRow Destination(const WorkItem& item, const tile::Expr& row) const;

  const KernelContext& context_;
  tile::TileKind& tiles_;
  const Share share_;
  const WorkItem item_;
  const tile::Layout scores_;
  const Regions regions_;
  const tile::Range seen_;
  const KeySplit split_;
  const tile::Range keys_;
  // A packed item's rows have scales of their own, which are read in the loop.
  const std::optional<tile::Tile> score_scale_;
  const RowVariables rows_;
  const tile::Accumulator output_;
};

}  // namespace jitattn::kernels
