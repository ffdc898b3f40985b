// Turns a node and the verdict on its mask into calls of jitattn.
#ifndef JITATTN_INTEGRATIONS_GGML_ATTENTION_H_
#define JITATTN_INTEGRATIONS_GGML_ATTENTION_H_

#include <jitattn/jitattn.hpp>

#include "mask.h"
#include "node.h"

namespace jitattn::ggml {

// Writes the node's result, or throws.
void Attend(const Context& context, const Node& node, const Verdict& verdict);

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_ATTENTION_H_
