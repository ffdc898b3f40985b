#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace jitattn {

// There is at least one value.
inline double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * (values.size() - 1);
  const size_t below = place;
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - below);
}

}  // namespace jitattn
