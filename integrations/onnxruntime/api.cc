#include "integrations/onnxruntime/api.h"

#include <cstdio>

#include "jitattn/jitattn.hpp"

namespace jitattn::ort {
namespace {

// It allocates nothing of its own, since the failure may be a lack of memory.
OrtStatus* Status(OrtErrorCode code, const char* reason) noexcept {
  char message[4096];
  std::snprintf(message, sizeof message, "jitattn: %s", reason);
  return api->CreateStatus(code, message);
}

}  // namespace

void Check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, api->ReleaseStatus);
  throw Failure(api->GetErrorCode(status), api->GetErrorMessage(status));
}

bool Succeeded(OrtStatus* status) {
  if (status != nullptr) api->ReleaseStatus(status);
  return status == nullptr;
}

OrtStatus* StatusOfCurrentException() noexcept {
  // Never ORT_EP_FAIL, on which ONNX Runtime's Python quietly rebuilds the session without us.
  try {
    throw;
  } catch (const Failure& failure) {
    return Status(failure.code(), failure.what());
  } catch (const Exception& failure) {
    const bool callers = failure.status() == JITATTN_INVALID_ARGUMENT;
    return Status(callers ? ORT_INVALID_ARGUMENT : ORT_FAIL, failure.what());
  } catch (const std::exception& failure) {
    return Status(ORT_FAIL, failure.what());
  } catch (...) {
    return Status(ORT_FAIL, "an unknown exception");
  }
}

}  // namespace jitattn::ort
