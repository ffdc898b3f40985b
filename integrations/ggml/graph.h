// Runs a graph on ggml's CPU back end, with jitattn in place of its attention.
#ifndef JITATTN_INTEGRATIONS_GGML_GRAPH_H_
#define JITATTN_INTEGRATIONS_GGML_GRAPH_H_

#include "ggml-backend.h"

namespace jitattn::ggml {

using GraphCompute = ggml_status (*)(ggml_backend_t, ggml_cgraph*);

// `compute` is the CPU back end's own function. The graph itself is not changed.
ggml_status ComputeGraph(GraphCompute compute, ggml_backend_t cpu, ggml_cgraph* graph) noexcept;

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_GRAPH_H_
