#include "autotune/models/cpu_balance.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

namespace jitattn {
namespace {

using ScheduleOf = std::function<CpuSchedule(const Blueprint&)>;

// Less is not worth another kernel.
constexpr double kLeastGain = 1.02;

Blueprint Resized(Blueprint blueprint, int warps, int split) {
  blueprint.block_q = blueprint.warp_rows() * warps;
  blueprint.warps = warps;
  blueprint.split = split;
  return blueprint;
}

// The members of a family are shared out alike, so the last stands for them all.
std::vector<Blueprint> BetterFits(const std::vector<Blueprint>& family, bool may_split,
                                  const ScheduleOf& schedule_of) {
  std::set<std::pair<int, int>> sizes;
  for (const Blueprint& member : family) sizes.emplace(member.warps, member.split);
  double best = INFINITY;
  double perfect = INFINITY;
  for (const auto& [warps, split] : sizes) {
    const CpuSchedule schedule = schedule_of(Resized(family.back(), warps, split));
    best = std::min(best, schedule.ExpectedCycles());
    perfect = std::min(perfect, schedule.EvenCycles());
  }
  double to_beat = best / kLeastGain;
  std::map<bool, Blueprint> by_splitting;
  for (const int split : {0, 1, 2, 4}) {
    if (perfect >= to_beat || (split > 0 && !may_split)) break;
    for (int warps = sizes.rbegin()->first; warps > 0; --warps) {
      const Blueprint resized = Resized(family.back(), warps, split);
      if (const double cycles = schedule_of(resized).ExpectedCycles(); cycles < to_beat) {
        to_beat = cycles;
        by_splitting[split > 0] = resized;
      }
    }
  }
  const auto fits = std::views::values(by_splitting);
  return {fits.begin(), fits.end()};
}

}  // namespace

std::vector<Blueprint> WithBalancedBlocks(const std::vector<Blueprint>& usual, bool may_split,
                                          const ScheduleOf& schedule_of) {
  std::map<std::array<int, 5>, std::vector<Blueprint>> families;
  for (const Blueprint& each : usual) {
    if (each.routine == RoutineId::kUnit)
      families[{each.warp_rows(), each.pack, each.relay, each.block_n, each.block_k}].push_back(
          each);
  }
  std::vector<Blueprint> candidates = usual;
  std::set<Blueprint> listed(usual.begin(), usual.end());
  for (const auto& [kind, family] : families) {
    for (const Blueprint& fit : BetterFits(family, may_split, schedule_of)) {
      for (const Blueprint& member : family) {
        const Blueprint resized = Resized(member, fit.warps, fit.split);
        if (listed.insert(resized).second) candidates.push_back(resized);
      }
    }
  }
  return candidates;
}

}  // namespace jitattn
