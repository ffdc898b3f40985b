#include "runtime/devices/cpu/thread_pool.h"

#include <algorithm>
#include <system_error>
#include <thread>

#include "support/clock.h"

namespace jitattn {
namespace {

// About what waking a thread costs. Spinning longer would take cores from the caller's next
// operator.
constexpr double kSpinSeconds = 100e-6;

// Returns once `value` is no longer `old`.
void AwaitChange(const std::atomic<int32_t>& value, int32_t old) {
  const double give_up = NowSeconds() + kSpinSeconds;
  while (value.load() == old && NowSeconds() < give_up) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  value.wait(old);
}

}  // namespace

ThreadPool::ThreadPool(int helpers) {
  helpers_.reserve(helpers);
  while (std::ssize(helpers_) < helpers) {
    try {
      helpers_.push_back(StartThread("jitattn", [this] { Help(); }));
    } catch (const std::system_error&) {
      break;
    }
  }
}

ThreadPool::~ThreadPool() {
  tickets_ = kStop;
  tickets_.notify_all();
  for (Thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int count, Task task, void* argument, bool patient) {
  const int offered = std::min<int>(count - 1, helpers_.size());
  bool alone = offered == 0 || taken_.exchange(true);
  while (alone && patient && offered > 0) {
    std::this_thread::yield();
    alone = taken_.exchange(true);
  }
  if (alone) {
    task(argument, 0);
    return;
  }
  task_ = task;
  argument_ = argument;
  finished_ = 0;
  tickets_ = offered;
  tickets_.notify_one();
  task(argument, 0);
  const int started = offered - tickets_.exchange(0);
  for (int32_t done = 0; (done = finished_.load()) != started;) AwaitChange(finished_, done);
  taken_ = false;
}

void ThreadPool::Help() {
  while (true) {
    AwaitChange(tickets_, 0);
    int32_t ticket = tickets_.load();
    if (ticket == kStop) return;
    if (ticket == 0 || !tickets_.compare_exchange_strong(ticket, ticket - 1)) continue;
    // Each helper wakes two more, so a large pool starts in a few steps and the caller pays for
    // one.
    for (int i = 0; i < std::min(ticket - 1, 2); ++i) tickets_.notify_one();
    task_(argument_, ticket);
    ++finished_;
    finished_.notify_one();
  }
}

}  // namespace jitattn
