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

using Sums = std::span<Expr, 4>;

// A fragment as the instructions take it. Only a split one has more than a high part.
struct Factor {
  Registers high;
  Registers low;
  Registers rest;
};

// The instruction ignores the last 13 bits of a word, so adding half of that rounds it. A sum that
// is rounded toward zero cannot overflow, and it keeps an infinity or a NaN.
Factor ToTf32(const Registers& words, const Arithmetic& arithmetic) {
  constexpr int kIgnored = 1 << 13;
  constexpr int kSignAndExponent = -(1 << 23);
  constexpr float kHalfAStep = 0x1p-11F;
  Factor factor;
  for (const Expr& word : words) {
    const Expr value = Bitcast(word, kF32);
    const Expr binade = Bitcast(Bitcast(word, kI32) & kSignAndExponent, kF32);
    const Expr rounded = Bitcast(ptx::FmaTowardZero(binade, kHalfAStep, value), kI32);
    const auto beyond = [](const Expr& whole, const Expr& part) {
      return Bitcast(Bitcast(whole, kF32) - Bitcast(part & -kIgnored, kF32), kI32);
    };
    factor.high.push_back(arithmetic.splits ? rounded & -kIgnored : rounded);
    if (arithmetic.splits) factor.low.push_back(beyond(value, rounded));
    if (arithmetic.keeps_every_bit)
      factor.rest.push_back(beyond(factor.low.back(), factor.low.back()));
  }
  return factor;
}

// One strip's fragments, for a run of steps.
std::vector<Factor> FactorsOf(const Arithmetic& arithmetic, const Side& side, int strip, int first,
                              int steps) {
  std::vector<Factor> factors;
  for (int step = first; step < first + steps; ++step) {
    const Registers words = side.fragment(strip, step);
    factors.push_back(arithmetic.left == DType::kF32 ? ToTf32(words, arithmetic) : Factor{words});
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
  if (arithmetic.splits) {
    // The small terms go first, so that nothing large is there to cut them short.
    if (arithmetic.keeps_every_bit) {
      add(&Factor::low, &Factor::low);
      add(&Factor::rest, &Factor::high);
      add(&Factor::high, &Factor::rest);
    }
    add(&Factor::low, &Factor::high);
    add(&Factor::high, &Factor::low);
    // The low part of an infinity is NaN. Dropping that leaves the answer to the high parts.
    for (Expr& sum : sums)
      sum = tile::Primitives::Current().Maximum(sum, std::numeric_limits<float>::lowest());
  }
  add(&Factor::high, &Factor::high);
}

// Tensor cores truncate their sums, in fp8 to about 14 bits. Where that would show, each run of so
// many steps starts from zero, and an ordinary addition takes it to the total.
std::optional<int> StepsInARun(const Arithmetic& arithmetic) {
  if (arithmetic.splits) return 2;
  return IsFp8(arithmetic.left) ? std::optional(4) : std::nullopt;
}

}  // namespace

int Arithmetic::Padded(int columns) const { return RoundUp(columns, granule() * slices); }

SharedTile Arithmetic::Staging(const Expr& address, const tile::Matrix& source, int block) const {
  if (source.staged_transposed()) return SharedTile::Staging(address, source, block, staged);
  return {address, block, Padded(source.MostColumns()), staged};
}

Registers MultiplySides(const Arithmetic& arithmetic, const Side& left, const Side& right,
                        const std::optional<Registers>& addend) {
  const std::optional<int> run = StepsInARun(arithmetic);
  Registers totals = addend.value_or(Registers(8L * left.count * right.count, 0.0F));
  std::vector<std::vector<Factor>> a(left.count);
  for (int first = 0; first < left.steps; first += run.value_or(1)) {
    const int steps = std::min(run.value_or(1), left.steps - first);
    const bool apart = run && (addend || first > 0);
    // Runs do not depend on each other, so ptxas would start on many at once, and spill.
    if (arithmetic.splits && first > 0) ptx::SyncWarp();
    for (int m = 0; m < left.count; ++m) a[m] = FactorsOf(arithmetic, left, m, first, steps);
    for (int n = 0; n < right.count; ++n) {
      const std::vector<Factor> b = FactorsOf(arithmetic, right, n, first, steps);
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

}  // namespace jitattn::nvidia
