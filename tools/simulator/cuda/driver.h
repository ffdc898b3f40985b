// The state behind the driver API, and the wrapper that every entry point runs in.

#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tools/simulator/core/counters.h"
#include "tools/simulator/core/global_memory.h"
#include "tools/simulator/cuda/chips.h"
#include "tools/simulator/gcn/kernel.h"
#include "tools/simulator/ptx/launch.h"
#include "tools/simulator/ptx/module.h"

namespace jitattn::sim::cuda {

class DriverError : public std::runtime_error {
 public:
  DriverError(CUresult code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  CUresult code() const { return code_; }

 private:
  CUresult code_;
};

inline void Check(bool condition, CUresult code, const char* message) {
  if (!condition) throw DriverError(code, message);
}

// An output argument.
template <typename T>
T& Out(T* pointer) {
  Check(pointer != nullptr, CUDA_ERROR_INVALID_VALUE, "a null pointer for a result");
  return *pointer;
}

// Something queued on a stream. It runs under the driver's lock, which a kernel gives up meanwhile.
using Work = std::function<void()>;

// A kernel's fault. It stays hidden until a call waits for the GPU, and then fails every call.
struct StickyError {
  DriverError error;
  bool is_seen = false;
};

struct Context {
  int device;
  uint64_t id = 0;     // New each time a primary context comes to life.
  int references = 0;  // None once it is destroyed.
  bool is_primary = false;
  bool is_hip = false;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  uint64_t id;
  bool is_invalidated = false;
  std::vector<Work> work;
  // The graph's allocations that it has not freed yet. They exist now only so that later calls
  // can be checked, and each pointer frees its own.
  std::map<CUdeviceptr, std::shared_ptr<void>> allocations;
};

struct Stream {
  CUcontext context;
  bool is_blocking;  // It synchronises with the legacy default stream.
  std::optional<Capture> capture;
};

struct Event {
  CUcontext context;
  bool has_timing;
  std::optional<uint64_t> time;
  std::optional<uint64_t> capture;  // In which it was last recorded.
};

struct LoadedModule {
  CUcontext context;
  int target;
  std::shared_ptr<const ptx::Module> code;
};

struct Function {
  CUcontext context;
  CUmodule module;
  std::shared_ptr<const ptx::Kernel> kernel;
  int max_dynamic_shared_bytes;
  int shared_carveout = -1;
};

struct HipModule {
  CUcontext context;
  std::vector<std::pair<CUfunction, std::shared_ptr<const gcn::Kernel>>> kernels;
};

// The work of a PTX kernel, which a graph's node can give back.
struct KernelLaunch {
  CUfunction function;
  Launch launch;
  std::vector<void*> pointers;  // To each parameter, as last handed out.

  void operator()() const;
};

// Checks a launch's shape against the function, and copies its arguments in.
Launch Prepared(const Function& function, Launch launch, void** arguments, void** extra);

struct Graph {
  CUcontext context;
  std::vector<Work> work;
  std::vector<CUgraphNode> nodes;  // One for each piece of work.
};

// Handles are serial numbers, so a stale or foreign one is an error and never a crash.
uintptr_t NextSerial();

template <typename Handle, typename Object>
struct HandleTable {
  std::map<Handle, Object> objects;

  Handle Add(Object object) {
    return objects.emplace(reinterpret_cast<Handle>(NextSerial()), std::move(object)).first->first;
  }
  Object& operator[](Handle handle) {
    auto found = objects.find(handle);
    Check(found != objects.end(), CUDA_ERROR_INVALID_HANDLE, "an unknown or destroyed handle");
    return found->second;
  }
  void Remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }
  void RemoveAllOf(CUcontext context) {
    std::erase_if(objects, [&](const auto& entry) { return entry.second.context == context; });
  }
};

struct ThreadState {
  std::vector<CUcontext> contexts;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::string last_fault;
  int hip_device = 0;
  CUresult last_hip_error = CUDA_SUCCESS;
  std::shared_ptr<const void> last_kernel;  // Keeps the next two alive.
  std::string_view last_name;
  std::span<const SourceLine> last_source;
  std::vector<Counters> last_counters;
  int64_t sectors_read = 0;
  std::set<std::string> variants_run;
  // What the control functions last handed out.
  std::string returned_fault;
  std::string returned_counters;
  std::string returned_forms;
  std::string returned_variants;
};

ThreadState& ThisThread();

struct Driver {
  static Driver& Get();

  void CheckDevice(CUdevice device) const;
  Context& LiveContext(CUcontext context);
  CUcontext CurrentContext();
  int CurrentDevice() { return LiveContext(CurrentContext()).device; }
  void DestroyContext(CUcontext context);

  // That of the context's API. Both say that a fault lasts as long as the process.
  std::optional<StickyError>& FaultOf(CUcontext context);
  void RecordFault(CUcontext context, const Fault& fault);
  // Fails if a call has already reported such a fault.
  void CheckUsable(CUcontext context);
  // For a call that waits for the context's kernels. Fails if any kernel has faulted.
  void WaitFor(CUcontext context);

  // Null for the legacy default stream.
  Stream* FindStream(CUstream handle);
  CUcontext ContextOf(CUstream handle);
  // Runs the work now, or records it if the stream is being captured.
  void Submit(CUstream handle, Work work);

  // Fails, and invalidates them, if any captures match.
  void ProhibitDuring(const std::function<bool(const Stream&)>& matches, CUresult code,
                      const char* message);
  // For a call that a capture would not record. The capture modes say whether it is allowed.
  void CheckUnsafeCall();
  void CheckLegacyStreamUse();

  std::mutex mutex;
  GlobalMemory memory;
  const Chip* chip = &kChips[0];
  const gcn::Chip* hip_chip = &gcn::kChips[1];
  int devices = 1;
  bool is_initialized = false;
  Schedule schedule;
  int64_t calls = 0;
  int64_t failing_call = 0;
  int64_t launches = 0;
  int64_t faulting_launch = 0;
  std::optional<StickyError> cuda_fault;
  std::optional<StickyError> hip_fault;
  uint64_t clock = 0;  // Warp instructions run so far, which events record in place of a time.

  HandleTable<CUcontext, Context> contexts;
  std::map<int, CUcontext> primary_contexts;
  std::map<CUdeviceptr, CUcontext> allocations;
  HandleTable<CUmodule, LoadedModule> modules;
  HandleTable<CUfunction, Function> functions;
  std::map<int, CUcontext> hip_contexts;
  HandleTable<CUmodule, HipModule> hip_modules;
  HandleTable<CUstream, Stream> streams;
  HandleTable<CUevent, Event> events;
  HandleTable<CUgraph, Graph> graphs;
  HandleTable<CUgraphExec, Graph> executable_graphs;
  std::map<std::pair<uint64_t, std::thread::id>, CUstream> per_thread_streams;  // By context id.
};

// Lets other threads use the driver during slow work that touches none of its state.
class Unlocked {
 public:
  Unlocked() { Driver::Get().mutex.unlock(); }
  ~Unlocked() { Driver::Get().mutex.lock(); }
};

// Runs a PTX or an AMD kernel, under the driver's lock, which it gives up meanwhile.
template <typename Kernel>
void Execute(const std::shared_ptr<const Kernel>& kernel, CUcontext context, const Launch& launch) {
  Driver& driver = Driver::Get();
  if (driver.FaultOf(context)) return;
  if (++driver.launches == driver.faulting_launch) {
    return driver.RecordFault(context,
                              {FaultKind::kOutOfBounds, 0, "out-of-bounds: an injected fault"});
  }
  const auto global = driver.memory.Snapshot(driver.LiveContext(context).device);
  const Schedule schedule = driver.schedule;
  ThreadState& thread = ThisThread();
  thread.last_kernel = kernel;
  thread.last_name = kernel->name;
  thread.last_source = kernel->source;
  thread.last_counters.assign(kernel->code.size(), {});
  try {
    const Unlocked unlocked;
    Run(*kernel, launch, schedule, *global, thread.last_counters);
  } catch (const Fault& fault) {
    return driver.RecordFault(context, fault);
  }
  for (const Counters& counters : thread.last_counters) {
    driver.clock += counters.executed;
    if (counters.global_bytes_read > 0) thread.sectors_read += counters.global_sectors;
    thread.variants_run.insert(counters.variants.begin(), counters.variants.end());
  }
}

// Refuses a launch parameter outside these limits.
void CheckWithin(std::string_view what, uint64_t value, uint64_t least, uint64_t most);

enum class Needs { kNothing, kInit, kContext };

// Runs an entry point's body under the lock, and turns its exceptions into a code.
CUresult Call(Needs needs, const std::function<void(Driver&)>& body) noexcept;

}  // namespace jitattn::sim::cuda
