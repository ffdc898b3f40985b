#include "runtime/verify/sample_lengths.h"

#include <cmath>
#include <numeric>
#include <random>

#include "support/integers.h"
#include "support/interruption.h"

namespace jitattn {
namespace {

std::vector<int64_t> Curve(int64_t count, int64_t longest, double steepness) {
  std::vector<int64_t> lengths(count);
  for (int64_t i = 0; i < count; ++i)
    lengths[i] = 1 + std::llround((longest - 1) * std::pow(1 - 1.0 * i / count, steepness));
  return lengths;
}

// The flattest that is no longer in all than `total`, or else the steepest.
std::vector<int64_t> CurveOfTotal(int64_t count, int64_t longest, int64_t total) {
  double flat = -40;  // Logarithms of the steepness.
  double steep = 40;
  for (int step = 0; step < 30; ++step) {
    Checkpoint();
    const double middle = std::midpoint(flat, steep);
    const std::vector<int64_t> lengths = Curve(count, longest, std::exp(middle));
    (std::reduce(lengths.begin(), lengths.end()) > total ? flat : steep) = middle;
  }
  return Curve(count, longest, std::exp(steep));
}

}  // namespace

SampleLengths::SampleLengths(int64_t count, int64_t total, int64_t longest,
                             const SampleLengths* least)
    : count_(count), longest_(0), starts_{0} {
  const int64_t first = std::max(std::min(longest, total - count + 1), CeilDiv(total, count));
  std::vector<int64_t> lengths = CurveOfTotal(count, first, total);
  // Always the same order, so that long queries meet long keys.
  std::ranges::shuffle(lengths, std::mt19937(1));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t length = std::max(lengths[i], least != nullptr ? (*least)[i] : 0);
    longest_ = std::max(longest_, length);
    starts_.push_back(starts_.back() + length);
  }
}

SampleLengths SampleLengths::InPages(int64_t page_size) const {
  SampleLengths pages = *this;
  pages.longest_ = CeilDiv(longest_, page_size);
  for (size_t i = 1; i < starts_.size(); ++i)
    pages.starts_[i] = pages.starts_[i - 1] + CeilDiv((*this)[i - 1], page_size);
  return pages;
}

SampleLengths QueriesOf(const Attention& problem) {
  const Spread& spread = problem.spread;
  const int64_t total = problem.batch * problem.queries;
  if (total == 0 || (spread.sequences == 0 && spread.longest_queries == 0))
    return {problem.batch, problem.queries};
  const int64_t count = spread.sequences > 0 ? spread.sequences : problem.batch;
  return {std::min(count, total), total, spread.longest_queries};
}

SampleLengths KeysOf(const Attention& problem, const SampleLengths& queries) {
  const Spread& spread = problem.spread;
  const int64_t mean = spread.mean_keys > 0 ? spread.mean_keys : problem.keys;
  if (queries.count() == 0 || mean == 0 || spread.longest_keys == 0) return {queries.count(), mean};
  // A sequence's queries are usually among its keys.
  return {queries.count(), queries.count() * mean, spread.longest_keys,
          spread.longest_keys >= queries.longest() ? &queries : nullptr};
}

}  // namespace jitattn
