#include "runtime/devices/cuda/cuda_gpu.h"

#include <cstring>

#include <atomic>

#include "autotune/models/nvidia_model.h"
#include "runtime/devices/cuda/tensor_maps.h"
#include "support/error.h"

namespace jitattn::gpu {
namespace {

using nvidia::NvidiaTarget;

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const Driver& api, int index, int barrier_timeout_ms)
      : Gpu(api, index), target_(FindTarget(barrier_timeout_ms)) {}
  ~CudaGpu() override {
    if (primary_ != nullptr) cuDevicePrimaryCtxRelease.Try(device);
  }

  const GpuModel& model() const override { return model_; }
  int sms() const override { return sms_; }
  void Configure(CUfunction function, const LaunchShape& shape) const override {
    cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                       shape.scratch_bytes);
  }
  void Launch(const Dispatch& grid) const override;
  void WriteTensorMap(const BoxedTensor& tensor, void* map) const override {
    const CUtensorMap encoded = EncodeTensorMap(cuTensorMapEncodeTiled, tensor);
    std::memcpy(map, &encoded, sizeof encoded);
  }

 private:
  Visit Enter() override;
  void Leave(const Visit& /*visit*/) const override {
    CUcontext left = nullptr;
    cuCtxPopCurrent.Try(&left);
  }
  uint64_t ContextId() const override;

  int Attribute(CUdevice_attribute attribute) const;
  NvidiaTarget FindTarget(int barrier_timeout_ms) const;
  GpuFacts FindFacts() const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name.
#define JITATTN_MEMBER(name) const Function<decltype(&::name)> name{driver, JITATTN_QUOTE(name)}
  JITATTN_MEMBER(cuCtxGetCurrent);
  JITATTN_MEMBER(cuCtxGetDevice);
  JITATTN_MEMBER(cuCtxGetId);
  JITATTN_MEMBER(cuCtxPopCurrent);
  JITATTN_MEMBER(cuCtxPushCurrent);
  JITATTN_MEMBER(cuDeviceGetAttribute);
  JITATTN_MEMBER(cuDevicePrimaryCtxRelease);
  JITATTN_MEMBER(cuDevicePrimaryCtxRetain);
  JITATTN_MEMBER(cuFuncSetAttribute);
  JITATTN_MEMBER(cuTensorMapEncodeTiled);
#undef JITATTN_MEMBER

  const int sms_ = Attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  const NvidiaTarget target_;
  const NvidiaModel model_{target_, FindFacts()};
  // Retained only when needed: it takes memory, and the caller may have a context of its own.
  std::atomic<CUcontext> primary_ = nullptr;
};

int CudaGpu::Attribute(CUdevice_attribute attribute) const {
  int value = 0;
  cuDeviceGetAttribute(&value, attribute, device);
  return value;
}

NvidiaTarget CudaGpu::FindTarget(int barrier_timeout_ms) const {
  const int capability = 10 * Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         Attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const nvidia::Chip* nearest = nullptr;
  for (const nvidia::Chip& chip : nvidia::kChips) {
    // Code for an "a" target runs on no other chip.
    if (chip.capability == capability ||
        (chip.capability < capability && !chip.name.ends_with('a'))) {
      nearest = &chip;
    }
  }
  if (nearest == nullptr) {
    Fail(Fault::kUnavailable, "{} has compute capability {}.{}; jitattn needs 8.0 or later", Name(),
         capability / 10, capability % 10);
  }
  nvidia::Chip chip = *nearest;
  chip.shared_bytes = Attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // 10.1 is a family of its own.
  if (capability / 10 != chip.capability / 10 || capability == 101) chip.has_tensor_memory = false;
  const bool assembled =
      !driver.simulated && (chip.capability == capability || chip.has_tensor_memory);
  return {chip, assembled ? NvidiaTarget::Output::kCubin : NvidiaTarget::Output::kPtx,
          barrier_timeout_ms};
}

GpuFacts CudaGpu::FindFacts() const {
  GpuFacts facts = KnownGpu(target_.name());
  if (driver.simulated) return facts;
  facts.sms = sms_;
  facts.l2_bytes = Attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  return facts;
}

Gpu::Visit CudaGpu::Enter() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  CUdevice current = -1;
  if (context != nullptr) cuCtxGetDevice(&current);
  if (current == device) return {};
  if (primary_ == nullptr) {
    cuDevicePrimaryCtxRetain(&context, device);
    if (primary_.exchange(context) != nullptr) cuDevicePrimaryCtxRelease(device);
  }
  cuCtxPushCurrent(primary_);
  return {.moved = true};
}

uint64_t CudaGpu::ContextId() const {
  unsigned long long id = 0;
  cuCtxGetId(nullptr, &id);  // The current one.
  return id;
}

void CudaGpu::Launch(const Dispatch& grid) const {
  // The driver copies the arguments, into the launch or into the graph that captures it.
  std::array<void*, 2> parameters = {grid.arguments, grid.tensor_maps};
  driver.LaunchKernel(grid.function, grid.blocks, 1, 1, grid.shape.threads, 1, 1,
                      grid.shape.scratch_bytes, grid.stream, parameters.data(), nullptr);
}

}  // namespace

std::unique_ptr<Gpu> OpenCudaGpu(const Driver& driver, int ordinal, int barrier_timeout_ms) {
  return std::make_unique<CudaGpu>(driver, ordinal, barrier_timeout_ms);
}

}  // namespace jitattn::gpu
