// Online softmax, as steps on tiles. Nothing here waits or knows the target.
#pragma once

#include <optional>

#include "compiler/tile/tile.h"

namespace jitattn::kernels {

// Each row's maximum so far, and its sum of e^(score - max), still spread over the row's lanes.
struct RowState {
  tile::Tile max;
  tile::Tile sum;
};

// A RowState that lasts from one block of keys to the next.
class RowVariables {
 public:
  explicit RowVariables(const tile::Layout& scores);
  // Before any key.
  void Start(const tile::Expr& sum = 0.0F) const;
  RowState Get() const { return {max_.Get(), sum_.Get()}; }
  void Set(const RowState& rows) const;

 private:
  tile::TileVariable max_;
  tile::TileVariable sum_;
};

struct SoftmaxStep {
  RowState rows;
  tile::Tile weights;
  tile::Tile correction;  // For what was accumulated under the old maximum.
};

struct SoftmaxResult {
  tile::Tile normalizer;  // For the accumulated output.
  tile::Tile max;
  tile::Tile log_sum;

  tile::Tile lse() const { return max + log_sum; }
};

struct SoftmaxOptions {
  bool coarse_exp = false;
  // A row keeps its old maximum until the true one exceeds it by this, so most corrections are 1.
  float ignored_growth = 0;
  // If given, the scores are still to be multiplied by it, and it is positive. That and the shift
  // then take one multiply-add, at the price of up to 2^-15 of each weight.
  std::optional<tile::Tile> fused_gain;
  bool rough_tanh = false;  // The scores are from Primitives::RoughTanh, unless they are hidden.
  // A power of two, by which the weights come out too large. The rows' sums do not.
  float weight_gain = 1;
  // Where a CPU's lanes run along the keys, a row's weights are still added one after another.
  bool in_order = false;
  // With a fused gain, so many of every 16 weights come from a polynomial, which leaves the chip's
  // exponential unit less to do.
  int by_polynomial = 0;
  bool coarse_polynomial = false;
  // Update gives it the correction before it works out the weights.
  std::function<void(const tile::Tile&)> announce = nullptr;
};

tile::Tile Where(const tile::Tile& condition, const tile::Tile& yes, const tile::Tile& no);
// Whether any element of a tile of booleans, in any lane of this warp, is true.
tile::Expr Any(const tile::Tile& conditions);

// Past this, a multiply-add would leave too much of a shift's rounding in the exponent.
inline constexpr float kLargestFusedShift = 128;

struct Scaled {
  tile::Tile scores;
  std::optional<tile::Tile> fused_gain;  // The part of the scale that is left to the softmax.
  bool rough_tanh = false;
};
// A positive scale keeps the scores' order, and their -inf, so it can wait.
Scaled ScaledLate(const tile::Tile& products, const tile::Tile& scale);

// What brings a sum of e^(score - from) to one of e^(score - to).
tile::Tile Correction(const tile::Tile& from, const tile::Tile& to, bool coarse);

// Folds a block of scores into the rows. The scores are dead afterwards.
SoftmaxStep Update(const RowState& rows, const tile::Tile& given, const SoftmaxOptions& options);
// The same with a fused gain, where a maximum rarely moves. Only then does it compare a row's lanes
// or find a correction, which goes to `rescale`. The step's own correction is 1.
SoftmaxStep UpdateRarely(const RowState& rows, const tile::Tile& scores,
                         const SoftmaxOptions& options,
                         const std::function<void(const tile::Tile&)>& rescale);

// Folds in other keys, of which only the maximum and the sum are known. Their result has one weight
// for each row.
SoftmaxStep Resume(const RowState& rows, const RowState& others);

// A sink is one more logit in every row, with no value.
SoftmaxResult Finish(const RowState& rows, const std::optional<tile::Tile>& sink);

}  // namespace jitattn::kernels
