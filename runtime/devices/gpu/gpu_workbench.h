#pragma once

#include <jitattn/jitattn.h>

#include "runtime/devices/device.h"
#include "runtime/devices/gpu/gpu.h"

namespace jitattn::gpu {

// Works on a stream of its own. All of its memory comes from the caller's allocator, if there is
// one.
class GpuWorkbench final : public Workbench {
 public:
  GpuWorkbench(Gpu& gpu, const jitattn_context_options& callbacks, size_t l2_bytes,
               void* callers_stream);

  Queue queue() override { return {.stream = stream_.get(), .lend = Lend, .lender = this}; }
  DeviceMemory Allocate(size_t bytes) override;
  void Upload(void* to, const void* from, size_t bytes) override;
  void Wait() override;
  void Download(void* to, const void* from, size_t bytes) override;
  double Time(const std::function<void(const Queue&)>& launch) override;
  double TimeReplayed(const std::function<void(const Queue&)>& launch) override;

 private:
  static void* Lend(void* self, size_t bytes);
  void WaitForCaller() const;

  Gpu& gpu_;
  const Driver& driver_;
  const DLDevice place_;
  const jitattn_context_options& callbacks_;
  const size_t flush_bytes_;
  CUstream callers_stream_;
  const InContext context_;
  const OutsideCapture relaxed_;
  std::shared_ptr<CUstream_st> stream_;
  DeviceMemory flush_;
  DeviceMemory workspace_;
  size_t workspace_bytes_ = 0;
};

}  // namespace jitattn::gpu
