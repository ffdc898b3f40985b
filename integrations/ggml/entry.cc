// The one function that ggml looks for.
#include <mutex>

#include "cpu_hook.h"
#include "device.h"
#include "host.h"

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  namespace ggml = jitattn::ggml;
  static std::mutex mutex;
  static ggml_backend_reg_t registry = nullptr;
  const std::lock_guard lock(mutex);
  if (registry != nullptr) return registry;
  try {
    ggml_backend_dev_t cpu = ggml::ConnectToHost(__builtin_return_address(0));
    registry = ggml::MakeRegistry(cpu);
    ggml::HookCpuDevice(cpu);
  } catch (...) {
    ggml::ReportException();
  }
  return registry;
}
