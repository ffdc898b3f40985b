#include "runtime/verify/sample.h"

#include <cmath>

#include "runtime/verify/append_sample.h"
#include "runtime/verify/attention_sample.h"
#include "runtime/verify/matmul_sample.h"
#include "runtime/verify/merge_sample.h"
#include "support/interruption.h"

namespace jitattn {

std::unique_ptr<Sample> Sample::Of(const Problem& problem, Workbench& bench) {
  using Made = std::unique_ptr<Sample>;
  return Match(
      problem,
      [&](const Attention& each) -> Made { return std::make_unique<AttentionSample>(each, bench); },
      [&](const Merge& each) -> Made { return std::make_unique<MergeSample>(each, bench); },
      [&](const Append& each) -> Made { return std::make_unique<AppendSample>(each, bench); },
      [&](const Matmul& each) -> Made { return std::make_unique<MatmulSample>(each, bench); });
}

void Sample::ForSomeRows(int64_t count, const Index& shape,
                         const std::function<void(const Index&)>& visit) {
  const auto [batch, heads, length, columns] = shape;
  const int64_t total = batch * heads * length;
  for (int64_t n = 0; n < std::min(count, total); ++n) {
    // Multiples of the golden ratio spread evenly, and follow no tile size.
    const double place = std::fmod(n * 0.6180339887498949, 1.0);
    int64_t row = n == 1 ? total - 1 : static_cast<int64_t>(place * total);
    if (total <= count) row = n;
    Checkpoint();
    visit({row / length / heads, row / length % heads, row % length});
  }
}

}  // namespace jitattn
