#pragma once

#include <optional>
#include <random>
#include <vector>

namespace jitattn {

// Finds the fastest of some contenders from one sample at a time. A sample is a contender's time
// over that of contender 0, the incumbent, on the same data a moment later, so neither the size of
// the call nor the machine's mood matters. The incumbent is sampled against itself too, since going
// first has a cost of its own.
class PairedRace {
 public:
  explicit PairedRace(size_t contenders);

  // Who should be sampled next. Nobody, once the race is over.
  std::optional<size_t> Next();
  void Add(size_t contender, double ratio);

  // The incumbent, unless another is clearly faster.
  size_t Winner() const;
  // A contender's time over the incumbent's.
  double Relative(size_t contender) const;

 private:
  double Centre(size_t contender) const;
  double StandardError() const;
  size_t Leader() const;

  std::vector<std::vector<double>> samples_;  // Their logarithms.
  std::vector<size_t> racing_;
  size_t turn_ = 0;  // In racing_.
  size_t rounds_ = 0;
  std::minstd_rand random_{1};
};

}  // namespace jitattn
