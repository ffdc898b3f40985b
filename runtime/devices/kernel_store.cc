#include "runtime/devices/kernel_store.h"

#include <future>

#include "compiler/compile.h"
#include "ir/problem/problem_text.h"
#include "support/clock.h"
#include "support/digest/digest.h"

namespace jitattn {
namespace {

std::string IrOf(const Module& module, const Problem& problem, const Target& target) {
  const std::string own = module.Fingerprint();
  return problem.has_device_code() ? Digest(own + target.DeviceCompiler()) : own;
}

std::string CompilerOf(const Target& target) {
  return CompilerFingerprint() + target.instrumentation();
}

}  // namespace

// One thread's turn with one kernel's code.
class KernelStore::Order {
 public:
  Order(KernelStore& store, const Target& target, const Problem& problem,
        const Blueprint& blueprint)
      : store_(store), target_(target), problem_(problem), blueprint_(blueprint) {}

  void Build(Keep keep) {
    const MutexLock lock(code_.mutex);
    Obtain();
    Finish(keep);
  }

  const LoadedKernel& Get(Device& device, Keep keep) {
    const MutexLock lock(code_.mutex);
    Obtain();
    const LoadedKernel& loaded = LoadOn(device);
    Finish(keep);
    return loaded;
  }

 private:
  void Obtain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(code_.mutex) {
    if (!code_.image.code.empty()) return;
    if (std::optional<KernelImage> image = store_.cache_.FindKernel(id_)) {
      code_.image = std::move(*image);
      code_.cached = true;
      ++store_.stats_.cache_hits;
    } else {
      CompileNow();
    }
  }

  const LoadedKernel& LoadOn(Device& device) ABSL_EXCLUSIVE_LOCKS_REQUIRED(code_.mutex) {
    LoadedKernel& loaded = code_.loaded[&device];
    if (loaded.kernel) return loaded;
    loaded.blueprint = blueprint_;
    loaded.id = id_;
    try {
      loaded.kernel = device.Load(code_.image);
    } catch (const DeviceLost&) {
      throw;
    } catch (const Error& error) {
      if (code_.compiled_here || error.fault() == Fault::kUnavailable) throw;
      store_.log_.Warn(Format("rebuilding a cached kernel that does not load: {}", error.what()));
      CompileNow();
      loaded.kernel = device.Load(code_.image);
    }
    return loaded;
  }

  void Finish(Keep keep) ABSL_EXCLUSIVE_LOCKS_REQUIRED(code_.mutex) {
    if (keep == Keep::kInCache && !std::exchange(code_.cached, true)) {
      store_.cache_.StoreKernel(id_, code_.image);
    }
  }

  Code& Find() {
    const MutexLock lock(store_.mutex_);
    return store_.code_[id_];
  }

  void CompileNow() ABSL_EXCLUSIVE_LOCKS_REQUIRED(code_.mutex) {
    const double start = NowSeconds();
    code_.image = Compile(module_, blueprint_, target_);
    code_.compiled_here = true;
    code_.cached = false;
    const double seconds = NowSeconds() - start;
    ++store_.stats_.compiles;
    store_.stats_.compile_seconds += seconds;
    store_.log_.Info(
        Format("compiled {} for {} in {:.0f} ms", id_.blueprint, ToText(problem_), 1e3 * seconds));
  }

  KernelStore& store_;
  const Target& target_;
  const Problem& problem_;
  const Blueprint& blueprint_;
  const Module module_{problem_};
  const KernelId id_{IrOf(module_, problem_, target_), ToText(blueprint_), target_.architecture(),
                     CompilerOf(target_)};
  Code& code_ = Find();
};

const LoadedKernel& KernelStore::Get(Device& device, const Problem& problem,
                                     const Blueprint& blueprint, Keep keep) {
  return Order(*this, device.target(), problem, blueprint).Get(device, keep);
}

std::vector<Blueprint> KernelStore::Build(const Target& target, const Problem& problem,
                                          const std::vector<Blueprint>& blueprints, Keep keep,
                                          double deadline) {
  std::atomic<size_t> next = 0;
  std::vector<char> ready(blueprints.size());
  const auto work = [&] {
    for (size_t i = 0; (i = next++) < blueprints.size() && NowSeconds() < deadline;) {
      try {
        Order(*this, target, problem, blueprints[i]).Build(keep);
        ready[i] = 1;
      } catch (const Error& error) {
        if (DoomsEveryBlueprint(error, problem)) throw;
        log_.Warn(Format("cannot compile {} for {}: {}", ToText(blueprints[i]), ToText(problem),
                         error.what()));
      }
    }
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<int>(compile_threads_, blueprints.size())) {
    // Deferred if the system has no thread to give.
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  std::vector<Blueprint> built;
  for (size_t i = 0; i < blueprints.size(); ++i) {
    if (ready[i] != 0) built.push_back(blueprints[i]);
  }
  return built;
}

DeviceLost KernelStore::Blame(const LoadedKernel& loaded, const Problem& problem,
                              const DeviceLost& error) {
  const bool stored = cache_.StoreFault(loaded.id, ToText(problem), error.what());
  return DeviceLost(Format(
      "blueprint {} faulted, and this process can no longer use the GPU. {}. It was tried on {}: "
      "{}",
      loaded.id.blueprint,
      stored
          ? "Later processes with this cache avoid it, unless it is forced or JITATTN_TUNE is fixed"
          : "No cache could record that, so force another",
      ToText(problem), error.what()));
}

std::map<std::string, std::string> KernelStore::Faults(const Device& device,
                                                       const Problem& problem) {
  // A fault on a CPU leaves nobody to record it.
  if (device.traits().present && !device.traits().asynchronous) return {};
  const Target& target = device.target();
  const std::vector<KernelFault> all = cache_.FindFaults(target.architecture(), CompilerOf(target));
  if (all.empty()) return {};
  const std::string ir = IrOf(Module(problem), problem, target);
  std::map<std::string, std::string> faults;
  for (const KernelFault& fault : all) {
    if (fault.ir == ir) faults[fault.blueprint] = fault.error;
  }
  return faults;
}

std::vector<Blueprint> KernelStore::Viable(const Device& device, const Problem& problem) {
  const std::vector<Blueprint> ranked = Ranked(problem, device.model(), device.target());
  std::vector<Blueprint> viable = ranked;
  if (const auto faults = Faults(device, problem); !faults.empty())
    std::erase_if(viable, [&](const Blueprint& each) { return faults.contains(ToText(each)); });
  return viable.empty() ? ranked : viable;
}

}  // namespace jitattn
