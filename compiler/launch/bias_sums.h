// How the backward pass sums d_bias over the dims in which it has an extent of 1.
//
// No two blocks may add to one element, so a block takes in turn all the work items that add to its
// elements. To keep many blocks busy, the sequences and the heads are cut into parts. Each part
// adds to its own copy of d_bias, and a last launch sums the copies.
#pragma once

#include "compiler/contract/blueprint.h"
#include "compiler/launch/attention_args.h"

namespace jitattn {

class BiasSums {
 public:
  // For a call that has a d_bias.
  BiasSums(const AttentionSignature& signature, const AttentionKernelArgs& args,
           const Blueprint& blueprint, int cores);

  // Those of d_bias, or of its part if the launch is a trial on part of a call.
  static std::array<int32_t, 4> OwnExtents(const AttentionSignature& signature,
                                           const AttentionKernelArgs& args);

  // The launch that finds it, and that launch's share of the arguments.
  Phase phase() const { return phase_; }
  const BiasArgs& args() const { return args_; }
  int64_t blocks() const { return blocks_; }

  // Of what that launch writes: d_bias, or its copies as one tensor without gaps.
  const std::array<int32_t, 4>& extents() const { return extents_; }
  // 0 if it writes d_bias itself.
  size_t copies_bytes() const { return copies_bytes_; }
  // Enough for the copies of any call with no longer lengths.
  size_t most_bytes() const { return most_bytes_; }

 private:
  Phase phase_ = Phase::kMain;
  BiasArgs args_;
  int64_t blocks_ = 0;
  std::array<int32_t, 4> extents_{};
  size_t copies_bytes_ = 0;
  size_t most_bytes_ = 0;
};

}  // namespace jitattn
