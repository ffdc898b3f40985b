#include "runtime/devices/devices.h"

#include <absl/strings/match.h>

#include "autotune/models/amd_model.h"
#include "autotune/models/nvidia_model.h"
#include "cpu/cpu_device.h"
#include "cuda/cuda_gpu.h"
#include "gpu/gpu_device.h"
#include "hip/hip_gpu.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/target_names.h"

namespace jitattn {
namespace {

// A GPU that this machine lacks.
template <typename TargetType, typename ModelType>
class AbsentGpu final : public Device {
 public:
  explicit AbsentGpu(std::vector<TargetType> targets)
      : targets_(std::move(targets)), model_(targets_[0], KnownGpu(targets_[0].name())) {}

  std::string id() const override { return Format("{} (not present)", model_.facts().name); }
  const Target& target() const override { return targets_[0]; }
  const Model& model() const override { return model_; }
  Traits traits() const override { return {.measures = false, .present = false}; }
  std::vector<const Target*> targets_to_warm() const override {
    std::vector<const Target*> all;
    all.reserve(targets_.size());
    for (const Target& each : targets_) all.push_back(&each);
    return all;
  }

  std::unique_ptr<Kernel> Load(const KernelImage& /*image*/) override { Complain(); }
  std::unique_ptr<Workbench> OpenWorkbench(void* /*stream*/) override { Complain(); }
  std::unique_ptr<Stopwatch> OpenStopwatch(void* /*stream*/) override { Complain(); }
  Peaks MeasurePeaks(void* /*stream*/) override { Complain(); }
  DeviceMemory Workspace(size_t /*bytes*/, void* /*stream*/) override { Complain(); }

 private:
  [[noreturn]] void Complain() const {
    Fail(Fault::kUnavailable, "this machine has no {0} GPU; JITATTN_SIMULATE={0} simulates one",
         target().name());
  }

  std::vector<TargetType> targets_;
  ModelType model_;
};

std::unique_ptr<Device> StandIn(std::string_view target, int barrier_timeout_ms) {
  if (const amd::Chip* chip = amd::FindChip(target)) {
    return std::make_unique<AbsentGpu<amd::AmdTarget, AmdModel>>(
        std::vector{amd::AmdTarget(*chip)});
  }
  using nvidia::NvidiaTarget;
  const nvidia::Chip& chip = *nvidia::FindChip(target);
  // A newer chip loads PTX, and so does the simulator.
  return std::make_unique<AbsentGpu<NvidiaTarget, NvidiaModel>>(
      std::vector{NvidiaTarget(chip, NvidiaTarget::Output::kCubin, barrier_timeout_ms),
                  NvidiaTarget(chip, NvidiaTarget::Output::kPtx, barrier_timeout_ms)});
}

DLDeviceType TypeOf(std::string_view target) {
  return amd::FindChip(target) != nullptr ? kDLROCM : kDLCUDA;
}

}  // namespace

Devices::Devices(const Settings& settings)
    : settings_(settings), cpu_(std::make_unique<CpuDevice>(settings)) {}

int Devices::cpu_threads() const { return static_cast<CpuDevice&>(*cpu_).facts().threads; }

Device& Devices::For(DLDevice memory) {
  const DLDeviceType type = memory.device_type;
  if (type == kDLCPU)
    return settings_.simulate.empty() ? *cpu_ : Gpu(TypeOf(settings_.simulate), 0);
  if (type == kDLCUDA || type == kDLROCM) return Gpu(type, memory.device_id);
  Fail(Fault::kUnavailable, "q is on DLPack device type {}; use CPU, CUDA or ROCm tensors",
       static_cast<int>(type));
}

Device& Devices::Gpu(DLDeviceType type, int ordinal) {
  Require(ordinal >= 0 && ordinal < kMostGpus, "q is on GPU {}; use 0 to {}", ordinal,
          kMostGpus - 1);
  const bool amd = type == kDLROCM;
  const int index = (amd ? kMostGpus : 0) + ordinal;
  if (gpus_[index] == nullptr) {
    if (!settings_.simulate.empty() && TypeOf(settings_.simulate) != type) {
      Fail(Fault::kUnavailable, "there is no {} device while JITATTN_SIMULATE is {}",
           amd ? "HIP" : "CUDA", settings_.simulate);
    }
    const ForkDelay delay;
    const MutexLock lock(mutex_);
    std::unique_ptr<Device>& device = owned_[std::to_string(index)];
    if (!device) {
      const gpu::Driver& driver =
          gpu::DriverFor(settings_, amd ? gpu::Vendor::kAmd : gpu::Vendor::kNvidia);
      device = std::make_unique<gpu::GpuDevice>(
          settings_, amd ? gpu::OpenHipGpu(driver, ordinal)
                         : gpu::OpenCudaGpu(driver, ordinal, settings_.barrier_timeout_ms));
    }
    gpus_[index] = device.get();
  }
  return *gpus_[index];
}

Device* Devices::FindGpu(DLDeviceType type, std::string_view target, int nth) {
  std::vector<Device*> found;
  try {
    for (int ordinal = 0; ordinal < kMostGpus && std::ssize(found) <= nth; ++ordinal) {
      Device& device = Gpu(type, ordinal);
      if (target.empty() || device.target().name() == target) found.push_back(&device);
    }
  } catch (const Error& error) {
    // A driver that is there but broken is worth a word.
    settings_.log.Write(error.fault() == Fault::kDevice ? LogLevel::kWarning : LogLevel::kInfo,
                        error.what());
  }
  return found.empty() ? nullptr : found[nth % found.size()];
}

Device& Devices::Named(std::string_view name, int nth) {
  if (absl::EqualsIgnoreCase(name, "cpu")) return *cpu_;
  if (name.empty() || absl::EqualsIgnoreCase(name, "best")) {
    for (const DLDeviceType type : {kDLCUDA, kDLROCM}) {
      if (Device* gpu = name.empty() ? nullptr : FindGpu(type, "", nth)) return *gpu;
    }
    return For({kDLCPU, 0});
  }
  const std::string_view target = FindGpuTarget(name).value_or("");
  if (target.empty()) Refuse("target is '{}'; use cpu, best, {}", name, GpuTargetChoices());
  const ForkDelay delay;
  {
    const MutexLock lock(mutex_);
    // Looking for a driver is slow, so a GPU that was absent once stays so.
    if (const auto absent = owned_.find(target); absent != owned_.end()) return *absent->second;
  }
  if (Device* gpu = FindGpu(TypeOf(target), target, nth)) return *gpu;
  const MutexLock lock(mutex_);
  return *owned_.try_emplace(target, StandIn(target, settings_.barrier_timeout_ms)).first->second;
}

}  // namespace jitattn
