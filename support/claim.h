#pragma once

#include <absl/base/thread_annotations.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/fork.h"
#include "support/interruption.h"

namespace jitattn {

// A lock for long work, such as a compile or a search. Its holder may let forks pass, because a
// child takes over any claim that it inherits. Waiting for one can be interrupted.
class ABSL_LOCKABLE Claim {
 public:
  bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) {
    int holder = holder_;
    return holder != ForkGeneration() && holder_.compare_exchange_strong(holder, ForkGeneration());
  }
  void lock() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    while (!TryLock()) {
      Checkpoint();
      const ForkWindow window;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  void unlock() { holder_ = kNobody; }
  bool held() const { return holder_ == ForkGeneration(); }

 private:
  static constexpr int kNobody = -1;
  std::atomic<int> holder_ = kNobody;  // The generation of the process whose thread has it.
};

}  // namespace jitattn
