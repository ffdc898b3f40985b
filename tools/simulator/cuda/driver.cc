#include "tools/simulator/cuda/driver.h"

#include <pthread.h>

#include <atomic>
#include <format>
#include <new>

namespace jitattn::sim::cuda {
namespace {

CUresult CodeOf(FaultKind kind) {
  switch (kind) {
    case FaultKind::kOutOfBounds:
    case FaultKind::kReadOnly:
      return CUDA_ERROR_ILLEGAL_ADDRESS;
    case FaultKind::kMisaligned:
      return CUDA_ERROR_MISALIGNED_ADDRESS;
    case FaultKind::kDeadlock:
      return CUDA_ERROR_LAUNCH_TIMEOUT;
    case FaultKind::kDivergence:
    case FaultKind::kIllegalOperand:
      return CUDA_ERROR_ILLEGAL_INSTRUCTION;
    case FaultKind::kRace:
    case FaultKind::kUnfinishedCopy:
    case FaultKind::kUnfinishedProduct:
    case FaultKind::kUnfinishedLoad:
    case FaultKind::kUnfinishedStore:
    case FaultKind::kUninitialized:
    case FaultKind::kLeak:
    case FaultKind::kWaitStates:
    case FaultKind::kMissingFence:
    case FaultKind::kTrap:
      break;
  }
  return CUDA_ERROR_LAUNCH_FAILED;
}

CUresult Refuse(CUresult code, const std::exception& error) {
  ThisThread().last_fault = error.what();
  return code;
}

}  // namespace

uintptr_t NextSerial() {
  static std::atomic<uintptr_t> next = 0x1000;  // Above the special stream handles.
  return next += 16;
}

// Callers' static destructors run after C++ has destroyed the main thread's thread_local objects,
// and may still call the driver. A key's destructor runs later, and not at all at exit.
ThreadState& ThisThread() {
  static const pthread_key_t key = [] {
    pthread_key_t created;
    pthread_key_create(&created, [](void* state) { delete static_cast<ThreadState*>(state); });
    return created;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new ThreadState);
  return *static_cast<ThreadState*>(pthread_getspecific(key));
}

Driver& Driver::Get() {
  static Driver& driver = *new Driver;
  return driver;
}

void Driver::CheckDevice(CUdevice device) const {
  Check(device >= 0 && device < devices, CUDA_ERROR_INVALID_DEVICE, "no such device");
}

Context& Driver::LiveContext(CUcontext context) {
  Check(contexts.objects.contains(context), CUDA_ERROR_INVALID_CONTEXT, "an unknown context");
  Check(contexts[context].references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "a destroyed context");
  return contexts[context];
}

CUcontext Driver::CurrentContext() {
  const std::vector<CUcontext>& stack = ThisThread().contexts;
  Check(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  LiveContext(stack.back());
  return stack.back();
}

void Driver::DestroyContext(CUcontext context) {
  contexts[context].references = 0;
  for (auto [address, owner] : allocations) {
    if (owner == context) memory.Free(address);
  }
  std::erase_if(allocations, [&](const auto& entry) { return entry.second == context; });
  functions.RemoveAllOf(context);
  modules.RemoveAllOf(context);
  streams.RemoveAllOf(context);
  events.RemoveAllOf(context);
  std::erase_if(per_thread_streams,
                [&](const auto& entry) { return entry.first.first == contexts[context].id; });
}

std::optional<StickyError>& Driver::FaultOf(CUcontext context) {
  return contexts[context].is_hip ? hip_fault : cuda_fault;
}

void Driver::RecordFault(CUcontext context, const Fault& fault) {
  CUresult code = CodeOf(fault.kind());
  // HIP has no codes for these two.
  if (contexts[context].is_hip &&
      (code == CUDA_ERROR_MISALIGNED_ADDRESS || code == CUDA_ERROR_ILLEGAL_INSTRUCTION)) {
    code = CUDA_ERROR_LAUNCH_FAILED;
  }
  if (std::optional<StickyError>& first = FaultOf(context); !first) first = {{code, fault.what()}};
}

void Driver::CheckUsable(CUcontext context) {
  const std::optional<StickyError>& fault = FaultOf(context);
  if (!fault || !fault->is_seen) return;
  throw DriverError(fault->error.code(), std::format("{}\n  (an earlier call reported this fault)",
                                                     fault->error.what()));
}

void Driver::WaitFor(CUcontext context) {
  CheckUsable(context);
  std::optional<StickyError>& fault = FaultOf(context);
  if (!fault) return;
  fault->is_seen = true;
  throw fault->error;
}

Stream* Driver::FindStream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) {
    CheckUsable(CurrentContext());
    return nullptr;
  }
  if (handle == CU_STREAM_PER_THREAD) {
    const CUcontext context = CurrentContext();
    CUstream& own = per_thread_streams[{contexts[context].id, std::this_thread::get_id()}];
    if (own == nullptr) own = streams.Add({context, true});
    handle = own;
  }
  CheckUsable(streams[handle].context);
  return &streams[handle];
}

CUcontext Driver::ContextOf(CUstream handle) {
  const Stream* stream = FindStream(handle);
  return stream != nullptr ? stream->context : CurrentContext();
}

void Driver::Submit(CUstream handle, Work work) {
  Stream* stream = FindStream(handle);
  if (stream == nullptr) CheckLegacyStreamUse();
  if (stream == nullptr || !stream->capture) {
    work();
    return;
  }
  Check(!stream->capture->is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
        "an earlier error invalidated the stream's capture");
  stream->capture->work.push_back(std::move(work));
}

void Driver::ProhibitDuring(const std::function<bool(const Stream&)>& matches, CUresult code,
                            const char* message) {
  bool allowed = true;
  for (auto& [handle, stream] : streams.objects) {
    if (!stream.capture || !matches(stream)) continue;
    stream.capture->is_invalidated = true;
    allowed = false;
  }
  Check(allowed, code, message);
}

void Driver::CheckUnsafeCall() {
  const CUstreamCaptureMode mode = ThisThread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  ProhibitDuring(
      [&](const Stream& stream) {
        const Capture& capture = *stream.capture;
        if (capture.thread == std::this_thread::get_id()) {
          return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        }
        return mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == mode;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
      "this call is prohibited during a capture, unless the capture mode is relaxed");
}

void Driver::CheckLegacyStreamUse() {
  const CUcontext context = CurrentContext();
  ProhibitDuring(
      [&](const Stream& stream) { return stream.context == context && stream.is_blocking; },
      CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
      "the legacy stream would wait for a blocking stream that is being captured");
}

void CheckWithin(std::string_view what, uint64_t value, uint64_t least, uint64_t most) {
  if (value >= least && value <= most) return;
  throw DriverError(CUDA_ERROR_INVALID_VALUE,
                    std::format("{} is {}; use {} to {}", what, value, least, most));
}

CUresult Call(Needs needs, const std::function<void(Driver&)>& body) noexcept {
  try {
    Driver& driver = Driver::Get();
    std::lock_guard lock(driver.mutex);
    Check(++driver.calls != driver.failing_call, CUDA_ERROR_UNKNOWN, "an injected failure");
    Check(needs == Needs::kNothing || driver.is_initialized, CUDA_ERROR_NOT_INITIALIZED,
          "cuInit has not been called");
    const std::vector<CUcontext>& stack = ThisThread().contexts;
    // After a fault, even HIP's calls that use no device fail.
    if (needs == Needs::kContext || (!stack.empty() && driver.contexts[stack.back()].is_hip)) {
      driver.CheckUsable(driver.CurrentContext());
    }
    body(driver);
    return CUDA_SUCCESS;
  } catch (const DriverError& error) {
    return Refuse(error.code(), error);
  } catch (const ptx::InvalidPtx& error) {
    return Refuse(CUDA_ERROR_INVALID_PTX, error);
  } catch (const gcn::InvalidCodeObject& error) {
    return Refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, error);
  } catch (const std::bad_alloc& error) {
    return Refuse(CUDA_ERROR_OUT_OF_MEMORY, error);
  } catch (const std::exception& error) {
    return Refuse(CUDA_ERROR_UNKNOWN, error);
  }
}

}  // namespace jitattn::sim::cuda
