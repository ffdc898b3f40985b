#include "runtime/devices/hip/hip_gpu.h"

#include <absl/strings/str_split.h>

#include "autotune/models/amd_model.h"
#include "runtime/devices/hip/hip_api.h"
#include "support/error.h"

namespace jitattn::gpu {
namespace {

// HIP has no contexts: each thread has a current device, and a module belongs to a device.
class HipGpu final : public Gpu {
 public:
  using Gpu::Gpu;

  const GpuModel& model() const override { return model_; }
  int sms() const override;
  void Launch(const Dispatch& grid) const override;

 private:
  Visit Enter() override;
  void Leave(const Visit& visit) const override { set_device_.Try(visit.earlier_device); }
  uint64_t ContextId() const override { return 0; }

  HipProperties ReadProperties() const;
  amd::Chip FindChip() const;
  GpuFacts FindFacts() const;

  const Function<CUresult (*)(int*)> get_device_{driver, "hipGetDevice"};
  const Function<CUresult (*)(int)> set_device_{driver, "hipSetDevice"};
  const HipProperties properties_ = ReadProperties();
  const amd::AmdTarget target_{FindChip()};
  const AmdModel model_{target_, FindFacts()};
};

HipProperties HipGpu::ReadProperties() const {
  HipProperties properties{};
  Function<CUresult (*)(HipProperties*, int)>(driver, "hipGetDevicePropertiesR0600")(&properties,
                                                                                     ordinal);
  properties.architecture.back() = '\0';
  return properties;
}

amd::Chip HipGpu::FindChip() const {
  const std::string_view name = *absl::StrSplit(properties_.architecture.data(), ':').begin();
  const amd::Chip* known = amd::FindChip(name);
  if (known == nullptr) {
    std::vector<std::string> names;
    names.reserve(amd::kChips.size());
    for (const amd::Chip& chip : amd::kChips) names.emplace_back(chip.name);
    Fail(Fault::kUnavailable, "{} is a {}; jitattn needs {}", Name(), name, Alternatives(names));
  }
  amd::Chip chip = *known;
  chip.lds_bytes = std::min<size_t>(chip.lds_bytes, properties_.shared_bytes);
  return chip;
}

// On RDNA, a multiprocessor of HIP's is a work-group processor, which is what our blocks share. But
// under GPU_ENABLE_WGP_MODE=0 it is a compute unit, with half the threads (ROCclr's rocdevice.cpp).
int HipGpu::sms() const {
  const amd::Chip& chip = target_.chip();
  const bool counts_halves =
      chip.rdna > 0 && 2 * properties_.threads == amd::kSimds * chip.simd.most_waves * chip.lanes();
  return counts_halves ? std::max(properties_.multiprocessors / 2, 1) : properties_.multiprocessors;
}

GpuFacts HipGpu::FindFacts() const {
  GpuFacts facts = KnownGpu(target_.name());
  facts.sms = sms();
  return facts;
}

Gpu::Visit HipGpu::Enter() {
  int current = 0;
  get_device_(&current);
  if (current != ordinal) set_device_(ordinal);
  return {current != ordinal, current};
}

void HipGpu::Launch(const Dispatch& grid) const {
  // One launch has fewer than 2^32 threads.
  const int64_t most = UINT32_MAX / grid.shape.threads;
  for (int64_t first = 0; first < grid.blocks; first += most) {
    int32_t first_block = first;
    std::array<void*, 2> parameters = {grid.arguments, &first_block};
    driver.LaunchKernel(grid.function, std::min(most, grid.blocks - first), 1, 1,
                        grid.shape.threads, 1, 1, grid.shape.scratch_bytes, grid.stream,
                        parameters.data(), nullptr);
  }
}

}  // namespace

std::unique_ptr<Gpu> OpenHipGpu(const Driver& driver, int ordinal) {
  return std::make_unique<HipGpu>(driver, ordinal);
}

}  // namespace jitattn::gpu
