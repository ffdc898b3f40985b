// The library's own threads, and where they may run.
#pragma once

#include <pthread.h>

#include <functional>
#include <optional>
#include <vector>

namespace jitattn {

// The CPUs of this process, in order. That is more than the calling thread's if the thread has been
// pinned, as OpenMP pins the main one, but never more than `taskset` gave the process.
std::vector<int> ProcessCpus();

// As std::jthread, which cannot be given a stack size: it joins when destroyed or assigned to.
class Thread {
 public:
  Thread() = default;
  explicit Thread(pthread_t handle) : handle_(handle) {}
  Thread(Thread&& other) noexcept { handle_.swap(other.handle_); }
  Thread& operator=(Thread&& other) noexcept;
  ~Thread() { join(); }

  bool joinable() const { return handle_.has_value(); }
  // Both do nothing if it is not joinable.
  void join();
  void detach();

 private:
  std::optional<pthread_t> handle_;
};

// Runs `body`, which must not throw, on a thread that takes no signals, may use all the process's
// CPUs, and has a stack that is large enough to compile on. The name has at most 15 characters.
// Throws std::system_error if the system has no thread to give.
Thread StartThread(const char* name, std::function<void()> body);

}  // namespace jitattn
