#include "compiler/targets/nvidia/mma/arithmetic.h"

#include <algorithm>
#include <limits>

#include "compiler/targets/nvidia/ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kF32;
using tile::kI32;
using tile::Registers;

using Split = Arithmetic::Split;
using Sums = std::span<Expr, 4>;

// A fragment as the instructions take it. Only a split one has more than a high part. Under
// kRightInThree, the left side's `rest` is what multiplies the right side's.
struct Factor {
  Registers high;
  Registers low;
  Registers rest;
};

// The instruction ignores the last 13 bits of a word, so adding half of that rounds it. A sum that
// is rounded toward zero cannot overflow, and it keeps an infinity or a NaN.
Factor ToTf32(const Registers& words, Split split, bool is_left) {
  constexpr int kIgnored = 1 << 13;
  constexpr int kSignAndExponent = -(1 << 23);
  constexpr float kHalfAStep = 0x1p-11F;
  const auto beyond = [](const Expr& whole, const Expr& part) {
    return Bitcast(Bitcast(whole, kF32) - Bitcast(part & -kIgnored, kF32), kI32);
  };
  const auto times = [](const Expr& word, float gain) {
    return Bitcast(Bitcast(word, kF32) * gain, kI32);
  };
  Factor factor;
  for (const Expr& word : words) {
    const Expr value = Bitcast(word, kF32);
    const Expr binade = Bitcast(Bitcast(word, kI32) & kSignAndExponent, kF32);
    const Expr rounded = Bitcast(ptx::FmaTowardZero(binade, kHalfAStep, value), kI32);
    factor.high.push_back(split == Split::kNone ? rounded : rounded & -kIgnored);
    if (split == Split::kNone) continue;
    const Expr low = factor.low.emplace_back(beyond(value, rounded));
    if (split == Split::kInThree) factor.rest.push_back(beyond(low, low));
    // The gain lifts the last bits of a subnormal to where the instruction reads them.
    if (split == Split::kRightInThree) {
      factor.rest.push_back(is_left ? times(factor.high.back(), 1.0F / kIgnored)
                                    : times(beyond(low, low), kIgnored));
    }
  }
  return factor;
}

// One strip's fragments, for a run of steps.
std::vector<Factor> FactorsOf(const Arithmetic& arithmetic, const Side& side, bool is_left,
                              int strip, int first, int steps) {
  std::vector<Factor> factors;
  for (int step = first; step < first + steps; ++step) {
    const Registers words = side.fragment(strip, step);
    factors.push_back(arithmetic.left == DType::kF32 ? ToTf32(words, arithmetic.split, is_left)
                                                     : Factor{words});
  }
  return factors;
}

// Adds a run's products for the right side's first or second 8 columns.
void AddRun(const Arithmetic& arithmetic, const std::vector<Factor>& left,
            const std::vector<Factor>& right, int half, Sums sums) {
  const auto add = [&](Registers Factor::* of_left, Registers Factor::* of_right) {
    for (size_t step = 0; step < left.size(); ++step) {
      ptx::MultiplyAccumulate(sums, std::span(left[step].*of_left).first<4>(),
                              std::span(right[step].*of_right).subspan(2 * half).first<2>(),
                              arithmetic.left, arithmetic.right());
    }
  };
  const auto add_both_ways = [&](Registers Factor::* part) {
    for (const bool of_left : {!arithmetic.swapped, arithmetic.swapped})
      of_left ? add(part, &Factor::high) : add(&Factor::high, part);
  };
  if (arithmetic.splits()) {
    // The small terms go first, so that nothing large is there to cut them short.
    if (arithmetic.split == Split::kRightInThree) add(&Factor::rest, &Factor::rest);
    if (arithmetic.split == Split::kInThree) {
      add(&Factor::low, &Factor::low);
      add_both_ways(&Factor::rest);
    }
    add_both_ways(&Factor::low);
    // The low part of an infinity is NaN. Dropping that leaves the answer to the high parts.
    for (Expr& sum : sums)
      sum = tile::Primitives::Current().Maximum(sum, std::numeric_limits<float>::lowest());
  }
  add(&Factor::high, &Factor::high);
}

// Tensor cores truncate their sums, in fp8 to about 14 bits. Where that would show, each run of so
// many steps starts from zero, and an ordinary addition takes it to the total.
std::optional<int> StepsInARun(const Arithmetic& arithmetic) {
  if (arithmetic.splits()) return 2;
  return IsFp8(arithmetic.left) ? std::optional(4) : std::nullopt;
}

// Runs do not depend on each other, so ptxas would start on many at once, and spill.
void KeepRunsApart() { ptx::SyncWarp(); }

}  // namespace

int Arithmetic::Padded(int columns) const { return RoundUp(columns, granule() * slices); }

SharedTile Arithmetic::Staging(const Expr& address, const tile::Matrix& source, int block) const {
  if (source.staged_transposed()) return SharedTile::Staging(address, source, block, staged);
  return {address, block, Padded(source.MostColumns()), staged};
}

Registers SumAsSlicesWould(int count, int slices, const AddTerm& add) {
  constexpr int kMostSlices = 8;
  const std::function<Registers(int, int)> sum = [&](int first, int stride) {
    if (stride * slices >= kMostSlices || first + stride >= count) {
      Registers total = add(first, std::nullopt);
      for (int term = first + stride; term < count; term += stride) total = add(term, total);
      return total;
    }
    Registers even = sum(first, 2 * stride);
    if (first + 3 * stride >= count) return add(first + stride, even);
    std::ranges::transform(even, sum(first + stride, 2 * stride), even.begin(), std::plus<Expr>());
    return even;
  };
  return sum(0, 1);
}

Registers MultiplySides(const Arithmetic& arithmetic, const Side& left, const Side& right,
                        const std::optional<Registers>& addend) {
  const std::optional<int> run = StepsInARun(arithmetic);
  Registers totals = addend.value_or(Registers(8L * left.count * right.count, 0.0F));
  std::vector<std::vector<Factor>> a(left.count);
  for (int first = 0; first < left.steps; first += run.value_or(1)) {
    const int steps = std::min(run.value_or(1), left.steps - first);
    const bool apart = run && (addend || first > 0);
    if (arithmetic.splits() && first > 0) KeepRunsApart();
    for (int m = 0; m < left.count; ++m)
      a[m] = FactorsOf(arithmetic, left, /*is_left=*/true, m, first, steps);
    for (int n = 0; n < right.count; ++n) {
      const std::vector<Factor> b =
          FactorsOf(arithmetic, right, /*is_left=*/false, n, first, steps);
      for (int m = 0; m < left.count; ++m) {
        for (const int half : {0, 1}) {
          const Sums total =
              std::span(totals).subspan(8 * (m * right.count + n) + 4 * half).first<4>();
          std::array<Expr, 4> part = {0.0F, 0.0F, 0.0F, 0.0F};
          AddRun(arithmetic, a[m], b, half, apart ? Sums(part) : total);
          if (apart) std::ranges::transform(total, part, total.begin(), std::plus<Expr>());
        }
      }
    }
  }
  return totals;
}

// A later pass may subtract what an earlier one made of the same product. In f32 it would show if
// the two, whose slices may differ, rounded it differently.
Registers MultiplyOverColumns(const Arithmetic& arithmetic, const Side& left, const Side& right) {
  if (!arithmetic.splits()) return MultiplySides(arithmetic, left, right, {});
  const int steps = arithmetic.granule() / arithmetic.depth();
  const auto add = [&](int granule, const std::optional<Registers>& sum) {
    const auto part = [&](const Side& side) -> Side {
      return {side.count, steps,
              [&](int strip, int step) { return side.fragment(strip, granule * steps + step); }};
    };
    if (granule > 0) KeepRunsApart();
    return MultiplySides(arithmetic, part(left), part(right), sum);
  };
  return SumAsSlicesWould(left.steps / steps, arithmetic.slices, add);
}

}  // namespace jitattn::nvidia
