#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "runtime/devices/threads.h"
#include "support/mutex.h"

namespace jitattn {

// Work that needs no device: compiling, float64 and the cache's files. A child of fork may start it
// again, so it must leave its results only at its end.
struct Errand {
  std::function<void()> work;
  bool owed;  // It is done before any that is not, and even if its context is closing.

  std::atomic<bool> finished = false;
  // These two hold once it has finished.
  double seconds = 0;  // Of CPU time.
  std::string error;
};

// Runs errands on one thread of low priority, which starts when it is first needed.
class Background {
 public:
  // With no thread, whoever posts an errand runs it.
  explicit Background(bool may_start_thread);
  ~Background();

  // One that is not owed is dropped if nobody holds it when its turn comes.
  std::shared_ptr<Errand> Post(bool owed, std::function<void()> work);
  bool HasFinished(const Errand& errand);
  size_t pending();

 private:
  // False if there can be no thread.
  bool EnsureThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Errand> TakeNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Work();
  void Close();
  static void CloseAll(int status, void* argument);

  const bool may_start_thread_;
  Mutex mutex_;
  std::deque<std::shared_ptr<Errand>> queue_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Errand> current_ ABSL_GUARDED_BY(mutex_);
  Thread* thread_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Abandoned in the child of a fork.
  int generation_ ABSL_GUARDED_BY(mutex_) = -1;       // Of the process that has the thread.
  std::atomic<int32_t> wakings_ = 0;
  std::atomic<double> give_up_at_ = 0;  // Zero until it is closing.
};

}  // namespace jitattn
