#include "autotune/search/paired_race.h"

#include <numeric>

#include "autotune/search/quantile.h"

namespace jitattn {
namespace {

constexpr size_t kOpenRounds = 6;
constexpr size_t kLeastRounds = 12;
constexpr size_t kMostRounds = 60;
// A gain that is smaller is not worth a change of bits.
constexpr double kLeastGain = 0.01;
// Of the standard error of one contender's median. That of a difference is 1.4 times as large.
constexpr double kErrorsBehind = 4;

}  // namespace

PairedRace::PairedRace(size_t contenders) : samples_(contenders), racing_(contenders) {
  std::iota(racing_.begin(), racing_.end(), 0);
}

double PairedRace::Centre(size_t contender) const { return Quantile(samples_[contender], 0.5); }

// From the median deviation of all the samples, which ignores the odd spike.
double PairedRace::StandardError() const {
  constexpr double kForNormalNoise = 1.4826 * 1.2533;
  std::vector<double> deviations;
  for (size_t each = 0; each < samples_.size(); ++each) {
    const double centre = Centre(each);
    for (const double sample : samples_[each]) deviations.push_back(std::abs(sample - centre));
  }
  return kForNormalNoise * Quantile(deviations, 0.5) / std::sqrt(rounds_);
}

size_t PairedRace::Leader() const {
  return std::ranges::min(racing_, {}, [&](size_t each) { return Centre(each); });
}

std::optional<size_t> PairedRace::Next() {
  if (turn_ < racing_.size()) return racing_[turn_];
  if (rounds_ >= kOpenRounds) {
    const double error = StandardError();
    const double limit = Centre(Leader()) + kErrorsBehind * error;
    std::erase_if(racing_, [&](size_t each) { return Centre(each) > limit; });
    if (racing_.size() == 1 || rounds_ >= kMostRounds ||
        (rounds_ >= kLeastRounds && error <= kLeastGain)) {
      return std::nullopt;
    }
  }
  // A model's layers call in a fixed order, which must not favour anyone.
  std::ranges::shuffle(racing_, random_);
  turn_ = 0;
  return racing_.front();
}

void PairedRace::Add(size_t contender, double ratio) {
  samples_[contender].push_back(std::log(ratio));
  if (++turn_ == racing_.size()) ++rounds_;
}

size_t PairedRace::Winner() const {
  return Centre(0) - Centre(Leader()) > kLeastGain ? Leader() : 0;
}

double PairedRace::Relative(size_t contender) const {
  return std::exp(Centre(contender) - Centre(0));
}

}  // namespace jitattn
