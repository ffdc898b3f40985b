// The arithmetic of the backward pass, between its products. A loop puts the steps in order.
#pragma once

#include "compiler/kernels/attention/context.h"
#include "compiler/kernels/attention/regions.h"
#include "compiler/kernels/backward/d_bias.h"
#include "compiler/kernels/backward/statistics.h"

namespace jitattn::kernels {

struct Wanted {
  bool transposed;
  bool of_scores;  // dQ or dK.
  bool of_values;
};

// The steps for one work item and query head.
class HeadSteps {
 public:
  HeadSteps(const KernelContext& context, const attn::MaskBounds& mask, const WorkItem& item,
            const Wanted& wanted);

  const WorkItem& item() const { return item_; }
  const Regions& regions() const { return regions_; }
  const tile::Layout& layout() const { return layout_; }
  // Those that any of the item's rows may see.
  const tile::Range& keys() const { return keys_; }
  // Of the queries in a block that a transposed item walks, with a column for each statistic.
  tile::Matrix StatisticsOf(const KeyBlock& block) const;

  // The rest are for one warp.
  void Start() const;
  void Finish() const;

  // Read from memory, or kept if the queries are the item's rows.
  RowStatistics Statistics(const KeyBlock& block) const;
  // From q . k, the state of rows that are being recounted.
  RowState Recount(const RowState& rows, const tile::Tile& products, const KeyBlock& block) const;

  struct Weighed {
    tile::Tile weights;
    // The slope of the score's modifiers. It joins the weights at once, to take fewer registers,
    // unless the bias's gradient has to be found without it.
    std::optional<tile::Tile> sloped_weights;
    std::optional<tile::Tile> slope;
  };
  Weighed Weigh(const tile::Tile& products, const KeyBlock& block,
                const RowStatistics& statistics) const;
  // The left sides of the sums for dV, and for dQ or dK. The second takes dO . v.
  tile::Tile ForValues(const Weighed& weighed, const KeyBlock& block) const;
  tile::Tile ForScores(const Weighed& weighed, const tile::Tile& products, const KeyBlock& block,
                       const RowStatistics& statistics) const;

 private:
  tile::Tile AfterDropout(const tile::Tile& tile, const KeyBlock& block) const;

  const KernelContext& context_;
  const Arguments& arguments_ = context_.arguments;
  const WorkItem item_;
  const Wanted wanted_;
  const tile::Expr head_ = item_.HeadOf(0);
  const tile::Expr score_scale_ = item_.ScoreScale(head_);
  const tile::Expr output_scale_ = item_.OutputScale(head_);
  const tile::Layout layout_;
  const Regions regions_;
  const tile::Range keys_ = regions_.KeysSeenByAny(item_.rows);
  std::vector<tile::TileVariable> kept_;
  std::optional<DBiasSteps> d_bias_;
};

// What the steps leave out of the sums for dQ or dK, and for dV.
tile::Tile FinishedOfScores(const tile::Tile& sums, const Arguments& arguments,
                            const WorkItem& item);
tile::Tile FinishedOfValues(const tile::Tile& sums, const Arguments& arguments,
                            const WorkItem& item);

}  // namespace jitattn::kernels
