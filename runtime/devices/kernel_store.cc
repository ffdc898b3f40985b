#include "runtime/devices/kernel_store.h"

#include <absl/cleanup/cleanup.h>

#include <future>

#include "compiler/compile.h"
#include "ir/problem/problem_text.h"
#include "runtime/devices/threads.h"
#include "support/clock.h"
#include "support/digest/digest.h"

namespace jitattn {
namespace {

// Of code that is not loaded, and is kept in case it is wanted again.
constexpr size_t kMostSpareCodeBytes = 16 << 20;

thread_local bool no_compiles = false;

std::string IrOf(const Module& module, const Problem& problem, const Target& target) {
  const std::string own = module.Fingerprint();
  return problem.has_device_code() ? Digest(own + target.DeviceCompiler()) : own;
}

std::string CompilerOf(const Target& target) {
  return CompilerFingerprint() + target.instrumentation();
}

}  // namespace

NoCompiles::NoCompiles(bool applies)
    : before_(std::exchange(no_compiles, no_compiles || applies)) {}
NoCompiles::~NoCompiles() { no_compiles = before_; }

// One thread's turn with one kernel's code.
class KernelStore::Order {
 public:
  Order(KernelStore& store, const Target& target, const Problem& problem,
        const Blueprint& blueprint)
      : store_(store), target_(target), problem_(problem), blueprint_(blueprint) {}

  void Build(Keep keep) {
    {
      const MutexLock lock(code_->claim);
      Obtain();
    }
    Finish(keep);
  }

  SharedKernel Get(Device& device, Keep keep) {
    SharedKernel loaded = LoadedOn(device);
    if (!loaded) loaded = LoadOn(device);
    Finish(keep);
    return loaded;
  }

  Whereabouts Locate(const Device& device, bool fetch) {
    if (const SharedKernel loaded = LoadedOn(device)) return {CodePlace::kLoaded, loaded->passed};
    if (image()) return {CodePlace::kLoaded};
    if (fetch ? Fetch() : store_.cache_.FindKernel(id_).has_value()) return {CodePlace::kCached};
    return {.why_missing = code_->claim.held() ? "another thread is compiling it"
                                               : store_.cache_.WhyNoKernel(id_)};
  }

 private:
  std::shared_ptr<const KernelImage> image() const {
    const MutexLock lock(store_.mutex_);
    return code_->image;
  }

  SharedKernel LoadedOn(const Device& device) const {
    const MutexLock lock(store_.mutex_);
    const auto found = code_->loaded.find(&device);
    return found != code_->loaded.end() ? found->second : nullptr;
  }

  void Hold(KernelImage image, bool compiled_here) {
    const MutexLock lock(store_.mutex_);
    code_->image = std::make_shared<const KernelImage>(std::move(image));
    code_->compiled_here = compiled_here;
    code_->cached = !compiled_here;
  }

  bool Fetch() {
    std::optional<KernelImage> found = store_.cache_.FindKernel(id_);
    if (!found) return false;
    Hold(std::move(*found), /*compiled_here=*/false);
    ++store_.stats_.cache_hits;
    return true;
  }

  void Obtain() {
    if (image() || Fetch()) return;
    if (no_compiles) throw CodeMissing(store_.cache_.WhyNoKernel(id_));
    CompileNow();
  }

  bool compiled_here() const {
    const MutexLock lock(store_.mutex_);
    return code_->compiled_here;
  }

  SharedKernel LoadOn(Device& device) {
    const MutexLock claim(code_->claim);
    if (SharedKernel meanwhile = LoadedOn(device)) return meanwhile;
    Obtain();
    auto loaded = std::make_shared<LoadedKernel>();
    loaded->blueprint = blueprint_;
    loaded->id = id_;
    try {
      loaded->kernel = device.Load(*image());
    } catch (const DeviceLost&) {
      throw;
    } catch (const Error& error) {
      if (compiled_here() || no_compiles || error.fault() == Fault::kUnavailable) throw;
      store_.log_.Warn(Format("rebuilding a cached kernel that does not load: {}", error.what()));
      CompileNow();
      loaded->kernel = device.Load(*image());
    }
    const MutexLock lock(store_.mutex_);
    return code_->loaded[&device] = loaded;
  }

  // Outside the claim, so that nobody waits for the disk.
  void Finish(Keep keep) {
    {
      const MutexLock lock(store_.mutex_);
      if (keep != Keep::kInCache || std::exchange(code_->cached, true)) return;
    }
    store_.cache_.StoreKernel(id_, *image());
  }

  std::shared_ptr<Code> Find() {
    const MutexLock lock(store_.mutex_);
    if (!store_.code_.contains(id_)) {
      store_.ForgetSpareCode();
      store_.code_[id_] = std::make_shared<Code>();
    }
    const std::shared_ptr<Code>& code = store_.code_[id_];
    code->last_use = ++store_.uses_;
    return code;
  }

  void CompileNow() {
    Checkpoint();
    const double start = NowSeconds();
    Hold(Compile(module_, blueprint_, target_), /*compiled_here=*/true);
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
  const std::shared_ptr<Code> code_ = Find();
};

void KernelStore::ForgetSpareCode() {
  std::map<int64_t, decltype(code_)::iterator, std::greater<>> newest_first;
  for (auto each = code_.begin(); each != code_.end(); ++each) {
    if (each->second.use_count() == 1 && each->second->loaded.empty())
      newest_first[each->second->last_use] = each;
  }
  size_t bytes = 0;
  for (const auto& [use, each] : newest_first) {
    const auto& image = each->second->image;
    if (image) bytes += image->code.size();
    if (!image || bytes > kMostSpareCodeBytes) code_.erase(each);
  }
}

SharedKernel KernelStore::Get(Device& device, const Problem& problem, const Blueprint& blueprint,
                              Keep keep) {
  return Order(*this, device.target(), problem, blueprint).Get(device, keep);
}

Whereabouts KernelStore::Locate(const Device& device, const Problem& problem,
                                const Blueprint& blueprint, bool fetch) {
  return Order(*this, device.target(), problem, blueprint).Locate(device, fetch);
}

bool KernelStore::Unload(Device& device, size_t most) {
  std::vector<SharedKernel> unheld;
  size_t count = 0;
  {
    const MutexLock lock(mutex_);
    std::vector<Code*> spare;
    for (const auto& [id, code] : code_) {
      const auto found = code->loaded.find(&device);
      // One that failed its check stays, to remember that.
      if (found == code->loaded.end() || found->second->pinned || found->second->failed) continue;
      ++count;
      if (found->second.use_count() == 1) spare.push_back(code.get());
    }
    if (device.traits().asynchronous && count <= most) return false;
    for (Code* code : spare) unheld.push_back(std::move(code->loaded.extract(&device).mapped()));
  }
  if (!unheld.empty()) device.Drain();
  return count - unheld.size() > most;
}

size_t KernelStore::loaded_count() {
  const MutexLock lock(mutex_);
  size_t count = 0;
  for (const auto& [id, code] : code_) count += code->loaded.size();
  return count;
}

std::vector<Blueprint> KernelStore::Build(const Target& target, const Problem& problem,
                                          const std::vector<Blueprint>& blueprints, Keep keep,
                                          double deadline) {
  std::atomic<size_t> next = 0;
  std::vector<char> ready(blueprints.size());
  const auto work = [&] {
    const ForkDelay delay;
    // If one thread fails or is interrupted, the others start no more.
    const absl::Cleanup stop = [&] { next = blueprints.size(); };
    for (size_t i = 0; (i = next++) < blueprints.size() && NowSeconds() < deadline;) {
      try {
        Order(*this, target, problem, blueprints[i]).Build(keep);
        ready[i] = 1;
      } catch (const CodeMissing&) {
        throw;
      } catch (const Error& error) {
        if (DoomsEveryBlueprint(error, problem)) throw;
        log_.Warn(Format("cannot compile {} for {}: {}", ToText(blueprints[i]), ToText(problem),
                         error.what()));
      }
    }
  };
  // Waiting for the helpers must not hold up a fork, since they wait for it.
  const ForkWindow window;
  std::vector<std::future<void>> results;
  std::vector<Thread> helpers;
  while (std::ssize(helpers) + 1 < std::min<int>(compile_threads_, blueprints.size())) {
    const auto task = std::make_shared<std::packaged_task<void()>>(work);
    std::future<void> result = task->get_future();
    try {
      helpers.push_back(StartThread("jitattn-build", [task] { (*task)(); }));
    } catch (const std::system_error&) {
      break;
    }
    results.push_back(std::move(result));
  }
  work();
  for (std::future<void>& result : results) result.get();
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
