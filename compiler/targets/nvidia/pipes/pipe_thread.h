// Where a thread stands in a routine with a producer, and how its warps wait for each other.
#pragma once

#include "compiler/contract/kernel_image.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/pipes/pipe_plan.h"

namespace jitattn::nvidia {

// Named barriers, after __syncthreads' own.
inline constexpr int kProducerBarrier = 1;
inline constexpr int kFirstConsumerBarrier = 2;
inline constexpr int kFirstTurnBarrier = 5;
inline constexpr int kAllConsumersBarrier = 8;

struct PipeThread {
  // In the kernel that has just begun.
  static PipeThread Current(int barrier_timeout_ms);

  tile::Expr shared;       // The start of shared memory.
  tile::Expr tensor_maps;  // One for each of LaunchShape::boxes.
  tile::Expr warpgroup;    // The producer follows the consumers.
  Team team;               // Its warpgroup.
  int barrier_timeout_ms;  // Zero for none.

  tile::Expr is_first() const { return (warpgroup == 0) & (team.member == 0); }
  tile::Expr MapOf(int box) const { return Advance(tensor_maps, box * kTensorMapBytes); }
  tile::Expr Mbarrier(const PipePlan& plan, const tile::Expr& index) const {
    return shared + plan.mbarrier_offset + index * ptx::kMbarrierBytes;
  }
  // A consumer's strip of rows, and its place among those that share the strip.
  tile::Expr strip(const PipePlan& plan) const { return plan.blueprint.slices > 1 ? 0 : warpgroup; }
  tile::Expr slice(const PipePlan& plan) const { return plan.blueprint.slices > 1 ? warpgroup : 0; }
};

// A place in a ring. The parity of its mbarriers' phase flips with each lap.
class Cursor {
 public:
  explicit Cursor(int stages) : stages_(stages), count_(0) {}
  tile::Expr stage() const { return count_.Get() % stages_; }
  tile::Expr parity() const { return count_.Get() / stages_ % 2; }
  // Plain counts that advance together become one.
  void Advance() const {
    const tile::Expr next = count_.Get() + 1;
    count_.Set(stages_ <= 2 ? next : next % (2 * stages_));
  }

 private:
  int stages_;
  tile::Variable count_;
};

// One arrival for a whole warp.
inline void ArriveAsAWarp(const tile::Expr& mbarrier) {
  ptx::SyncWarp();
  If(tile::Primitives::Current().LaneIndex() == 0, [&] { ptx::Arrive(mbarrier); });
}

// A thread's place in its warpgroup, which then holds no register during the loop.
tile::Expr MemberAfresh();

inline void SyncConsumers(const PipePlan& plan) {
  ptx::Sync(kAllConsumersBarrier, plan.consumers * ptx::kWarpgroupThreads);
}

}  // namespace jitattn::nvidia
