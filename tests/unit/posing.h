// Kernels and devices that are not what they seem.
#pragma once

#include "runtime/devices/kernel_store.h"

namespace jitattn {

using Launching =
    std::function<void(const Kernel&, const Problem&, const KernelArgs&, const Queue&)>;

// A right kernel, launched by something that may meddle.
class Tampered final : public Kernel {
 public:
  Tampered(const Kernel& kernel, Launching launch) : kernel_(kernel), launch_(std::move(launch)) {}
  size_t WorkspaceBytes(const Problem& problem, const KernelArgs& args) const override {
    return kernel_.WorkspaceBytes(problem, args);
  }
  void Launch(const Problem& problem, const KernelArgs& args, const Queue& queue) const override {
    launch_(kernel_, problem, args, queue);
  }

 private:
  const Kernel& kernel_;
  Launching launch_;
};

// The CPU or a simulator, which the engine takes for a real GPU.
class PosingGpu final : public Device {
 public:
  explicit PosingGpu(Device& device) : device_(device) {}
  std::string id() const override { return "posing"; }
  const Target& target() const override { return device_.target(); }
  const Model& model() const override { return device_.model(); }
  Traits traits() const override { return {.asynchronous = true}; }
  std::unique_ptr<Workbench> OpenWorkbench(void* stream) override {
    return device_.OpenWorkbench(stream);
  }
  std::unique_ptr<Stopwatch> OpenStopwatch(void* stream) override {
    return stopwatch ? stopwatch() : device_.OpenStopwatch(stream);
  }
  Peaks MeasurePeaks(void* /*stream*/) override { return model().NominalPeaks(); }
  DeviceMemory Workspace(size_t bytes, void* stream) override {
    return device_.Workspace(bytes, stream);
  }
  std::unique_ptr<Kernel> Load(const KernelImage& image) override {
    if (kernels_to_tamper_with-- <= 0) return device_.Load(image);
    return std::make_unique<Tampered>(*loaded_.emplace_back(device_.Load(image)), launch);
  }

  int kernels_to_tamper_with = 0;  // The next that are loaded.
  Launching launch;
  std::function<std::unique_ptr<Stopwatch>()> stopwatch;  // In place of the true one.

 private:
  Device& device_;
  std::vector<std::unique_ptr<Kernel>> loaded_;
};

}  // namespace jitattn
