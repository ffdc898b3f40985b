#pragma once

#include <atomic>

#include "autotune/models/cpu_model.h"
#include "compiler/launch/thread_deal.h"
#include "compiler/targets/cpu/cpu_target.h"
#include "runtime/devices/cpu/loader.h"
#include "runtime/devices/cpu/thread_pool.h"
#include "runtime/devices/device.h"
#include "runtime/devices/settings.h"
#include "support/mutex.h"

namespace jitattn {

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const Settings& settings);
  ~CpuDevice() override;

  std::string id() const override { return id_; }
  const CpuTarget& target() const override { return target_; }
  const Model& model() const override { return model_; }
  Traits traits() const override { return {}; }
  std::string tuning_variables() const override;
  const CpuFacts& facts() const { return facts_; }

  std::unique_ptr<Kernel> Load(const KernelImage& image) override;
  Peaks MeasurePeaks(void* stream) override;
  std::unique_ptr<Workbench> OpenWorkbench(void* stream) override;
  std::unique_ptr<Stopwatch> OpenStopwatch(void* stream) override;

  Loader& loader() { return loader_; }
  DeviceMemory Allocate(size_t bytes);
  DeviceMemory Workspace(size_t bytes, void* stream) override;

  // Each worker has its own slice of scratch.
  void RunBlocks(Loader::Entry entry, const void* args, const ThreadDeal& deal, char* scratch,
                 size_t scratch_stride, const Queue& queue);

 private:
  ThreadPool& Pool();

  const jitattn_context_options callbacks_;
  const std::string wanted_isa_;
  const CpuTarget target_;
  const CpuFacts facts_;
  const CpuModel model_;
  const std::string id_;
  Loader loader_;

  Mutex pool_mutex_;  // Held to make the pool, which `pool_generation_` then publishes.
  std::atomic<int> pool_generation_ = -1;
  ThreadPool* pool_ = nullptr;  // Abandoned, not destroyed, in the child of a fork.
};

}  // namespace jitattn
