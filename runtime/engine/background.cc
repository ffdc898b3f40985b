#include "runtime/engine/background.h"

#include <absl/container/flat_hash_set.h>
#include <sys/resource.h>

#include <cstdlib>
#include <ctime>
#include <system_error>

#include "runtime/devices/float_state.h"
#include "support/claim.h"
#include "support/clock.h"

namespace jitattn {
namespace {

// On a full machine it gets a quarter of a core, so it neither starves nor holds up a kernel.
constexpr int kNiceness = 5;
// So that a short program still leaves its kernels in the cache.
constexpr double kSecondsToFinishWhatIsOwed = 5;

thread_local const Background* working_for = nullptr;

struct Registry {
  Claim claim;
  absl::flat_hash_set<Background*> all ABSL_GUARDED_BY(claim);
  bool closes_at_exit ABSL_GUARDED_BY(claim) = false;
};

Registry& TheRegistry() {
  static Registry& registry = *new Registry();
  return registry;
}

// Not by the wall, since this thread gives way to all others.
double ThreadSeconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

void Run(Errand& errand) {
  const double start = ThreadSeconds();
  try {
    errand.work();
  } catch (const std::exception& error) {
    errand.error = error.what();
  }
  errand.seconds = ThreadSeconds() - start;
  errand.finished = true;
}

}  // namespace

Background::Background(bool may_start_thread) : may_start_thread_(may_start_thread) {
  const ForkDelay delay;
  Registry& registry = TheRegistry();
  const MutexLock lock(registry.claim);
  registry.all.insert(this);
  // Not atexit, which the library's link turns off. Afterwards no thread of ours calls a log whose
  // objects are gone, or is half way through a transaction.
  if (!std::exchange(registry.closes_at_exit, true)) ::on_exit(CloseAll, nullptr);
}

Background::~Background() {
  const ForkDelay delay;
  const Interruptible never([] { return false; });
  {
    Registry& registry = TheRegistry();
    const MutexLock lock(registry.claim);
    registry.all.erase(this);
  }
  Close();
}

void Background::CloseAll(int /*status*/, void* /*argument*/) {
  const ForkDelay delay;
  const Interruptible never([] { return false; });
  Registry& registry = TheRegistry();
  const MutexLock lock(registry.claim);
  for (Background* each : registry.all) each->Close();
}

void Background::Close() {
  std::unique_ptr<Thread> thread;
  {
    const MutexLock lock(mutex_);
    give_up_at_ = NowSeconds() + kSecondsToFinishWhatIsOwed;
    if (generation_ == ForkGeneration()) thread.reset(std::exchange(thread_, nullptr));
  }
  if (!thread) return;
  ++wakings_;
  wakings_.notify_one();
  // A log callback may itself exit.
  if (working_for == this) return thread->detach();
  const ForkWindow window;
  thread->join();
}

bool Background::EnsureThread() {
  if (!may_start_thread_ || give_up_at_ > 0) return false;
  if (generation_ == ForkGeneration()) return true;
  if (current_) queue_.push_front(std::exchange(current_, nullptr));
  try {
    thread_ = new Thread(StartThread("jitattn-compile", [this] { Work(); }));
  } catch (const std::system_error&) {
    return false;
  }
  generation_ = ForkGeneration();
  return true;
}

std::shared_ptr<Errand> Background::Post(bool owed, std::function<void()> work) {
  auto errand = std::make_shared<Errand>(std::move(work), owed);
  {
    const MutexLock lock(mutex_);
    if (EnsureThread()) {
      queue_.push_back(errand);
      ++wakings_;
      wakings_.notify_one();
      return errand;
    }
  }
  Run(*errand);
  return errand;
}

bool Background::HasFinished(const Errand& errand) {
  if (errand.finished) return true;
  const MutexLock lock(mutex_);
  EnsureThread();
  return false;
}

size_t Background::pending() {
  const MutexLock lock(mutex_);
  if (current_ || !queue_.empty()) EnsureThread();
  return queue_.size() + (current_ ? 1 : 0);
}

std::shared_ptr<Errand> Background::TakeNext() {
  const bool closing = give_up_at_ > 0;
  std::erase_if(queue_, [&](const std::shared_ptr<Errand>& each) {
    return each->owed ? closing && NowSeconds() > give_up_at_ : closing || each.use_count() == 1;
  });
  if (queue_.empty()) return nullptr;
  auto next = std::ranges::find_if(queue_, &Errand::owed);
  if (next == queue_.end()) next = queue_.begin();
  std::shared_ptr<Errand> errand = *next;
  queue_.erase(next);
  return errand;
}

void Background::Work() {
  working_for = this;
  const KnownFloatState known;
  // On Linux this is the calling thread's alone.
  ::setpriority(PRIO_PROCESS, 0, ::getpriority(PRIO_PROCESS, 0) + kNiceness);
  const ForkDelay delay;
  while (true) {
    const int32_t wakings = wakings_;
    std::shared_ptr<Errand> errand;
    {
      const MutexLock lock(mutex_);
      errand = current_ = TakeNext();
      if (!errand && give_up_at_ > 0) return;
    }
    if (errand) {
      const Interruptible interruptible(
          [&] { return give_up_at_ > 0 && (!errand->owed || NowSeconds() > give_up_at_); });
      Run(*errand);
    } else {
      const ForkWindow window;
      wakings_.wait(wakings);
    }
  }
}

}  // namespace jitattn
