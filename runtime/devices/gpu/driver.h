#pragma once

#include <cuda.h>

#include <string>
#include <vector>

namespace jitattn::gpu {

enum class Vendor { kNvidia, kAmd };

// The functions on which the CUDA driver and HIP agree, down to their arguments' sizes and the
// values of the constants that we use. So CUDA's types serve both, and the build needs no ROCm.
// cuda.h's macros turn its names into their versioned forms.
#define JITATTN_GPU_FUNCTIONS(X)                                                                \
  X(DeviceGet, cuDeviceGet, hipDeviceGet)                                                       \
  X(DeviceGetCount, cuDeviceGetCount, hipGetDeviceCount)                                        \
  X(DeviceGetName, cuDeviceGetName, hipDeviceGetName)                                           \
  X(DeviceSynchronize, cuCtxSynchronize, hipDeviceSynchronize)                                  \
  X(DriverGetVersion, cuDriverGetVersion, hipDriverGetVersion)                                  \
  X(EventCreate, cuEventCreate, hipEventCreateWithFlags)                                        \
  X(EventDestroy, cuEventDestroy, hipEventDestroy)                                              \
  X(EventElapsedTime, cuEventElapsedTime, hipEventElapsedTime)                                  \
  X(EventRecord, cuEventRecord, hipEventRecord)                                                 \
  X(EventSynchronize, cuEventSynchronize, hipEventSynchronize)                                  \
  X(ExchangeCaptureMode, cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode) \
  X(GetErrorName, cuGetErrorName, hipDrvGetErrorName)                                           \
  X(GraphDestroy, cuGraphDestroy, hipGraphDestroy)                                              \
  X(GraphExecDestroy, cuGraphExecDestroy, hipGraphExecDestroy)                                  \
  X(GraphInstantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)                \
  X(GraphLaunch, cuGraphLaunch, hipGraphLaunch)                                                 \
  X(Init, cuInit, hipInit)                                                                      \
  X(LaunchKernel, cuLaunchKernel, hipModuleLaunchKernel)                                        \
  X(MemAlloc, cuMemAlloc, hipMalloc)                                                            \
  X(MemAllocAsync, cuMemAllocAsync, hipMallocAsync)                                             \
  X(MemFreeAsync, cuMemFreeAsync, hipFreeAsync)                                                 \
  X(MemFree, cuMemFree, hipFree)                                                                \
  X(MemcpyDtoHAsync, cuMemcpyDtoHAsync, hipMemcpyDtoHAsync)                                     \
  X(MemcpyHtoDAsync, cuMemcpyHtoDAsync, hipMemcpyHtoDAsync)                                     \
  X(MemsetD8Async, cuMemsetD8Async, hipMemsetD8Async)                                           \
  X(ModuleGetFunction, cuModuleGetFunction, hipModuleGetFunction)                               \
  X(ModuleLoadData, cuModuleLoadData, hipModuleLoadData)                                        \
  X(ModuleUnload, cuModuleUnload, hipModuleUnload)                                              \
  X(StreamBeginCapture, cuStreamBeginCapture, hipStreamBeginCapture)                            \
  X(StreamCreate, cuStreamCreate, hipStreamCreateWithFlags)                                     \
  X(StreamDestroy, cuStreamDestroy, hipStreamDestroy)                                           \
  X(StreamEndCapture, cuStreamEndCapture, hipStreamEndCapture)                                  \
  X(StreamIsCapturing, cuStreamIsCapturing, hipStreamIsCapturing)                               \
  X(StreamSynchronize, cuStreamSynchronize, hipStreamSynchronize)

#define JITATTN_QUOTE(name) #name

class Driver;

template <typename Pointer>
class Function;

// Calling one checks its result.
template <typename... Args>
class Function<CUresult (*)(Args...)> {
 public:
  Function(const Driver& driver, const char* name);
  void operator()(Args... args) const;
  // For clean-up, which has nobody to tell.
  CUresult Try(Args... args) const;
  // False if the work that it asks about has not finished.
  bool IfReady(Args... args) const;

 private:
  const Driver& driver_;
  const char* name_;
  CUresult (*pointer_)(Args...);
};

// The CUDA driver or the HIP runtime, or the simulator that stands in for them, loaded at run time.
class Driver {
  // First, since the functions are looked up in it.
  void* library_;
  CUresult (*take_last_error_)() = nullptr;  // Null for CUDA, whose driver keeps none.

 public:
  // Each is loaded once and stays. Throws if the library is missing.
  static const Driver& Get(Vendor vendor, bool simulated);

  void* Symbol(const char* name) const;
  [[noreturn]] void Throw(const char* function, CUresult result) const;
  // HIP keeps a failed call's error, and the caller's next check would take it for its own.
  void ForgetLastError() const;
  const char* api() const { return vendor == Vendor::kAmd ? "HIP" : "CUDA"; }

  const Vendor vendor;
  const bool simulated;

// NOLINTBEGIN(bugprone-macro-parentheses): it declares the name.
#define JITATTN_MEMBER(name, cuda, hip) \
  Function<decltype(&::cuda)> name{*this, vendor == Vendor::kAmd ? #hip : JITATTN_QUOTE(cuda)};
  // NOLINTEND(bugprone-macro-parentheses)
  JITATTN_GPU_FUNCTIONS(JITATTN_MEMBER)
#undef JITATTN_MEMBER

 private:
  Driver(Vendor of, bool on_simulator);
};

template <typename... Args>
Function<CUresult (*)(Args...)>::Function(const Driver& driver, const char* name)
    : driver_(driver),
      name_(name),
      pointer_(reinterpret_cast<CUresult (*)(Args...)>(driver.Symbol(name))) {}

template <typename... Args>
CUresult Function<CUresult (*)(Args...)>::Try(Args... args) const {
  const CUresult result = pointer_(args...);
  if (result != CUDA_SUCCESS) driver_.ForgetLastError();
  return result;
}

template <typename... Args>
bool Function<CUresult (*)(Args...)>::IfReady(Args... args) const {
  const CUresult result = Try(args...);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) driver_.Throw(name_, result);
  return result == CUDA_SUCCESS;
}

template <typename... Args>
void Function<CUresult (*)(Args...)>::operator()(Args... args) const {
  if (const CUresult result = Try(args...); result != CUDA_SUCCESS) driver_.Throw(name_, result);
}

}  // namespace jitattn::gpu
