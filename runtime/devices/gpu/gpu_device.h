#pragma once

#include "runtime/devices/device.h"
#include "runtime/devices/gpu/gpu.h"
#include "runtime/devices/gpu/gpu_kernel.h"
#include "runtime/devices/settings.h"

namespace jitattn::gpu {

// With settings.simulate, the simulator, set up as that target.
const Driver& DriverFor(const Settings& settings, Vendor vendor);

class GpuDevice final : public Device {
 public:
  GpuDevice(const Settings& settings, std::unique_ptr<Gpu> gpu);

  std::string id() const override { return id_; }
  const GpuTarget& target() const override { return model().target(); }
  const GpuModel& model() const override { return gpu_.model(); }
  Traits traits() const override {
    return {.measures = !gpu_.driver.simulated, .asynchronous = true};
  }

  std::unique_ptr<Kernel> Load(const KernelImage& image) override;
  bool IsCapturing(void* stream) override;
  void Synchronize(void* stream) override;
  void Drain() override;
  DeviceMemory Workspace(size_t bytes, void* stream) override {
    return InStreamOrder(gpu_, bytes, stream);
  }
  std::unique_ptr<Stopwatch> OpenStopwatch(void* stream) override;
  std::shared_ptr<void> Reach(const std::vector<HostBytes>& arrays) override;

  std::unique_ptr<Workbench> OpenWorkbench(void* stream) override;
  Peaks MeasurePeaks(void* stream) override;

 private:
  const jitattn_context_options callbacks_;
  const std::unique_ptr<Gpu> owned_;
  Gpu& gpu_ = *owned_;
  const std::string id_;
};

}  // namespace jitattn::gpu
