#include "interpreter_lock.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace jitattn::python {

Unlocked::Unlocked() : was_running_(Py_IsInitialized() != 0), state_(PyEval_SaveThread()) {}

Unlocked::~Unlocked() {
  // Python would end this thread by unwinding it, which aborts the process in a destructor.
  while (was_running_ && Py_IsInitialized() == 0) ::pause();
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python began to exit while this thread waited for the GIL.
    while (true) ::pause();
  }
}

int32_t SignalRaised(void* /*user*/) {
  // Only the main thread runs handlers, and only it may take the GIL while Python exits.
  if (::syscall(SYS_gettid) != ::getpid()) return 0;
  const nanobind::gil_scoped_acquire locked;
  return PyErr_CheckSignals() != 0 ? 1 : 0;
}

}  // namespace jitattn::python
