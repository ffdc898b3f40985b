#pragma once

#include <jitattn/jitattn.h>

#include "runtime/call/call.h"

namespace jitattn {

class AppendCall final : public Call {
 public:
  explicit AppendCall(const jitattn_append_args& given);

  Tensors tensors() const override;
  void CheckData() const override;
  void NoteAlignment(const Target& target) override;

 private:
  using Given = std::array<const DLTensor*, appended::kTensors.size()>;

  void ReadDims(const Given& tensors);
  void CheckSequence(int64_t sequence) const;

  Append& problem_ = std::get<Append>(any_problem_);
  AppendKernelArgs& args_ = std::get<AppendKernelArgs>(any_args_);
};

}  // namespace jitattn
