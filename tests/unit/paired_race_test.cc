#include "autotune/search/paired_race.h"

#include "testing.h"

namespace jitattn {
namespace {

struct Result {
  size_t winner;
  int samples = 0;
};

// Going first costs 30%, and one sample in twenty is a spike.
Result Race(const std::vector<double>& seconds, double noise, int seed) {
  std::mt19937 random(seed);
  PairedRace race(seconds.size());
  int samples = 0;
  for (; const std::optional<size_t> next = race.Next(); ++samples) {
    const double spike = random() % 20 == 0 ? 5 : 1;
    race.Add(*next, 1.3 * seconds[*next] / seconds[0] * spike *
                        std::lognormal_distribution(0.0, noise)(random));
  }
  return {race.Winner(), samples};
}

TEST(PairedRace, FindsOneWithinFivePercentOfTheBestThroughNoise) {
  const std::vector<double> seconds = {1, 1.2, 0.85, 0.95, 0.88, 1.05, 0.92};
  for (int seed = 0; seed < 50; ++seed)
    EXPECT_LE(seconds[Race(seconds, 0.1, seed).winner], 1.05 * 0.85) << "seed " << seed;
}

TEST(PairedRace, KeepsTheIncumbentAmongEquals) {
  for (int seed = 0; seed < 20; ++seed) EXPECT_EQ(Race({1, 0.998, 1}, 0.002, seed).winner, 0);
}

TEST(PairedRace, EndsSoonIfTheWinnerIsClearAndEndsAlways) {
  EXPECT_EQ(Race({1, 0.5, 2}, 0.01, 1).samples, 3 * 6);
  EXPECT_LE(Race({1, 1, 1}, 1, 1).samples, 3 * 60);
}

}  // namespace
}  // namespace jitattn
