#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/devices/threads.h"

namespace jitattn {

// Helpers for a job that the calling thread could finish alone.
class ThreadPool {
 public:
  using Task = void (*)(void* argument, int32_t index);

  // Starts as many as the system allows, up to `helpers`.
  explicit ThreadPool(int helpers);
  ~ThreadPool();

  // Runs task 0 here, and offers tasks 1 to count - 1 to the helpers until it returns. The tasks
  // share one queue of work, so one that nobody took is never missed. If another thread has the
  // pool, nobody helps: the caller's threads already fill the cores.
  // A `patient` caller waits for the pool instead.
  void Run(int count, Task task, void* argument, bool patient = false);

 private:
  void Help();

  static constexpr int32_t kStop = -1;

  alignas(64) std::atomic<int32_t> tickets_ = 0;
  Task task_ = nullptr;
  void* argument_ = nullptr;
  alignas(64) std::atomic<int32_t> finished_ = 0;
  std::atomic<bool> taken_ = false;
  std::vector<Thread> helpers_;
};

}  // namespace jitattn
