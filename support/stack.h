// A caller's thread may have as little as 64 KB of stack. Compilers need far more.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <optional>
#include <type_traits>

namespace jitattn {

// What a main thread usually has, and so what LLVM and the drivers are tested with.
inline constexpr size_t kLargeStackBytes = 8 << 20;

void RunOnLargeStack(absl::FunctionRef<void()> body);

// Calls `body` on this thread, but on a large stack, and passes on its result or its exception.
// The outermost call maps that stack, so it is not for a repeated call's path. `body` must not
// reach a user's callback, whose language may check which stack it is on.
template <typename Body>
auto OnLargeStack(Body body) {
  using Result = std::invoke_result_t<Body>;
  if constexpr (std::is_void_v<Result>) {
    RunOnLargeStack(body);
  } else {
    std::optional<Result> result;
    RunOnLargeStack([&] { result.emplace(body()); });
    return Result(std::move(*result));
  }
}

}  // namespace jitattn
