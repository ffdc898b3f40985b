#include "compiler/kernels/steps/softmax.h"

#include <cmath>
#include <numbers>

#include "compiler/kernels/steps/phases.h"
#include "compiler/tile/math.h"

namespace jitattn::kernels {
namespace {

using tile::Axis;
using tile::Expr;
using tile::kInfinity;
using tile::Reduction;
using tile::Tile;
using Values = std::span<const Expr>;

// A row with no visible key yet would give inf - inf.
Tile ZeroIfEmpty(const Tile& max) { return Replace(max, -kInfinity, 0); }

Tile Raise(const Tile& max, const Tile& rival, float ignored) {
  if (ignored == 0) return Max(max, rival);
  return Tile::Map({max, rival},
                   [=](Values x) { return Select(x[1] - x[0] > ignored, x[1], x[0]); });
}

Tile IsLarge(const Tile& shift) {
  return Tile::Map({shift}, [](Values x) { return Abs(x[0]) > kLargestFusedShift; });
}

// e^(scores gain - shift), from one multiply-add. That leaves the shift's rounding in the exponent,
// so a row whose shift is large subtracts it first. No row's bits depend on its neighbours.
class FusedWeights {
 public:
  // Right for shifts that are not large.
  FusedWeights(const Tile& scores, const Tile& shift, const SoftmaxOptions& options)
      : scores_(scores),
        gain_(*options.fused_gain),
        lift_(std::log2(options.weight_gain)),
        by_polynomial_(options.by_polynomial),
        coarse_(options.coarse_polynomial),
        lowered_(scores),
        slope_(Tile::Map({shift, gain_}, [](Values x) { return x[1] * kLog2e; })),
        offset_(OffsetOf(shift)) {}

  // Right for any.
  void Shift(const Tile& shift) const {
    const Tile large = IsLarge(shift);
    offset_.Set(OffsetOf(shift));
    If(Any(large), [&] {
      lowered_.Set(scores_ * Where(large, gain_, 1.0F) - Where(large, shift, 0.0F));
      slope_.Set(Where(large, kLog2e, slope_.Get()));
      offset_.Set(Where(large, lift_, offset_.Get()));
    });
  }

  Tile Get() const {
    const Tile exponents = Fma(lowered_.Get(), slope_.Get(), offset_.Get());
    const auto plain = [](Values x) { return tile::Primitives::Current().Exp2(x[0]); };
    if (by_polynomial_ == 0) return Tile::Map({exponents}, plain);
    // The two kinds alternate as evenly as they can, so that both units stay busy.
    constexpr int kWhole = 16;
    int owed = kWhole / 2;
    return Tile::MapInPairs({exponents}, [&](Values x) {
      owed = owed % kWhole + by_polynomial_;
      return owed >= kWhole ? ShortExp2(x[0], coarse_) : plain(x);
    });
  }

 private:
  static constexpr float kLog2e = std::numbers::log2e_v<float>;

  Tile OffsetOf(const Tile& shift) const {
    return lift_ == 0 ? shift * -kLog2e : Fma(shift, -kLog2e, lift_);
  }

  Tile scores_;
  Tile gain_;
  float lift_;
  int by_polynomial_;
  bool coarse_;
  tile::TileVariable lowered_;
  tile::TileVariable slope_;
  tile::TileVariable offset_;
};

Tile WeightsOf(const Tile& scores, const Tile& shift, const SoftmaxOptions& options) {
  if (!options.fused_gain) {
    const Tile weights = Exp(scores - shift, options.coarse_exp).Replacing(scores);
    return options.weight_gain == 1 ? weights : weights * options.weight_gain;
  }
  const FusedWeights fused(scores, shift, options);
  fused.Shift(shift);
  return fused.Get();
}

// Each row's whole sum is in its first lane.
Tile FoldInOrder(const Tile& weights) {
  const tile::Layout folded = weights.layout().Folded(Axis::kStream);
  const tile::Storage stored = weights.Keep();
  const std::vector<tile::Variable> sums = tile::MakeVariables(folded.RegisterCount(), 0.0F);
  tile::For({0, weights.layout().Extent(Axis::kStream)}, 1, [&](const Expr& key) {
    for (int i = 0; i < std::ssize(sums); ++i) {
      const Expr row = stored.Address(weights.layout().RegisterAt(folded.OffsetOf(i)));
      sums[i].Set(sums[i].Get() + Load(tile::kF32, Advance(row, key * tile::kWordBytes)));
    }
  });
  return Where(Tile(tile::Primitives::Current().LaneIndex() == 0), {folded, ValuesOf(sums)}, 0.0F);
}

Tile SumOf(const Tile& weights, const SoftmaxOptions& options) {
  const Tile sum =
      options.in_order ? FoldInOrder(weights) : weights.Fold(Axis::kStream, Reduction::kSum);
  return options.weight_gain == 1 ? sum : sum * (1 / options.weight_gain);
}

struct Topped {
  Tile scores;
  Tile largest;  // Of each row.
};

// Scores that have reached the cap tie, and a rough tanh's error would part them. So in a row whose
// largest is that close to 1 or -1, all such become exactly that, as they would if rounded to bf16.
Topped Saturated(const Topped& rough) {
  constexpr float kClose = 0x1p-10F;
  const auto is_close = [](Values x) { return Abs(Abs(x[0]) - 1.0F) < kClose; };
  const Tile saturates = Tile::Map({rough.largest}, is_close);
  const auto rounded = [&](const Tile& tile) {
    return Tile::Map({tile, saturates}, [=](Values x) {
      return Select(x[1] & is_close(x), Select(x[0] < 0.0F, -1.0F, 1.0F), x[0]);
    });
  };
  const tile::TileVariable scores(rough.scores);
  const tile::TileVariable largest(rough.largest);
  If(Any(saturates), [&] {
    scores.Set(rounded(rough.scores));
    largest.Set(rounded(rough.largest));
  });
  return {scores.Get(), largest.Get()};
}

}  // namespace

Tile Where(const Tile& condition, const Tile& yes, const Tile& no) {
  return Tile::Map({condition, yes, no}, [](Values x) { return Select(x[0], x[1], x[2]); });
}

Expr Any(const Tile& conditions) {
  Expr any = tile::Bool(false);
  for (const Expr& condition : conditions.At()) any = any | condition;
  return any.known() ? any : tile::Primitives::Current().AnyLane(any);
}

Scaled ScaledLate(const Tile& products, const Tile& scale) {
  constexpr float kLeastLateScale = 1e-30F;
  const Tile early = Tile::Map({scale}, [](Values x) { return Not(x[0] > kLeastLateScale); });
  const Tile late_scale = Where(early, 1.0F, scale);
  const Expr needed = scale.layout().Has(Axis::kRow) ? Any(early) : early.At()[0];
  return {products.When(needed, [=](const Tile& raw) { return raw * Where(early, scale, 1.0F); }),
          late_scale};
}

RowVariables::RowVariables(const tile::Layout& scores)
    : max_(scores.Without(Axis::kStream)), sum_(scores.Folded(Axis::kStream)) {}

void RowVariables::Start(const Expr& sum) const { Set({.max = -kInfinity, .sum = sum}); }

void RowVariables::Set(const RowState& rows) const {
  max_.Set(rows.max);
  sum_.Set(rows.sum);
}

Tile Correction(const Tile& from, const Tile& to, bool coarse) {
  return Exp(from - ZeroIfEmpty(to), coarse);
}

SoftmaxStep Update(const RowState& rows, const Tile& given, const SoftmaxOptions& options) {
  Mark(phases::kSoftmax);
  const std::optional<Tile>& gain = options.fused_gain;
  const Topped topped{given, given.Reduce(Axis::kStream, Reduction::kMax)};
  const auto [scores, largest] = options.rough_tanh ? Saturated(topped) : topped;
  const Tile max = Raise(rows.max, gain ? largest * *gain : largest, options.ignored_growth);
  const Tile correction = Correction(rows.max, max, options.coarse_exp);
  if (options.announce) options.announce(correction);
  const Tile weights = WeightsOf(scores, ZeroIfEmpty(max), options);
  return {.rows = {max, Fma(rows.sum, correction, SumOf(weights, options))},
          .weights = weights,
          .correction = correction};
}

SoftmaxStep UpdateRarely(const RowState& rows, const Tile& scores, const SoftmaxOptions& options,
                         const std::function<void(const Tile&)>& rescale) {
  Mark(phases::kSoftmax);
  const Tile own = scores.Fold(Axis::kStream, Reduction::kMax) * *options.fused_gain;
  const Tile moves = Tile::Map({own, rows.max, IsLarge(rows.max)}, [&](Values x) {
    return (x[0] - x[1] > options.ignored_growth) | x[2];
  });
  const RowVariables moved(scores.layout());
  moved.Set(rows);
  const FusedWeights fused(scores, rows.max, options);
  If(Any(moves), [&] {
    const Tile max =
        Raise(rows.max, own.Reduce(Axis::kStream, Reduction::kMax), options.ignored_growth);
    const Tile correction = Correction(rows.max, max, options.coarse_exp);
    moved.Set({max, rows.sum * correction});
    fused.Shift(ZeroIfEmpty(max));
    rescale(correction);
  });
  Mark(phases::kSoftmax);
  const Tile weights = fused.Get();
  const RowState now = moved.Get();
  return {
      .rows = {now.max, now.sum + SumOf(weights, options)}, .weights = weights, .correction = 1.0F};
}

SoftmaxStep Resume(const RowState& rows, const RowState& others) {
  const Tile max = Max(rows.max, others.max);
  const Tile correction = Correction(rows.max, max, /*coarse=*/false);
  const Tile weight = Correction(others.max, max, /*coarse=*/false) * others.sum;
  const Tile is_first = Tile::Map({Tile::Coordinates(rows.sum.layout(), Axis::kStream)},
                                  [](Values x) { return x[0] == 0; });
  // Only one of the lanes that share a row's sum takes the weight.
  const Tile added = Tile::Map(rows.sum.layout(), {}, {is_first, weight},
                               [](Values x) { return Select(x[0], x[1], 0.0F); });
  return {
      .rows = {max, Fma(rows.sum, correction, added)}, .weights = weight, .correction = correction};
}

SoftmaxResult Finish(const RowState& rows, const std::optional<Tile>& sink) {
  Tile max = rows.max;
  Tile sum = rows.sum.Reduce(Axis::kStream, Reduction::kSum);
  Tile correction = 1.0F;
  if (sink) {
    max = Max(max, *sink);
    correction = Correction(rows.max, max, /*coarse=*/false);
    sum = Fma(sum, correction, Correction(*sink, max, /*coarse=*/false));
  }
  // An empty row has accumulated zeros, and its maximum is already the LSE that it should get.
  sum = Replace(sum, 0, 1);
  return {.normalizer = correction / sum, .max = max, .log_sum = Log(sum)};
}

}  // namespace jitattn::kernels
