#include "runtime/devices/gpu/gpu_workbench.h"

#include "runtime/devices/gpu/gpu_stopwatch.h"
#include "support/error.h"

namespace jitattn::gpu {
namespace {

CUdeviceptr OnDevice(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

}  // namespace

GpuWorkbench::GpuWorkbench(Gpu& gpu, const jitattn_context_options& callbacks, size_t l2_bytes,
                           void* callers_stream)
    : gpu_(gpu),
      driver_(gpu.driver),
      place_{gpu.driver.vendor == Vendor::kAmd ? kDLROCM : kDLCUDA, gpu.ordinal},
      callbacks_(callbacks),
      flush_bytes_(2 * l2_bytes),
      callers_stream_(static_cast<CUstream>(callers_stream)),
      context_(gpu),
      relaxed_(gpu.driver) {
  WaitForCaller();
  CUstream stream = nullptr;
  driver_.StreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  stream_ = Own(stream, driver_.StreamDestroy);
}

void GpuWorkbench::WaitForCaller() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver_.StreamIsCapturing(callers_stream_, &status);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) driver_.StreamSynchronize(callers_stream_);
}

void* GpuWorkbench::Lend(void* self, size_t bytes) {
  GpuWorkbench& bench = *static_cast<GpuWorkbench*>(self);
  if (bench.workspace_bytes_ < bytes) {
    bench.workspace_ = bench.Allocate(bytes);
    bench.workspace_bytes_ = bytes;
  }
  return bench.workspace_.get();
}

DeviceMemory GpuWorkbench::Allocate(size_t bytes) {
  if (callbacks_.allocate == nullptr) {
    CUdeviceptr memory = 0;
    driver_.MemAlloc(&memory, bytes);
    return {reinterpret_cast<void*>(memory),
            [this](void* done) { driver_.MemFree.Try(OnDevice(done)); }};
  }
  void* memory = callbacks_.allocate(callbacks_.user, place_, bytes);
  if (memory == nullptr) Fail(Fault::kOutOfMemory, "cannot allocate {} bytes on the GPU", bytes);
  DeviceMemory owned(memory, [this](void* done) {
    driver_.StreamSynchronize.Try(stream_.get());
    callbacks_.deallocate(callbacks_.user, place_, done);
  });
  // A caching allocator hands out blocks that work queued on that stream may still be using.
  WaitForCaller();
  return owned;
}

void GpuWorkbench::Wait() { driver_.StreamSynchronize(stream_.get()); }

void GpuWorkbench::Upload(void* to, const void* from, size_t bytes) {
  driver_.MemcpyHtoDAsync(OnDevice(to), from, bytes, stream_.get());
  driver_.StreamSynchronize(stream_.get());
}

void GpuWorkbench::Download(void* to, const void* from, size_t bytes) {
  driver_.MemcpyDtoHAsync(to, OnDevice(from), bytes, stream_.get());
  driver_.StreamSynchronize(stream_.get());
}

double GpuWorkbench::Time(const std::function<void(const Queue&)>& launch) {
  if (!flush_) flush_ = Allocate(flush_bytes_);
  GpuStopwatch stopwatch(gpu_, stream_.get());
  // Pushes the data out of L2, and keeps the GPU busy while the host queues the launch.
  driver_.MemsetD8Async(OnDevice(flush_.get()), 0, flush_bytes_, stream_.get());
  stopwatch.Mark();
  launch(queue());
  stopwatch.Mark();
  stopwatch.WaitForLastMark();
  return stopwatch.Laps().value().front();
}

double GpuWorkbench::TimeReplayed(const std::function<void(const Queue&)>& launch) {
  constexpr int kLaunches = 8;
  CUgraph captured = nullptr;
  driver_.StreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    for (int i = 0; i < kLaunches; ++i) launch(queue());
  } catch (const std::exception&) {
    driver_.StreamEndCapture.Try(stream_.get(), &captured);
    if (captured != nullptr) driver_.GraphDestroy.Try(captured);
    throw;
  }
  driver_.StreamEndCapture(stream_.get(), &captured);
  const auto graph = Own(captured, driver_.GraphDestroy);
  CUgraphExec made = nullptr;
  driver_.GraphInstantiate(&made, graph.get(), 0);
  const auto executable = Own(made, driver_.GraphExecDestroy);
  const auto replay = [&](const Queue&) { driver_.GraphLaunch(executable.get(), stream_.get()); };
  // The first replay also uploads the graph.
  replay(queue());
  return Time(replay) / kLaunches;
}

}  // namespace jitattn::gpu
