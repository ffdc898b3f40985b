#include "compiler/kernels/steps/join.h"

#include <algorithm>

#include "compiler/kernels/steps/softmax.h"
#include "compiler/tile/math.h"
#include "support/integers.h"

namespace jitattn::kernels {
namespace {

using tile::Expr;
using tile::kInfinity;
using tile::Primitives;
using tile::Variable;
using ForEachPart = std::function<void(const PartVisitor&)>;

// The arithmetic of a join, whoever does it.
class Join {
 public:
  // If the parts are `shared_out`, each lane of a warp visits only its own.
  Join(const ForEachPart& for_each_part, bool shared_out, const JoinedRow& to) : to_(to) {
    Primitives& target = Primitives::Current();
    const auto larger = [&](const Expr& a, const Expr& b) { return target.Maximum(a, b); };
    const Variable max(-kInfinity);
    for_each_part([&](const Part& part) { max.Set(larger(max.Get(), part.max)); });
    max_ = shared_out ? target.AcrossLanes(max.Get(), larger) : max.Get();
    const Variable sum(0.0F);
    for_each_part([&](const Part& part) {
      const Expr weight = WeightOf(part);
      if (part.weight != nullptr) part.weight->Set(weight);
      sum.Set(Fma(weight, part.sum, sum.Get()));
    });
    result_ = Finish(
        {max_, shared_out ? target.AcrossLanes(sum.Get(), std::plus<Expr>()) : sum.Get()}, to.sink);
    scale_ = result_.normalizer.At()[0] * to.scale;
  }

  // Adds values from one part's output to their totals.
  void Add(const Part& part, std::span<const Expr> values, std::span<const Variable> totals) const {
    const Expr weight = part.weight != nullptr ? part.weight->Get() : WeightOf(part);
    for (size_t i = 0; i < values.size(); ++i) {
      // What a part with no keys holds has no effect.
      totals[i].Set(Fma(weight, Select(part.max == -kInfinity, 0.0F, values[i]), totals[i].Get()));
    }
  }

  void Write(const Expr& column, const Variable& total) const {
    to_.output.Write(0, column, total.Get() * scale_);
  }
  void WriteLse() const {
    kernels::WriteLse(
        result_, *to_.lse, to_.sums_offset,
        [](const tile::Tile& value, const tile::Matrix& to) { to.Write(0, 0, value.At()[0]); });
  }

 private:
  Expr WeightOf(const Part& part) const {
    return Correction(part.max, max_, /*coarse=*/false).At()[0];
  }

  const JoinedRow& to_;
  Expr max_;
  Expr scale_;
  SoftmaxResult result_{0.0F, 0.0F, 0.0F};
};

}  // namespace

tile::Matrix SumsBeside(tile::Matrix maxima, const Expr& sums_offset) {
  maxima.data = Advance(maxima.data, Cast(sums_offset, tile::Scalar::kI64) * tile::kWordBytes);
  return maxima;
}

void WriteLse(const SoftmaxResult& result, const tile::Matrix& lse, const Expr& sums_offset,
              const std::function<void(const tile::Tile&, const tile::Matrix&)>& write) {
  If(
      sums_offset == 0, [&] { write(result.lse(), lse); },
      [&] {
        write(result.max, lse);
        write(1.0F / result.normalizer, SumsBeside(lse, sums_offset));
      });
}

void JoinParts(const ForEachPart& for_each_part, const JoinedRow& to) {
  Primitives& target = Primitives::Current();
  const Join join(for_each_part, /*shared_out=*/false, to);
  const bool adjacent = to.output.contiguous_rows();
  target.Spread(*to.output.columns.end.known(), adjacent, [&](const Expr& column, int lanes) {
    const std::vector<Variable> total = tile::MakeVariables(1, Splat(Expr(0.0F), lanes));
    for_each_part([&](const Part& part) {
      join.Add(part, std::array{part.output.Read(0, column, lanes)}, total);
    });
    join.Write(column, total[0]);
  });
  if (to.lse) target.Spread(1, false, [&](const Expr&, int) { join.WriteLse(); });
}

void JoinPartsInAWarp(const Expr& count, const std::function<Part(const Expr&)>& part_at,
                      const JoinedRow& to, const Expr& first, int run) {
  constexpr int kLoadsInFlight = 32;
  constexpr int kMostPartsInFlight = 16;
  Primitives& target = Primitives::Current();
  const int lanes = target.warp_lanes();
  const Expr lane = target.LaneIndex();
  // Past the last part are ones with no keys.
  const auto for_own_parts = [&](const PartVisitor& visit) {
    tile::For({0, count}, lanes, [&](const Expr& index) {
      Part part = part_at(Min(index + lane, count - 1));
      part.max = Select(index + lane < count, part.max, -kInfinity);
      visit(part);
    });
  };
  const Join join(for_own_parts, /*shared_out=*/true, to);

  const int width = *to.output.columns.end.known();
  const int each = CeilDiv(std::min(run, width), lanes);
  const bool overhangs = width % (each * lanes) != 0;
  std::vector<Expr> columns(each);
  for (int i = 0; i < each; ++i) columns[i] = first + lane + i * lanes;
  const std::vector<Variable> totals = tile::MakeVariables(each, 0.0F);
  const int in_flight = std::clamp(kLoadsInFlight / each, 1, kMostPartsInFlight);
  tile::For({0, count}, in_flight, [&](const Expr& index) {
    // Only loads are behind the branches, so that none waits for another.
    const std::vector<Variable> maxima = tile::MakeVariables(in_flight, -kInfinity);
    std::vector<std::vector<Variable>> values;
    for (int i = 0; i < in_flight; ++i) {
      values.push_back(tile::MakeVariables(each, 0.0F));
      If(index + i < count, [&] {
        const Part part = part_at(index + i);
        maxima[i].Set(part.max);
        for (int j = 0; j < each; ++j)
          values[i][j].Set(
              part.output.Read(0, overhangs ? Min(columns[j], width - 1) : columns[j]));
      });
    }
    for (int i = 0; i < in_flight; ++i) join.Add({maxima[i].Get()}, ValuesOf(values[i]), totals);
  });
  for (int i = 0; i < each; ++i)
    If(overhangs ? columns[i] < width : tile::Bool(true),
       [&] { join.Write(columns[i], totals[i]); });
  if (to.lse) If(columns[0] == 0, [&] { join.WriteLse(); });
}

}  // namespace jitattn::kernels
