#include "tools/simulator/ptx/tcgen05/ordering.h"

#include <bit>
#include <format>
#include <utility>

#include "tools/simulator/ptx/warp.h"

namespace jitattn::sim::ptx {
namespace {

RaceDetector& RacesOf(const Warp& warp) { return warp.block.shared.races(); }

const Horizon& KnownTo(const Warp& warp) { return RacesOf(warp).KnownTo(warp.index).finished; }

bool Holds(const Horizon& horizon, const TensorAccess& access) {
  return access.time < horizon.OfChannel(access.channel);
}

bool AreOneThreadsProducts(const TensorAccess& first, const TensorAccess& second) {
  return first.kind == TensorAccess::Kind::kProduct && second.kind == first.kind &&
         second.channel == first.channel;
}

}  // namespace

uint32_t TensorOrdering::ChannelOf(const Warp& warp, Kind kind, int lane) {
  WarpState& state = warps_[warp.index];
  Channel& channel = kind == Kind::kProduct ? state.products[lane]
                     : kind == Kind::kLoad  ? state.loads
                                            : state.stores;
  if (!channel) channel = RacesOf(warp).NewChannel();
  return *channel;
}

TensorAccess TensorOrdering::Start(const Warp& warp, Kind kind, int lane, uint32_t pipeline) {
  const uint32_t channel = ChannelOf(warp, kind, lane);
  return {.channel = channel,
          .time = RacesOf(warp).TimeOf(channel),
          .instruction = warp.pc,
          .fences = warps_[warp.index].fences,
          .pipeline = pipeline,
          .warp = static_cast<uint8_t>(warp.index),
          .lane = static_cast<uint8_t>(lane),
          .kind = kind};
}

TensorAccess TensorOrdering::StartTransfer(const Warp& warp, Kind kind) {
  const TensorAccess access = Start(warp, kind, 0, 0);
  if (implies_fences_ && kind == Kind::kLoad) Wait(warp, kind);
  return access;
}

TensorAccess TensorOrdering::StartProduct(const Warp& warp, int lane, uint32_t pipeline) {
  return Start(warp, Kind::kProduct, lane, pipeline);
}

void TensorOrdering::Wait(const Warp& warp, Kind kind) {
  RacesOf(warp).Publish(ChannelOf(warp, kind, 0), warps_[warp.index].awaited);
  if (implies_fences_) FenceBeforeSync(warp);
}

void TensorOrdering::Commit(const MbarrierAccess& access) {
  FenceBeforeSync(access.warp);
  access.warp.block.mbarriers.ArriveAfterProducts(
      access, ChannelOf(access.warp, Kind::kProduct, std::countr_zero(access.lanes)));
}

void TensorOrdering::FenceBeforeSync(const Warp& warp) {
  WarpState& state = warps_[warp.index];
  ++state.fences;
  RacesOf(warp).Acquire(warp.index, state.awaited);
}

void TensorOrdering::FenceAfterSync(const Warp& warp) {
  WarpState& state = warps_[warp.index];
  ++state.fences;
  state.fenced = KnownTo(warp);
}

bool TensorOrdering::IsOrdered(const Warp& warp, const TensorAccess& earlier,
                               const TensorAccess& later) const {
  if (AreOneThreadsProducts(earlier, later)) {
    return implies_fences_ || earlier.pipeline == later.pipeline || earlier.fences != later.fences;
  }
  const WarpState& state = warps_[warp.index];
  // Only an asynchronous instruction can run ahead of a barrier.
  const bool needs_fence = !implies_fences_ && later.kind != Kind::kRelease;
  return Holds(needs_fence ? state.fenced : KnownTo(warp), earlier) ||
         Holds(state.awaited.finished, earlier);
}

void TensorOrdering::Report(const Warp& warp, const TensorAccess& earlier,
                            const TensorAccess& later, std::string_view hazard) const {
  const auto [kind, missing] = [&]() -> std::pair<FaultKind, std::string_view> {
    using enum FaultKind;
    if (AreOneThreadsProducts(earlier, later)) return {kMissingFence, "tcgen05.fence or commit"};
    if (Holds(KnownTo(warp), earlier)) {
      return {kMissingFence, "tcgen05.fence::after_thread_sync"};
    }
    if (earlier.kind == Kind::kProduct) return {kUnfinishedProduct, "wait for a commit"};
    if (Holds(warps_[earlier.warp].awaited.finished, earlier)) {
      return {kRace,
              implies_fences_ ? "barrier" : "barrier after a tcgen05.fence::before_thread_sync"};
    }
    if (earlier.kind == Kind::kLoad) return {kUnfinishedLoad, "tcgen05.wait::ld"};
    return {kUnfinishedStore, "tcgen05.wait::st"};
  }();
  const SourceLine& other = warp.block.source[earlier.instruction];
  throw Fault(kind, later.lane,
              std::format("{}, with no {} since warp {} ran line {}: {}", hazard, missing,
                          earlier.warp, other.line, other.form));
}

}  // namespace jitattn::sim::ptx
