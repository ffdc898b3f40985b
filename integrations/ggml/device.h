// The device "jitattn", for programs that choose a back end themselves, as ggml's tests do.
#ifndef JITATTN_INTEGRATIONS_GGML_DEVICE_H_
#define JITATTN_INTEGRATIONS_GGML_DEVICE_H_

#include "ggml-backend.h"

namespace jitattn::ggml {

// Its back ends take their memory and their threads from `cpu`.
ggml_backend_reg_t MakeRegistry(ggml_backend_dev_t cpu);

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_DEVICE_H_
