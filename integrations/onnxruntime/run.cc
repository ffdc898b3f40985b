#include "integrations/onnxruntime/run.h"

#include <algorithm>
#include <utility>

namespace jitattn::ort {
namespace {

// A context's parallel_for is not told which call it serves, but runs on that call's thread.
thread_local const Run* current_run = nullptr;

void OnCurrentRun(void* /*user*/, int32_t count, void (*task)(void*, int32_t), void* argument) {
  if (current_run != nullptr) {
    current_run->ParallelFor(count, [=](int64_t i) { task(argument, i); });
  } else {
    for (int32_t i = 0; i < count; ++i) task(argument, i);
  }
}

}  // namespace

Context ContextOnCallersThreads(int threads) {
  ContextOptions options;
  options.threads = threads;
  options.parallel_for = OnCurrentRun;
  options.compile_thread = 1;
  options.log = jitattn_log_to_stderr;
  return Context(options);
}

Run::Run(OrtKernelContext* kernel, OrtAllocator* allocator, const Context& context)
    : kernel_(kernel),
      allocator_(allocator),
      context_(context),
      outer_(std::exchange(current_run, this)) {}

Run::~Run() {
  for (void* memory : allocations_) {
    if (memory != nullptr) Succeeded(api->AllocatorFree(allocator_, memory));
  }
  current_run = outer_;
}

Tensor Run::Input(size_t index, const char* name) const {
  if (index >= Get<size_t>(api->KernelContext_GetInputCount, kernel_)) return {};
  const auto* value = Get<const OrtValue*>(api->KernelContext_GetInput, kernel_, index);
  if (value == nullptr) return {};
  ElementType type = kF32;
  const int64_t* shape = nullptr;
  size_t rank = 0;
  Check(api->GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
  return {name, Get<const void*>(api->GetTensorData, value), type, {shape, rank}};
}

Tensor Run::Output(size_t index, ElementType type, Shape shape) const {
  if (index >= Get<size_t>(api->KernelContext_GetOutputCount, kernel_)) return {};
  auto* value =
      Get<OrtValue*>(api->KernelContext_GetOutput, kernel_, index, shape.begin(), shape.size());
  if (value == nullptr) return {};
  return {"an output", Get<void*>(api->GetTensorMutableData, value), type, shape};
}

void* Run::Allocate(size_t bytes) {
  void*& memory = allocations_.emplace_back();
  memory = Get<void*>(api->AllocatorAlloc, allocator_, std::max<size_t>(bytes, 1));
  if (memory == nullptr) throw Failure(ORT_FAIL, "cannot allocate " + Text(bytes) + " bytes");
  return memory;
}

Tensor Run::Scratch(const char* name, ElementType type, Shape shape) {
  size_t bytes = BytesOf(type);
  for (const int64_t size : shape) {
    Require(!__builtin_mul_overflow(bytes, size, &bytes), name, " is too large to allocate");
  }
  return {name, Allocate(bytes), type, shape};
}

void Run::ParallelFor(size_t count, void (*task)(void*, size_t), void* argument) const noexcept {
  // It fails only before it has run a task, in a build of ONNX Runtime that lacks the function.
  if (count > 1 && Succeeded(api->KernelContext_ParallelFor(kernel_, task, count, 0, argument))) {
    return;
  }
  for (size_t i = 0; i < count; ++i) task(argument, i);
}

}  // namespace jitattn::ort
