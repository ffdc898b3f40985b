#include "tools/simulator/ptx/launch.h"

#include <algorithm>
#include <bit>
#include <format>
#include <random>
#include <set>
#include <string>

#include "tools/simulator/ptx/interpreter.h"
#include "tools/simulator/ptx/text/types.h"
#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {
namespace {

// A warp that polls memory must let the others run.
constexpr uint64_t kJumpsPerTurn = 4096;

// Rounds in which every warp polls in vain and nothing changes. A bounded spin may need a few.
constexpr int kMaxIdleRounds = 1 << 14;

// A spin on memory has no idle round if the other warps go round with it, through barriers.
constexpr uint64_t kMaxRepeatedPolls = 1 << 18;

void Fill(Warp& warp, Register reg, uint64_t value) {
  if (reg.bits == 1) {
    warp.predicates[reg.index] = value != 0 ? kAllLanes : 0;
  } else if (reg.bits <= 32) {
    warp.narrow[reg.index].lanes.fill(value);
  } else {
    warp.wide[reg.index].lanes.fill(value);
  }
}

// Holds one block's state, which every block of the grid reuses.
class GridRunner {
 public:
  GridRunner(const Kernel& kernel, const Launch& launch, const Schedule& schedule,
             const AddressSpace& global, std::span<Counters> counters)
      : kernel_(kernel),
        launch_(launch),
        schedule_(schedule),
        threads_(Volume(launch.block)),
        warp_count_((threads_ + kWarpSize - 1) / kWarpSize),
        block_{.global = global,
               .parameters = launch.parameters,
               .constants = kernel.constant_bank,
               .local_bytes = kernel.local_bytes,
               .shared{kSharedOrigin, kernel.static_shared_bytes + launch.dynamic_shared_bytes,
                       kernel.smallest_shared_access, warp_count_, kernel.source},
               .tensor_ordering = TensorOrdering(schedule.implies_tcgen05_fences),
               .source = kernel.source,
               .counters = counters},
        random_(schedule.seed) {
    warps_.reserve(warp_count_);
    for (int index = 0; index < warp_count_; ++index) {
      SetUp(warps_.emplace_back(Warp{block_, index}));
    }
  }

  void RunBlock(Dim3 index) {
    block_index_ = index;
    block_.shared.StartBlock();
    block_.barriers.StartBlock(warp_count_);
    block_.mbarriers.StartBlock();
    block_.polls.StartBlock();
    block_.warpgroups.StartBlock(warp_count_, kernel_.entry_registers);
    block_.tensor_memory.StartBlock();
    for (Warp& warp : warps_) Restart(warp);
    for (int idle_rounds = 0;;) {
      ready_.clear();
      for (Warp& warp : warps_) {
        if (warp.live != 0 && !warp.is_at_barrier) ready_.push_back(&warp);
      }
      if (ready_.empty()) break;
      std::ranges::shuffle(ready_, random_);
      const uint64_t changes = Changes();
      for (Warp* warp : ready_) RunTurn(*warp);
      const bool is_idle =
          changes == Changes() && std::ranges::all_of(ready_, &Warp::has_polled_in_vain);
      idle_rounds = is_idle ? idle_rounds + 1 : 0;
      if (idle_rounds > kMaxIdleRounds) ReportStuckWarps();
    }
    if (std::ranges::any_of(warps_, &Warp::live)) ReportStuckWarps();
    for (Warp& warp : warps_) FinishWarp(warp);
  }

 private:
  uint64_t Changes() const { return block_.mbarriers.changes() + block_.polls.changes(); }

  std::string DescribeWait(const Warp& warp) const {
    if (warp.has_polled_in_vain) {
      return block_.polls.IsAtPoll(warp) ? block_.polls.DescribeWait(warp)
                                         : block_.mbarriers.DescribeWait(warp);
    }
    return block_.warpgroups.IsWaiting(warp) ? "no other warp frees enough registers"
                                             : "no other warp can reach this barrier";
  }

  // Any of them may be the cause, so the report lists those that wait somewhere else too.
  [[noreturn]] void ReportStuckWarps() const {
    const Warp* first = nullptr;
    std::string message;
    std::set<uint32_t> places;
    for (const Warp& warp : warps_) {
      if (warp.live == 0 || !places.insert(warp.pc).second) continue;
      const std::string reason = DescribeWait(warp);
      if (first == nullptr) {
        first = &warp;
        message = reason;
      } else {
        message += std::format("; warp {} waits at line {}, where {}", warp.index,
                               kernel_.source[warp.pc].line, reason);
      }
    }
    ReportDeadlock(*first, message);
  }

  // The block's shared memory goes to another, so no copy may still use it.
  void FinishWarp(Warp& warp) {
    try {
      block_.warpgroups.CheckFinished(warp);
      block_.mbarriers.CheckFinished(warp);
      block_.tensor_memory.CheckFinished(warp);
      for (const TensorStore& store : warp.tensor_stores) {
        if (!store.has_read) {
          warp.pc = store.who.instruction;
          throw Fault(FaultKind::kUnfinishedCopy, store.who.lane,
                      "the block ends with no wait for this copy");
        }
        store.Land();
      }
    } catch (const Fault& fault) {
      Report(warp, fault);
    }
  }

  void SetUp(Warp& warp) const {
    warp.predicates.resize(kernel_.predicate_registers);
    warp.narrow.resize(kernel_.narrow_registers);
    warp.wide.resize(kernel_.wide_registers);
    warp.local.resize((kernel_.local_bytes + 3) / 4);
    warp.local_rows_written = warp.local.size();
    for (auto [reg, value] : kernel_.literals) Fill(warp, reg, value);
    for (auto [reg, special] : kernel_.specials) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        warp.narrow[reg.index].lanes[lane] = ValueOf(special, warp, lane);
      }
    }
  }

  void Restart(Warp& warp) const {
    warp.live = LowBits(std::min(kWarpSize, threads_ - warp.index * kWarpSize));
    warp.paths = {{.pc = 0, .lanes = warp.live, .rank = 0}};
    warp.jumps = 0;
    warp.copies.clear();
    warp.tensor_stores.clear();
    if (kernel_.uses_wgmma) warp.wgmma.Reset(kernel_.narrow_registers);
    for (Register reg : kernel_.read_before_written) Fill(warp, reg, ~uint64_t{0});
    for (uint32_t row = 0; row < warp.local_rows_written; ++row) {
      warp.local[row].lanes.fill(kPoisonWord);
    }
    warp.local_rows_written = 0;
    for (auto [reg, special] : kernel_.specials) {
      if (special.kind == Special::Kind::kBlockIndex) Fill(warp, reg, ValueOf(special, warp, 0));
    }
  }

  Dim3 ThreadIndex(const Warp& warp, int lane) const {
    return Unflatten(warp.index * kWarpSize + lane, launch_.block);
  }

  uint32_t ValueOf(Special special, const Warp& warp, int lane) const {
    switch (special.kind) {
      using enum Special::Kind;
      case kThreadIndex:
        return ThreadIndex(warp, lane)[special.axis];
      case kBlockSize:
        return launch_.block[special.axis];
      case kBlockIndex:
        return block_index_[special.axis];
      case kGridSize:
        return launch_.grid[special.axis];
      case kLane:
        return lane;
      case kWarp:
        return warp.index;
      case kLaneMaskEq:
        return kLaneBits[lane];
      case kLaneMaskLt:
        return LowBits(lane);
      case kLaneMaskLe:
        return LowBits(lane + 1);
      case kLaneMaskGt:
        return ~LowBits(lane + 1);
      case kLaneMaskGe:
        return ~LowBits(lane);
      case kDynamicSharedBytes:
        return launch_.dynamic_shared_bytes;
    }
    return kPoisonWord;
  }

  void RunTurn(Warp& warp) const {
    warp.has_polled_in_vain = false;
    try {
      RunWarp(kernel_, warp, kJumpsPerTurn);
    } catch (const Fault& fault) {
      Report(warp, fault);
    }
    if (block_.polls.RepeatsOf(warp) > kMaxRepeatedPolls) ReportDeadlock(warp, DescribeWait(warp));
    if (warp.live != 0 && warp.jumps > schedule_.max_jumps) {
      ReportDeadlock(warp, "still running after " + std::to_string(warp.jumps) + " branches");
    }
  }

  [[noreturn]] void ReportDeadlock(const Warp& warp, const std::string& message) const {
    Report(warp, Fault(FaultKind::kDeadlock, std::countr_zero(warp.live), message));
  }

  [[noreturn]] void Report(const Warp& warp, const Fault& fault) const {
    throw fault.At(kernel_.source[warp.pc], block_index_, ThreadIndex(warp, fault.lane()));
  }

  const Kernel& kernel_;
  const Launch& launch_;
  const Schedule& schedule_;
  const int threads_;
  const int warp_count_;
  Block block_;
  Dim3 block_index_{};
  std::vector<Warp> warps_;
  std::vector<Warp*> ready_;
  std::mt19937_64 random_;
};

}  // namespace

void Run(const Kernel& kernel, const Launch& launch, const Schedule& schedule,
         const AddressSpace& global, std::span<Counters> counters) {
  GridRunner runner(kernel, launch, schedule, global, counters);
  ForEachBlock(launch, schedule, [&](Dim3 index) { runner.RunBlock(index); });
}

}  // namespace jitattn::sim::ptx
