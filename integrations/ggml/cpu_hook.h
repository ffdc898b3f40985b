// Puts jitattn inside the CPU back ends that a scheduler drives, which is how llama.cpp runs.
//
// Attention on a device of its own would not do. llama.cpp turns flash attention and its lists of
// cells off when they land on another device than their layer, and gives its thread pool to the
// CPU back end alone. Such a device would also see one layer at a time, and could not tell whether
// the mask had changed since the last.
#ifndef JITATTN_INTEGRATIONS_GGML_CPU_HOOK_H_
#define JITATTN_INTEGRATIONS_GGML_CPU_HOOK_H_

#include "ggml-backend.h"

namespace jitattn::ggml {

// Call it once. It affects the back ends that the device makes from now on.
void HookCpuDevice(ggml_backend_dev_t cpu);

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_CPU_HOOK_H_
