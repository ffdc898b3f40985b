// A call of attention that is quicker as several launches, each with a kernel that suits it.
//
// The *prefix* part takes all the batch's queries, as if of one sequence, over the pages that the
// sequences share. It leaves its result in working memory, and the other parts start after those
// pages. A ragged batch that mixes decode with prefill has a *short* and a *long* part. Each serves
// the sequences of its own lengths, which the kernel judges, so the host need not know them.
#pragma once

#include "absl/container/inlined_vector.h"
#include "compiler/launch/attention_args.h"
#include "runtime/call/sizing.h"

namespace jitattn {

struct Part {
  enum Kind : uint8_t { kPrefix, kShort, kLong, kEverySequence };

  Kind kind;
  Attention problem;
  AttentionKernelArgs args;
};

class Parts : public absl::InlinedVector<Part, 3> {
 public:
  Parts() = default;
  // None, if the call is better whole. Unless its lengths are `readable`, the hints stand for them.
  Parts(const Attention& problem, const AttentionKernelArgs& args, const Hints& hints,
        bool readable);
  // Of a problem that has no tensors.
  explicit Parts(const Attention& problem);

  // For the prefix's result. It is a multiple of any device's alignment.
  size_t carried_bytes() const { return carried_bytes_; }
  void CarryIn(void* memory);

 private:
  void AddPrefix(Part& rest);
  bool AddCohorts(const Part& whole, const Hints& hints, bool readable);

  size_t carried_bytes_ = 0;
  size_t lse_offset_ = 0;
};

// Puts what a page table on the host shows in place of the caller's shared_prefix.
void FindSharedPrefix(Attention& problem, AttentionKernelArgs& args);

}  // namespace jitattn
