// One row's results over separate keys, joined into its result over all of them.
#pragma once

#include <functional>
#include <optional>

#include "compiler/kernels/steps/softmax.h"
#include "compiler/tile/matrix.h"

namespace jitattn::kernels {

// Row 0 of `output` is a sum of e^(score - max) v, and `sum` that of the weights.
struct Part {
  tile::Expr max;
  tile::Expr sum;
  tile::Matrix output;
  // Somewhere to keep its weight, which is otherwise worked out at each use.
  const tile::Variable* weight = nullptr;
};

using PartVisitor = std::function<void(const Part&)>;

struct JoinedRow {
  tile::Matrix output;
  std::optional<tile::Matrix> lse;
  std::optional<tile::Tile> sink;
  tile::Expr scale = 1.0F;
  tile::Expr sums_offset = 0;
};

// Gives `write` the LSE. Or, with the `sums_offset` of PrefixArgs, the maximum and then the sum.
void WriteLse(const SoftmaxResult& result, const tile::Matrix& lse, const tile::Expr& sums_offset,
              const std::function<void(const tile::Tile&, const tile::Matrix&)>& write);
tile::Matrix SumsBeside(tile::Matrix maxima, const tile::Expr& sums_offset);

// The whole block does it. If the output's row is contiguous, each part's must be.
void JoinParts(const std::function<void(const PartVisitor&)>& for_each_part, const JoinedRow& to);

// One warp of a GPU does it for `run` columns from `first`, and writes the LSE with column 0. There
// is at least one part. The order of the sums depends only on how many there are.
void JoinPartsInAWarp(const tile::Expr& count,
                      const std::function<Part(const tile::Expr&)>& part_at, const JoinedRow& to,
                      const tile::Expr& first, int run);

}  // namespace jitattn::kernels
