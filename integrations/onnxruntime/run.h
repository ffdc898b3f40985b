#pragma once

#include <memory>
#include <vector>

#include "integrations/onnxruntime/tensor.h"
#include "jitattn/jitattn.hpp"

namespace jitattn::ort {

// A context that works on the intra-op threads of whichever Run its caller is in. With 0 threads,
// it expects as many as jitattn would start.
Context ContextOnCallersThreads(int threads);

// One run of one node: its inputs and outputs, and the session's memory and threads.
class Run {
 public:
  Run(OrtKernelContext* kernel, OrtAllocator* allocator, const Context& context);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  const Context& context() const { return context_; }

  // Each is absent if the node leaves it out.
  Tensor Input(size_t index, const char* name) const;
  Tensor Output(size_t index, ElementType type, Shape shape) const;

  // These last until the run ends.
  void* Allocate(size_t bytes);
  Tensor Scratch(const char* name, ElementType type, Shape shape);

  // Calls body(i) for each i below count. It must not throw.
  template <typename Body>
  void ParallelFor(int64_t count, Body body) const noexcept {
    ParallelFor(count, [](void* given, size_t i) { (*static_cast<Body*>(given))(i); }, &body);
  }

 private:
  void ParallelFor(size_t count, void (*task)(void*, size_t), void* argument) const noexcept;

  OrtKernelContext* kernel_;
  OrtAllocator* allocator_;
  const Context& context_;
  const Run* outer_;
  std::vector<void*> allocations_;
};

}  // namespace jitattn::ort
