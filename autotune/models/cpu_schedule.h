// How evenly a call's blocks fall on a CPU's threads. What the blocks cost is CpuModel's business.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "autotune/models/cpu_model.h"
#include "compiler/contract/blueprint.h"
#include "compiler/launch/launch_plan.h"
#include "ir/problem/attention.h"
#include "ir/problem/matmul.h"

namespace jitattn {

// A relay's blocks draw their own tickets, and each ends after the one before it in its head.
struct Relaying {
  int64_t slots;    // The blocks of a head.
  int64_t section;  // The heads that take turns.
  double lag;       // By at least this much.
};

// One launch, for a batch of equal sequences. Costs are in one core's cycles.
struct LaunchCosts {
  int64_t blocks = 0;
  double flops = 0;  // These two are the Launch's.
  BlockOrder order{};
  double total = 0;
  double longest = 0;  // Of any block, or chain of blocks that wait for each other.
  std::function<double(int64_t block)> of_block{};
  std::optional<Relaying> relay{};
  bool may_fit_otherwise = false;  // The calls that it stands for have other lengths, or a map.
};

class CpuSchedule {
 public:
  // What a block with these rows of a head costs.
  using RowCycles = std::function<double(int64_t first, int64_t last)>;

  static CpuSchedule OfForward(const CpuFacts& facts, const Attention& problem,
                               const Blueprint& blueprint, const RowCycles& cycles);
  // `of_keys` takes a block of keys to see the mean count of queries, as Transposed has it.
  static CpuSchedule OfBackward(const CpuFacts& facts, const Attention& problem,
                                const Blueprint& blueprint, const RowCycles& of_queries,
                                const RowCycles& of_keys);
  // The problem must outlive it.
  static CpuSchedule OfMatmul(const CpuFacts& facts, const Matmul& problem,
                              const Blueprint& blueprint, double multiplying, double joining);

  const std::vector<LaunchCosts>& launches() const { return launches_; }

  struct Replayed {
    double cycles;
    double idle;  // The share of all the threads' time, those that are never woken included.
  };
  // Deals every block as the device does, to threads that start together and run at one speed.
  Replayed Replay() const;
  // For ranking blueprints. It is quick, however many blocks there are.
  double ExpectedCycles() const;
  // If the same work were shared perfectly, by as many threads as are worth waking.
  double EvenCycles() const;

 private:
  explicit CpuSchedule(const CpuFacts& facts) : facts_(facts) {}

  void Add(LaunchCosts launch);
  int Workers(const LaunchCosts& launch) const;
  double Finish(const LaunchCosts& launch) const;
  double Elapsed(const LaunchCosts& launch, double finish) const;

  CpuFacts facts_;
  std::vector<LaunchCosts> launches_;
};

}  // namespace jitattn
