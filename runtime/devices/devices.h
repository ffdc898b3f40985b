#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/devices/device.h"
#include "runtime/devices/settings.h"
#include "support/mutex.h"

namespace jitattn {

// A context's devices. A GPU's driver is loaded only when one is asked for.
class Devices {
 public:
  explicit Devices(const Settings& settings);

  int cpu_threads() const;
  Device& cpu() { return *cpu_; }

  // The device that runs on tensors in this memory.
  Device& For(DLDevice memory);

  // A device with this target, or this product's. If there is none, a stand-in that can explain and
  // compile but not run. No name means the device of host arrays, and "best" means the first GPU,
  // if there is one. `nth` counts the GPUs that fit, and wraps around.
  Device& Named(std::string_view name, int nth = 0);

 private:
  static constexpr int kMostGpus = 64;

  // `type` is kDLCUDA or kDLROCM.
  Device& Gpu(DLDeviceType type, int ordinal);
  // One that has this target, or any target if it is empty.
  Device* FindGpu(DLDeviceType type, std::string_view target, int nth);

  const Settings& settings_;
  const std::unique_ptr<Device> cpu_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, std::unique_ptr<Device>> owned_ ABSL_GUARDED_BY(mutex_);
  std::array<std::atomic<Device*>, 2 * kMostGpus> gpus_{};  // CUDA's, then HIP's.
};

}  // namespace jitattn
