#pragma once

#include <onnxruntime_c_api.h>

#include <concepts>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

// ONNX Runtime's table of functions, and the passage between its statuses and exceptions.
namespace jitattn::ort {

// Set when the library is registered.
inline const OrtApi* api = nullptr;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

class Failure : public std::runtime_error {
 public:
  Failure(OrtErrorCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  OrtErrorCode code() const { return code_; }

 private:
  OrtErrorCode code_;
};

// Throws if the status is an error, and releases it.
void Check(OrtStatus* status);

// Releases the status.
bool Succeeded(OrtStatus* status);

// Calls one of ONNX Runtime's functions whose last parameter is its result.
template <typename Result, typename Function, typename... Arguments>
Result Get(Function function, Arguments... arguments) {
  Result result{};
  Check(function(arguments..., &result));
  return result;
}

inline std::string Text(std::string_view text) { return std::string(text); }
std::string Text(std::integral auto number) { return std::to_string(number); }

template <typename... Parts>
[[noreturn]] void Reject(const Parts&... message) {
  throw Failure(ORT_INVALID_ARGUMENT, (Text(message) + ...));
}

template <typename... Parts>
void Require(bool condition, const Parts&... message) {
  if (!condition) Reject(message...);
}

OrtStatus* StatusOfCurrentException() noexcept;

// Everything that ONNX Runtime calls runs inside this, so that no exception reaches it.
template <typename Body>
OrtStatus* Guard(Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return StatusOfCurrentException();
  }
}

}  // namespace jitattn::ort
