// Devices, and the calls that mean what CUDA's do.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tools/simulator/hip/hip.h"

namespace jitattn::sim::cuda {

CUresult OnHipDevice(const std::function<CUresult()>& call) noexcept {
  try {
    ThreadState& thread = ThisThread();
    Driver& driver = Driver::Get();
    {
      std::lock_guard lock(driver.mutex);
      driver.is_initialized = true;  // Any HIP call does that.
      CUcontext& context = driver.hip_contexts[thread.hip_device];
      if (context == nullptr) {
        context = driver.contexts.Add(
            {.device = thread.hip_device, .id = NextSerial(), .references = 1, .is_hip = true});
      }
      thread.contexts.push_back(context);
    }
    const CUresult result = call();
    thread.contexts.pop_back();
    if (result != CUDA_SUCCESS) thread.last_hip_error = result;
    return result;
  } catch (const std::exception&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

extern "C" {

CUresult hipDrvGetErrorName(CUresult error, const char** text) {
  return cuGetErrorName(error, text);
}

// As in ROCm 7, a call that succeeds leaves the last error alone, and nothing clears a fault.
CUresult hipPeekAtLastError() {
  Driver& driver = Driver::Get();
  const std::lock_guard lock(driver.mutex);
  const std::optional<StickyError>& fault = driver.hip_fault;
  return fault && fault->is_seen ? fault->error.code() : ThisThread().last_hip_error;
}

CUresult hipGetLastError() {
  const CUresult error = hipPeekAtLastError();
  ThisThread().last_hip_error = CUDA_SUCCESS;
  return error;
}

CUresult hipDriverGetVersion(int* version) {
  return HipCall([&](Driver&) { Out(version) = 70'000'000; });
}

CUresult hipGetDevice(int* device) {
  return HipCall([&](Driver&) { Out(device) = ThisThread().hip_device; });
}

CUresult hipSetDevice(int device) {
  return HipCall([&](Driver& driver) {
    driver.CheckDevice(device);
    ThisThread().hip_device = device;
  });
}

CUresult hipDeviceGetName(char* name, int length, CUdevice device) {
  return HipCall([&](Driver& driver) {
    driver.CheckDevice(device);
    Check(length > 0, CUDA_ERROR_INVALID_VALUE, "no room for the name");
    std::snprintf(&Out(name), length, "Simulated %s", std::string(driver.hip_chip->target).c_str());
  });
}

// Fills only sharedMemPerBlock, warpSize, multiProcessorCount, maxThreadsPerMultiProcessor and
// gcnArchName. HIP counts RDNA's compute units in pairs, unless GPU_ENABLE_WGP_MODE is 0.
CUresult hipGetDevicePropertiesR0600(std::byte* properties, int device) {
  return HipCall([&](Driver& driver) {
    driver.CheckDevice(device);
    const gcn::Chip& chip = *driver.hip_chip;
    const int lanes = chip.lanes();
    const char* mode = std::getenv("GPU_ENABLE_WGP_MODE");
    const int parts = chip.rdna > 0 && mode != nullptr && std::string_view(mode) == "0" ? 2 : 1;
    const int units = chip.compute_units * parts;
    const int threads = 2048 / parts;
    const size_t lds_bytes = chip.lds_kib << 10;
    const std::string architecture = chip.architecture();
    std::memset(&Out(properties), kPoisonByte, 1472);
    std::memcpy(properties + 296, &lds_bytes, sizeof lds_bytes);
    std::memcpy(properties + 308, &lanes, sizeof lanes);
    std::memcpy(properties + 388, &units, sizeof units);
    std::memcpy(properties + 624, &threads, sizeof threads);
    std::memcpy(properties + 1160, architecture.c_str(), architecture.size() + 1);
  });
}

CUresult hipInit(unsigned flags) {
  return OnHipDevice([&] { return cuInit(flags); });
}

CUresult hipGetDeviceCount(int* count) {
  return OnHipDevice([&] { return cuDeviceGetCount(count); });
}

CUresult hipDeviceGet(CUdevice* device, int ordinal) {
  return OnHipDevice([&] { return cuDeviceGet(device, ordinal); });
}

CUresult hipMalloc(CUdeviceptr* address, size_t bytes) {
  return OnHipDevice([&] { return cuMemAlloc(address, bytes); });
}

CUresult hipFree(CUdeviceptr address) {
  return OnHipDevice([&] { return cuMemFree(address); });
}

CUresult hipMallocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return OnHipDevice([&] { return cuMemAllocAsync(address, bytes, stream); });
}

CUresult hipFreeAsync(CUdeviceptr address, CUstream stream) {
  return OnHipDevice([&] { return cuMemFreeAsync(address, stream); });
}

CUresult hipMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return OnHipDevice([&] { return cuMemcpyHtoD(to, from, bytes); });
}

CUresult hipMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return OnHipDevice([&] { return cuMemcpyDtoH(to, from, bytes); });
}

CUresult hipMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return OnHipDevice([&] { return cuMemcpyHtoDAsync(to, from, bytes, stream); });
}

CUresult hipMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return OnHipDevice([&] { return cuMemcpyDtoHAsync(to, from, bytes, stream); });
}

CUresult hipMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return OnHipDevice([&] { return cuMemsetD8Async(address, value, bytes, stream); });
}

CUresult hipStreamCreateWithFlags(CUstream* stream, unsigned flags) {
  return OnHipDevice([&] { return cuStreamCreate(stream, flags); });
}

CUresult hipStreamDestroy(CUstream stream) {
  return OnHipDevice([&] { return cuStreamDestroy(stream); });
}

CUresult hipStreamSynchronize(CUstream stream) {
  return OnHipDevice([&] { return cuStreamSynchronize(stream); });
}

CUresult hipStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return OnHipDevice([&] { return cuStreamIsCapturing(stream, status); });
}

CUresult hipStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return OnHipDevice([&] { return cuStreamBeginCapture(stream, mode); });
}

CUresult hipStreamEndCapture(CUstream stream, CUgraph* graph) {
  return OnHipDevice([&] { return cuStreamEndCapture(stream, graph); });
}

CUresult hipThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return OnHipDevice([&] { return cuThreadExchangeStreamCaptureMode(mode); });
}

CUresult hipGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return OnHipDevice([&] { return cuGraphGetNodes(graph, nodes, count); });
}

CUresult hipGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                      unsigned long long flags) {
  return OnHipDevice([&] { return cuGraphInstantiateWithFlags(executable, graph, flags); });
}

CUresult hipGraphLaunch(CUgraphExec executable, CUstream stream) {
  return OnHipDevice([&] { return cuGraphLaunch(executable, stream); });
}

CUresult hipGraphDestroy(CUgraph graph) {
  return OnHipDevice([&] { return cuGraphDestroy(graph); });
}

CUresult hipGraphExecDestroy(CUgraphExec executable) {
  return OnHipDevice([&] { return cuGraphExecDestroy(executable); });
}

CUresult hipDeviceSynchronize() {
  return OnHipDevice([] { return cuCtxSynchronize(); });
}

CUresult hipEventCreateWithFlags(CUevent* event, unsigned flags) {
  return OnHipDevice([&] { return cuEventCreate(event, flags); });
}

CUresult hipEventRecord(CUevent event, CUstream stream) {
  return OnHipDevice([&] { return cuEventRecord(event, stream); });
}

CUresult hipEventSynchronize(CUevent event) {
  return OnHipDevice([&] { return cuEventSynchronize(event); });
}

CUresult hipEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return OnHipDevice([&] { return cuEventElapsedTime(milliseconds, start, end); });
}

CUresult hipEventDestroy(CUevent event) {
  return OnHipDevice([&] { return cuEventDestroy(event); });
}

}  // extern "C"

}  // namespace jitattn::sim::cuda
