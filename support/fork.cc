#include "support/fork.h"

#include <pthread.h>

#include <atomic>
#include <utility>

namespace jitattn {
namespace {

// A pthread lock, because the child must be able to start it afresh.
pthread_rwlock_t barrier = PTHREAD_RWLOCK_INITIALIZER;
int generation = 0;
std::atomic<int> forks_waiting = 0;
// Only a thread's outermost delay locks: a second read lock may wait behind a fork forever.
thread_local int depth = 0;

// A fork from one of our callbacks cannot wait for its own thread, so it does not wait at all.
void BeforeFork() {
  if (depth > 0) return;
  ++forks_waiting;
  pthread_rwlock_wrlock(&barrier);
}

void InParent() {
  if (depth > 0) return;
  pthread_rwlock_unlock(&barrier);
  --forks_waiting;
  forks_waiting.notify_all();
}

void InChild() {
  pthread_rwlock_init(&barrier, nullptr);
  if (depth > 0) pthread_rwlock_rdlock(&barrier);
  forks_waiting = 0;
  ++generation;
}

[[gnu::constructor]] void WatchForks() { pthread_atfork(BeforeFork, InParent, InChild); }

}  // namespace

ForkDelay::ForkDelay() {
  if (depth++ == 0) pthread_rwlock_rdlock(&barrier);
}

ForkDelay::~ForkDelay() {
  if (--depth == 0) pthread_rwlock_unlock(&barrier);
}

ForkWindow::ForkWindow() : delays_(std::exchange(depth, 0)) {
  if (delays_ > 0) pthread_rwlock_unlock(&barrier);
}

ForkWindow::~ForkWindow() {
  depth = delays_;
  if (delays_ == 0) return;
  // The lock favours readers, so it would let this thread straight back in.
  for (int waiting = 0; (waiting = forks_waiting) > 0;) forks_waiting.wait(waiting);
  pthread_rwlock_rdlock(&barrier);
}

void LetForksPass() {
  if (forks_waiting > 0) const ForkWindow window;
}

int ForkGeneration() { return generation; }

}  // namespace jitattn
