#pragma once

#include <functional>

#include "integrations/onnxruntime/node.h"
#include "integrations/onnxruntime/run.h"

namespace jitattn::ort {

// Runs one node. Several threads may call it at once.
using Computation = std::function<void(Run&)>;

struct Operator {
  const char* domain;
  const char* name;
  // The opsets of the first and the last of its definitions that are known here.
  int first_version, last_version;
  // Throws the reason, unless every valid input that this node could meet would come out right.
  void (*require_supported)(const Node&);
  Computation (*prepare)(const Attributes&);
};

extern const Operator kAttention, kGroupQueryAttention, kMultiHeadAttention;

}  // namespace jitattn::ort
