#pragma once

#include <cstdint>

#include <nanobind/nanobind.h>

namespace jitattn::python {

// Releases the GIL while it lives. Unlike nanobind's, it lets a daemon thread outlive Python.
class Unlocked {
 public:
  Unlocked();
  ~Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  bool was_running_;
  PyThreadState* state_;
};

// A context's `interrupted`. It runs Python's signal handlers, and leaves set what they raise.
int32_t SignalRaised(void* user);

}  // namespace jitattn::python
