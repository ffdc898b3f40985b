// What a call is, apart from its data.
#pragma once

#include <variant>

#include "ir/problem/append.h"
#include "ir/problem/attention.h"
#include "ir/problem/matmul.h"
#include "ir/problem/merge.h"
#include "support/match.h"

namespace jitattn {

// The types that a kernel is compiled for.
using Signature =
    std::variant<AttentionSignature, MergeSignature, MatmulSignature, AppendSignature>;

// One operation, with its signature and its sizes. Each has the members that are forwarded here.
class Problem : public std::variant<Attention, Merge, Matmul, Append> {
 public:
  using variant::variant;

  Signature signature() const {
    return Match(*this, [](const auto& each) { return Signature(each.signature); });
  }
  // Whether there is nothing to write.
  bool empty() const {
    return Match(*this, [](const auto& each) { return each.empty(); });
  }
  // Refuses dims and dtypes that no kernel takes.
  void Validate() const {
    Match(*this, [](const auto& each) { each.Validate(); });
  }
  // Withdraws the promise of alignment to so many bytes if even contiguous tensors would break it.
  void SettleAlignment(int bytes) {
    Match(*this, [=](auto& each) { each.SettleAlignment(bytes); });
  }
  // The dtype whose peak bounds its speed.
  DType product_dtype() const {
    return Match(*this, [](const auto& each) { return each.product_dtype(); });
  }
  // The least work and traffic that any kernel needs.
  double Flops() const {
    return Match(*this, [](const auto& each) { return each.Flops(); });
  }
  double LeastBytes() const {
    return Match(*this, [](const auto& each) { return each.LeastBytes(); });
  }

  // Null if it is another operation.
  const Attention* attention() const { return std::get_if<Attention>(this); }
  // If not, it only moves rows, and has one kernel.
  bool multiplies_matrices() const {
    return attention() != nullptr || std::holds_alternative<Matmul>(*this);
  }
  bool has_device_code() const {
    return attention() != nullptr && attention()->signature.device_code;
  }
};

}  // namespace jitattn
