// The ggml that loaded this library.
#ifndef JITATTN_INTEGRATIONS_GGML_HOST_H_
#define JITATTN_INTEGRATIONS_GGML_HOST_H_

#include "ggml-backend.h"

namespace jitattn::ggml {

// Finds ggml from an address within it. Throws, saying what to do, unless it is the one that this
// library was built for. Returns its CPU device.
ggml_backend_dev_t ConnectToHost(const void* address);

// Writes one line to ggml's log, or to standard error if that was not found.
void Log(ggml_log_level level, const char* message) noexcept;

// Within a catch block: logs the exception, and gives its status.
ggml_status ReportException() noexcept;

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_HOST_H_
