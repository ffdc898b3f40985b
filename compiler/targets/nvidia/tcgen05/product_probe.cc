#include "compiler/targets/nvidia/tcgen05/product_probe.h"

#include "compiler/targets/gpu/probes.h"
#include "compiler/targets/nvidia/pipes/descriptors.h"
#include "compiler/targets/nvidia/pipes/pipe_thread.h"
#include "compiler/targets/nvidia/tcgen05/blackwell_ptx.h"

namespace jitattn::nvidia {
namespace {

constexpr int kAllocated = 256;
constexpr int kMbarrierAt = ProductProbe::kColumns * kStepBytes;
constexpr int kAddressAt = kMbarrierAt + ptx::kMbarrierBytes;
static_assert(kAddressAt < kProbeSharedBytes);

void InTheFirstWarp(const std::function<void()>& body) {
  If(tile::Primitives::Current().WarpIndex() == 0, body);
}

}  // namespace

ProductProbe::ProductProbe() : shared_(PipeThread::Current(0).shared) {
  InTheFirstWarp([&] {
    ptx::AllocateColumns(shared_ + kAddressAt, kAllocated);
    ptx::IfElected([&] { ptx::InitMbarrier(shared_ + kMbarrierAt, 1); });
  });
  ptx::FenceAsyncProxy();
  ptx::SyncBlock();
  sums_ = ptx::Broadcast(ptx::LoadShared(shared_ + kAddressAt, 1)[0]);
}

void ProductProbe::Step() const {
  const ptx::Descriptor side = Descriptor({shared_, kColumns, kStepBytes / 2, DType::kF16}, 0, 0);
  InTheFirstWarp([&] {
    ptx::IfElected([&] {
      for (int i = 0; i < kProductsInAStep; ++i) {
        ptx::IssueProduct({kColumns, DType::kF16, DType::kF16, false, false}, sums_, side, side,
                          tile::Bool(i > 0));
      }
    });
  });
}

void ProductProbe::Stop() const {
  InTheFirstWarp([&] {
    ptx::ArriveAfterProducts(shared_ + kMbarrierAt);
    ptx::Wait(shared_ + kMbarrierAt, 0);
    ptx::FreeColumns(sums_, kAllocated);
  });
}

}  // namespace jitattn::nvidia
