#include "contexts.h"

#include <dlfcn.h>
#include <nanobind/stl/pair.h>

#include <map>

#include "array.h"
#include "gpu_allocator.h"
#include "interpreter_lock.h"
#include "support/error.h"

namespace jitattn::python {
namespace {

// PyTorch's threads, and whether it is deterministic. No threads stands for our own pool.
using TorchSettings = std::pair<int, bool>;
// From PyTorch's stable C interface.
using TorchParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                     void (*body)(int64_t, int64_t, void*), void* argument);

using ContextKey = std::pair<TorchSettings, const DLPackExchangeAPI*>;

std::map<ContextKey, Context>& Contexts() {
  static auto& contexts = *new std::map<ContextKey, Context>();
  return contexts;
}

void* FindTorchParallelFor() {
  void* library = ::dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library != nullptr ? ::dlsym(library, "torch_parallel_for") : nullptr;
  if (function == nullptr) Fail(Fault::kUnavailable, "follow_torch needs PyTorch 2.10 or later");
  return function;
}

// Sharing its threads leaves no idle ones of ours to fight with them.
void OnTorchThreads(void* parallel_for, int32_t count, void (*task)(void*, int32_t),
                    void* argument) {
  auto job = std::pair(task, argument);
  const auto body = [](int64_t begin, int64_t end, void* given) {
    const auto [run, its_argument] = *static_cast<decltype(job)*>(given);
    for (int64_t i = begin; i < end; ++i) run(its_argument, i);
  };
  reinterpret_cast<TorchParallelFor>(parallel_for)(0, count, 1, body, &job);
}

}  // namespace

const Context& ContextFor(bool follow_torch, const DLPackExchangeAPI* gpu_allocator,
                          bool deterministic) {
  auto settings =
      follow_torch ? nb::cast<TorchSettings>(Helper("torch_settings")()) : TorchSettings();
  settings.second |= deterministic;
  const ContextKey key(settings, gpu_allocator);
  if (const auto found = Contexts().find(key); found != Contexts().end()) return found->second;
  ContextOptions options;
  options.log = jitattn_log_to_stderr;
  options.interrupted = SignalRaised;
  options.compile_thread = 1;
  options.tune = settings.second ? JITATTN_TUNE_FIXED : 0;
  if (follow_torch) {
    options.threads = settings.first;
  }
  if (gpu_allocator != nullptr) {
    AllocateThrough(*gpu_allocator, options);
  } else if (follow_torch) {
    options.user = FindTorchParallelFor();
    options.parallel_for = OnTorchThreads;
  }
  return Contexts().try_emplace(key, options).first->second;
}

std::vector<std::string> StatsOfAllContexts() {
  if (Contexts().empty()) ContextFor(/*follow_torch=*/false);
  std::vector<std::string> texts;
  for (const auto& [settings, context] : Contexts()) texts.push_back(context.Stats());
  return texts;
}

}  // namespace jitattn::python
