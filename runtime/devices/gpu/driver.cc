#include "runtime/devices/gpu/driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "support/device_lost.h"
#include "support/library.h"
#include "support/mutex.h"
#include "support/stack.h"

namespace jitattn::gpu {
namespace {

void* OpenReal(Vendor vendor) {
  const bool amd = vendor == Vendor::kAmd;
  const std::vector<std::string> names =
      amd ? std::vector<std::string>{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                     "/opt/rocm/lib/libamdhip64.so"}
          : std::vector<std::string>{"libcuda.so.1"};
  if (void* library = OpenFirst(names)) return library;
  Fail(Fault::kUnavailable, "no {} ({}); install one, or set JITATTN_SIMULATE",
       amd ? "HIP runtime" : "CUDA driver", ::dlerror());
}

void* OpenSimulator() {
  constexpr const char* kName = "libjitattn_sim.so";
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&OpenReal), &self);
  void* library = OpenFirst({std::filesystem::path(self.dli_fname).replace_filename(kName)});
  if (library == nullptr) library = OpenFirst({kName});
  if (library == nullptr) {
    Fail(Fault::kUnavailable, "JITATTN_SIMULATE needs {} beside libjitattn: {}", kName,
         ::dlerror());
  }
  return library;
}

// What a kernel can do that leaves its context unusable. HIP has the same numbers for those it has.
constexpr std::array kKernelFaults = {CUDA_ERROR_ILLEGAL_ADDRESS,
                                      CUDA_ERROR_LAUNCH_TIMEOUT,
                                      CUDA_ERROR_ASSERT,
                                      CUDA_ERROR_HARDWARE_STACK_ERROR,
                                      CUDA_ERROR_ILLEGAL_INSTRUCTION,
                                      CUDA_ERROR_MISALIGNED_ADDRESS,
                                      CUDA_ERROR_INVALID_PC,
                                      CUDA_ERROR_INVALID_ADDRESS_SPACE,
                                      CUDA_ERROR_LAUNCH_FAILED};

}  // namespace

Driver::Driver(Vendor of, bool on_simulator)
    : library_(on_simulator ? OpenSimulator() : OpenReal(of)), vendor(of), simulated(on_simulator) {
  if (of == Vendor::kAmd)
    take_last_error_ = reinterpret_cast<CUresult (*)()>(Symbol("hipGetLastError"));
}

void Driver::ForgetLastError() const {
  if (take_last_error_ != nullptr) take_last_error_();
}

const Driver& Driver::Get(Vendor vendor, bool simulated) {
  static Mutex mutex;
  // Never destroyed: a context may outlive this library's statics.
  static std::array<const Driver*, 4> drivers ABSL_GUARDED_BY(mutex){};
  const MutexLock lock(mutex);
  const Driver*& driver = drivers[2 * static_cast<int>(vendor) + (simulated ? 1 : 0)];
  if (driver == nullptr) driver = OnLargeStack([&] { return new Driver(vendor, simulated); });
  return *driver;
}

void* Driver::Symbol(const char* name) const {
  void* symbol = ::dlsym(library_, name);
  if (symbol == nullptr) {
    Fail(Fault::kUnavailable, "this {} lacks {}; install {} or later", api(), name,
         vendor == Vendor::kAmd ? "ROCm 6" : "a driver for CUDA 12");
  }
  return symbol;
}

void Driver::Throw(const char* function, CUresult result) const {
  const char* name = nullptr;
  GetErrorName.Try(result, &name);
  const auto fault =
      reinterpret_cast<const char* (*)()>(::dlsym(library_, "jitattn_sim_last_fault"));
  const std::string message =
      Format("{} failed with {}{}", function, name != nullptr ? name : std::to_string(result),
             fault != nullptr ? Format(" on the simulator: {}", fault()) : "");
  if (std::ranges::count(kKernelFaults, result) > 0) throw DeviceLost(message);
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? Fault::kOutOfMemory
              : result == CUDA_ERROR_NO_DEVICE   ? Fault::kUnavailable
                                                 : Fault::kDevice,
              message);
}

}  // namespace jitattn::gpu
