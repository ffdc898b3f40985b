#include "runtime/devices/cpu/cpu_device.h"

#include <cstdlib>
#include <cstring>

#include "runtime/devices/cpu/host.h"
#include "runtime/devices/cpu/kept_workspace.h"
#include "runtime/devices/cpu/probes.h"
#include "runtime/devices/float_state.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/integers.h"
#include "support/interruption.h"

namespace jitattn {
namespace {

constexpr size_t kAlignment = CpuTarget::kScratchAlignment;

struct Job {
  static void Drain(void* self, int32_t worker) {
    const KnownFloatState known;
    Job& job = *static_cast<Job*>(self);
    char* scratch = job.scratch + worker * job.scratch_stride;
    const int64_t blocks = job.deal.blocks();
    for (int64_t draw = job.next++; job.deal.FirstTicket(draw) < blocks; draw = job.next++) {
      const int64_t end = job.deal.FirstTicket(draw + 1);
      for (int64_t ticket = job.deal.FirstTicket(draw); ticket < end; ++ticket)
        job.entry(job.args, job.deal.BlockOf(ticket), scratch);
      if (job.stoppable && Interruptible::Stopping()) job.next = blocks;
    }
  }

  Loader::Entry entry;
  const void* args;
  ThreadDeal deal;
  char* scratch;
  size_t scratch_stride;
  bool stoppable;
  alignas(64) std::atomic<int64_t> next = 0;
};

class CpuKernel final : public Kernel {
 public:
  CpuKernel(CpuDevice& device, const KernelImage& image)
      : device_(device),
        code_(device.loader().Load(image)),
        blueprint_(image.blueprint),
        shape_(image.shape),
        // A page apart, so that one thread's prefetcher does not pull in another's lines.
        stride_(RoundUp<size_t>(image.shape.scratch_bytes, 4096) + 4096) {}

  size_t WorkspaceBytes(const Problem& problem, const KernelArgs& args) const override {
    const int threads = device_.facts().threads;
    return BytesFor(threads) + MostWorkspaceBytes(problem, args, blueprint_, threads);
  }

  void Launch(const Problem& problem, const KernelArgs& args, const Queue& queue) const override {
    const CpuFacts& facts = device_.facts();
    LaunchPlan plan = PlanLaunches(problem, args, blueprint_, shape_,
                                   {.cores = facts.threads, .lanes = facts.lanes});
    const auto workers_for = [&](const jitattn::Launch& launch) {
      return ThreadDeal::WorkersFor(facts.threads, launch.blocks, launch.flops);
    };
    int workers = 1;
    for (const auto& launch : plan.launches) workers = std::max(workers, workers_for(launch));
    const size_t bytes = BytesFor(workers) + plan.workspace_bytes;
    void* given = queue.Workspace(bytes);
    const DeviceMemory own = given != nullptr ? nullptr : device_.Workspace(bytes, nullptr);
    const auto start = reinterpret_cast<uintptr_t>(own ? own.get() : given);
    char* scratch = reinterpret_cast<char*>(RoundUp(start, kAlignment));
    for (auto& launch : plan.launches) {
      device_.RunBlocks(code_.entry, launch.Arguments(scratch + workers * stride_),
                        {workers_for(launch), launch.blocks, launch.order}, scratch, stride_,
                        queue);
    }
  }

 private:
  size_t BytesFor(int workers) const { return workers * stride_ + kAlignment; }

  CpuDevice& device_;
  Loader::Code code_;
  Blueprint blueprint_;
  LaunchShape shape_;
  size_t stride_;
};

class CpuWorkbench final : public Workbench {
 public:
  explicit CpuWorkbench(CpuDevice& device) : device_(device) {}

  Queue queue() override { return {.stoppable = true}; }
  DeviceMemory Allocate(size_t bytes) override { return device_.Allocate(bytes); }
  void Upload(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void Download(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

  double Time(const std::function<void(const Queue&)>& launch) override {
    // Long enough to hide the clock, and the cold start after another candidate.
    constexpr double kLeastSeconds = 2e-3;
    const double start = NowSeconds();
    for (int launches = 1;; launches *= 2) {
      const double before = NowSeconds();
      for (int i = 0; i < launches; ++i) launch({.timed = true, .stoppable = true});
      const double after = NowSeconds();
      if (after - start >= kLeastSeconds) return (after - before) / launches;
    }
  }

 private:
  CpuDevice& device_;
};

class HostStopwatch final : public Stopwatch {
 public:
  void Mark() override {
    const double now = NowSeconds();
    if (last_) laps_.push_back(now - *last_);
    last_ = NowSeconds();
  }
  std::optional<std::vector<double>> Laps() override { return laps_; }

 private:
  std::optional<double> last_;
  std::vector<double> laps_;
};

}  // namespace

CpuDevice::CpuDevice(const Settings& settings)
    : callbacks_(settings.callbacks),
      wanted_isa_(settings.cpu_isa),
      target_(CpuIsa::Host(settings.cpu_isa)),
      facts_(DescribeHost(target_.isa(), settings.threads)),
      model_(facts_),
      id_(Format("{}, {}, {} threads on {} cores", CpuModelName(), target_.architecture(),
                 facts_.threads, facts_.cores)) {}

std::string CpuDevice::tuning_variables() const {
  const std::string threads = Format("JITATTN_THREADS={} ", facts_.threads);
  return wanted_isa_.empty() ? threads : Format("JITATTN_CPU_ISA={} {}", wanted_isa_, threads);
}

CpuDevice::~CpuDevice() {
  if (pool_generation_ == ForkGeneration()) delete pool_;
}

ThreadPool& CpuDevice::Pool() {
  if (pool_generation_ != ForkGeneration()) {
    const ForkDelay delay;
    const MutexLock lock(pool_mutex_);
    if (pool_generation_ != ForkGeneration()) {
      pool_ = new ThreadPool(facts_.threads - 1);
      pool_generation_ = ForkGeneration();
    }
  }
  return *pool_;
}

std::unique_ptr<Kernel> CpuDevice::Load(const KernelImage& image) {
  // Now, so that no run of a plan has to.
  if (callbacks_.parallel_for == nullptr) Pool();
  return std::make_unique<CpuKernel>(*this, image);
}

void CpuDevice::RunBlocks(Loader::Entry entry, const void* args, const ThreadDeal& deal,
                          char* scratch, size_t scratch_stride, const Queue& queue) {
  const int workers = deal.workers();
  Job job{entry, args, deal, scratch, scratch_stride, queue.stoppable};
  if (workers == 1) {
    Job::Drain(&job, 0);
  } else if (callbacks_.parallel_for != nullptr) {
    const CallersFloatState theirs;
    callbacks_.parallel_for(callbacks_.user, workers, Job::Drain, &job);
  } else {
    Pool().Run(workers, Job::Drain, &job, queue.timed);
  }
}

DeviceMemory CpuDevice::Allocate(size_t bytes) {
  constexpr DLDevice kHost{kDLCPU, 0};
  constexpr size_t kLarge = 64 << 20;
  bytes = RoundUp(std::max<size_t>(bytes, 1), kAlignment);
  const bool ours = callbacks_.allocate == nullptr;
  void* memory = nullptr;
  // Linux would grant too much, and kill the process when it is touched.
  if (bytes < kLarge || bytes < AvailableMemory() / 2) {
    memory = ours ? std::aligned_alloc(kAlignment, bytes)
                  : callbacks_.allocate(callbacks_.user, kHost, bytes);
  }
  if (memory == nullptr) Fail(Fault::kOutOfMemory, "cannot allocate {} bytes", bytes);
  if (ours) return {memory, std::free};
  return {memory, [=, this](void* done) { callbacks_.deallocate(callbacks_.user, kHost, done); }};
}

DeviceMemory CpuDevice::Workspace(size_t bytes, void* /*stream*/) {
  // A caller's parallel-for may run another of its calls on this thread while this one waits.
  if (callbacks_.allocate != nullptr || callbacks_.parallel_for != nullptr) return Allocate(bytes);
  thread_local KeptWorkspace kept;
  return kept.Get(bytes, [this](size_t wanted) { return Allocate(wanted); });
}

std::unique_ptr<Workbench> CpuDevice::OpenWorkbench(void* /*stream*/) {
  return std::make_unique<CpuWorkbench>(*this);
}

std::unique_ptr<Stopwatch> CpuDevice::OpenStopwatch(void* /*stream*/) {
  return std::make_unique<HostStopwatch>();
}

Peaks CpuDevice::MeasurePeaks(void* /*stream*/) { return ProbePeaks(*this); }

}  // namespace jitattn
