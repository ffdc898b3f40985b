#include "runtime/devices/gpu/gpu_kernel.h"

#include <absl/cleanup/cleanup.h>

#include "support/error.h"
#include "support/fork.h"
#include "support/stack.h"

namespace jitattn::gpu {

DeviceMemory InStreamOrder(Gpu& gpu, size_t bytes, void* stream) {
  const InContext context(gpu);
  CUdeviceptr memory = 0;
  gpu.driver.MemAllocAsync(&memory, bytes, static_cast<CUstream>(stream));
  return {reinterpret_cast<void*>(memory), [&gpu, memory, stream](void* /*same*/) {
            try {
              const InContext again(gpu);
              gpu.driver.MemFreeAsync.Try(memory, static_cast<CUstream>(stream));
            } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it went with its context.
            }
          }};
}

GpuKernel::GpuKernel(Gpu& gpu, KernelImage image) : gpu_(gpu), image_(std::move(image)) {
  FunctionIn(InContext(gpu_));
}

// A module in any other context goes with that context, which may be gone already.
GpuKernel::~GpuKernel() {
  try {
    const InContext context(gpu_);
    const OutsideCapture relaxed(gpu_.driver);
    if (const auto found = loaded_.find(context.id()); found != loaded_.end()) {
      gpu_.driver.ModuleUnload(found->second.module);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the driver has shut down.
  }
}

CUfunction GpuKernel::FunctionIn(const InContext& context) const {
  const uint64_t id = context.id();
  const ForkDelay delay;
  {
    const ReaderLock lock(mutex_);
    if (const auto found = loaded_.find(id); found != loaded_.end()) return found->second.function;
  }
  const MutexLock lock(mutex_);
  if (const auto found = loaded_.find(id); found != loaded_.end()) return found->second.function;
  const Driver& driver = gpu_.driver;
  const OutsideCapture relaxed(driver);
  Loaded loaded;
  // A driver may compile it.
  OnLargeStack([&] { driver.ModuleLoadData(&loaded.module, image_.code.c_str()); });
  try {
    driver.ModuleGetFunction(&loaded.function, loaded.module, image_.name.c_str());
    gpu_.Configure(loaded.function, image_.shape);
  } catch (const Error&) {
    driver.ModuleUnload.Try(loaded.module);
    throw;
  }
  return loaded_.emplace(id, loaded).first->second.function;
}

size_t GpuKernel::WorkspaceBytes(const Problem& problem, const KernelArgs& args) const {
  return MostWorkspaceBytes(problem, args, image_.blueprint, gpu_.model().facts().sms);
}

void GpuKernel::Launch(const Problem& problem, const KernelArgs& args, const Queue& queue) const {
  const InContext context(gpu_);
  LaunchPlan plan = PlanLaunches(problem, args, image_.blueprint, image_.shape,
                                 {.cores = gpu_.model().facts().sms,
                                  .persistent_blocks = gpu_.sms(),
                                  .crowded = queue.crowded,
                                  .maps = &gpu_});
  Run(plan, queue, context);
}

void GpuKernel::Run(LaunchPlan& plan, const Queue& queue, const InContext& context) const {
  auto* stream = static_cast<CUstream>(queue.stream);
  const auto run = [&](void* workspace) {
    CUfunction function = FunctionIn(context);
    const auto launch_all = [&] {
      for (auto& launch : plan.launches) {
        gpu_.Launch({function, image_.shape, launch.blocks, launch.Arguments(workspace),
                     plan.tensor_maps.data(), stream});
      }
    };
    // The simulator runs the kernel on this thread.
    gpu_.driver.simulated ? OnLargeStack(launch_all) : launch_all();
  };
  if (plan.workspace_bytes == 0) return run(nullptr);
  if (void* given = queue.Workspace(plan.workspace_bytes)) return run(given);
  run(InStreamOrder(gpu_, plan.workspace_bytes, stream).get());
}

}  // namespace jitattn::gpu
