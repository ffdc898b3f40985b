#pragma once

#include <absl/container/flat_hash_map.h>

#include "runtime/devices/device.h"
#include "runtime/devices/gpu/gpu.h"
#include "support/mutex.h"

namespace jitattn::gpu {

// Memory that comes and goes in the stream's order, so it waits for nothing and a graph can capture
// it.
DeviceMemory InStreamOrder(Gpu& gpu, size_t bytes, void* stream);

class GpuKernel final : public Kernel {
 public:
  // Loads it into the current context now, and into any other on its first launch there.
  GpuKernel(Gpu& gpu, KernelImage image);
  ~GpuKernel() override;

  size_t WorkspaceBytes(const Problem& problem, const KernelArgs& args) const override;
  void Launch(const Problem& problem, const KernelArgs& args, const Queue& queue) const override;
  void Run(LaunchPlan& plan, const Queue& queue, const InContext& context) const;

 private:
  struct Loaded {
    CUmodule module = nullptr;
    CUfunction function = nullptr;
  };

  CUfunction FunctionIn(const InContext& context) const;

  Gpu& gpu_;
  KernelImage image_;
  mutable SharedMutex mutex_;
  mutable absl::flat_hash_map<uint64_t, Loaded> loaded_ ABSL_GUARDED_BY(mutex_);  // By context.
};

}  // namespace jitattn::gpu
