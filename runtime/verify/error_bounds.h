// The errors that a right kernel may have.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "support/dtype.h"

namespace jitattn {

// What f32 sums and the exp may add, for values and scores of order one.
inline constexpr double kF32Slack = 5e-5;
// An LSE's error is absolute up to this size, and relative above it.
inline constexpr double kUsualLse = 16;

// A quantised format's rounding is not relative, so a sample must allow for it.
inline double HalfUlp(DType dtype) {
  return IsQuantised(dtype) ? 0 : std::ldexp(1.0, -Info(dtype).mantissa_bits - 1);
}

inline double SlackAt(double lse) {
  return kF32Slack * (std::isfinite(lse) ? std::max(1.0, std::abs(lse) / kUsualLse) : 1);
}

// `sink` is one more score.
inline double LogSumExp(std::span<const double> scores, double sink = -INFINITY) {
  double max = sink;
  for (const double score : scores) max = std::max(max, score);
  if (!std::isfinite(max)) return max;
  double sum = std::exp(sink - max);
  for (const double score : scores) sum += std::exp(score - max);
  return max + std::log(sum);
}

// For each column. The terms' rounding errors are independent, so they add in squares.
struct Sums {
  explicit Sums(size_t columns) : values(columns), squared_errors(columns) {}

  void Add(double factor, double relative_error, std::span<const float> row) {
    for (size_t c = 0; c < values.size(); ++c) {
      const double term = factor * row[c];
      values[c] += term;
      squared_errors[c] += (relative_error * term) * (relative_error * term);
    }
  }

  std::vector<double> Errors(double slack) const {
    std::vector<double> errors = squared_errors;
    for (double& error : errors) error = std::sqrt(error) + slack;
    return errors;
  }

  std::vector<double> values;
  std::vector<double> squared_errors;
};

}  // namespace jitattn
