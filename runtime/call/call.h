#pragma once

#include <absl/container/inlined_vector.h>
#include <dlpack/dlpack.h>

#include "compiler/contract/target.h"
#include "compiler/launch/launches.h"
#include "runtime/call/overlap.h"

namespace jitattn {

class Workbench;

// A caller's arguments, checked and put in the kernels' terms. Each operation has its own kind.
class Call {
 public:
  virtual ~Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  struct Tensor {
    std::string_view name;
    const void* data;
    Footprint bytes;
    bool written = false;
  };
  // With room for all that attention can have, so that it allocates nothing.
  using Tensors = absl::InlinedVector<Tensor, kOperands.size() + kMostTables + 1>;
  virtual Tensors tensors() const = 0;

  // Checks what depends on the tensors' addresses and contents, which a plan does not have.
  virtual void CheckData() const;
  // Sizes the problem by its sequences' lengths. Those on a GPU are read only through a workbench.
  virtual void NoteLengths(Workbench* /*bench*/) {}
  // Records whether the rows of the tensors lie as the target likes them to.
  virtual void NoteAlignment(const Target& /*target*/) {}

  const Problem& problem() const { return any_problem_; }
  const KernelArgs& args() const { return any_args_; }
  DLDevice memory() const { return memory_; }

 protected:
  template <typename Operation, typename Args>
  Call(std::in_place_type_t<Operation> operation, std::in_place_type_t<Args> args)
      : any_problem_(operation), any_args_(args) {}

  Problem any_problem_;
  KernelArgs any_args_;
  DLDevice memory_{};
};

}  // namespace jitattn
