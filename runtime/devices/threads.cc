#include "runtime/devices/threads.h"

#include <absl/strings/match.h>
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <latch>
#include <memory>
#include <system_error>

#include "support/stack.h"
#include "support/text.h"

namespace jitattn {
namespace {

class CpuSet {
 public:
  // Zero is the calling thread. It is empty for one that has ended.
  static CpuSet OfThread(pid_t thread) {
    CpuSet cpus;
    ::sched_getaffinity(thread, kBytes, cpus.sets_.data());
    return cpus;
  }

  // The kernel leaves out what a cpuset forbids. If it refuses, the thread stays where it is.
  void GiveTo(pthread_t thread) const { ::pthread_setaffinity_np(thread, kBytes, sets_.data()); }

  void Add(int cpu) { CPU_SET_S(cpu, kBytes, sets_.data()); }
  void Add(const CpuSet& other) {
    CPU_OR_S(kBytes, sets_.data(), sets_.data(), other.sets_.data());
  }
  bool operator==(const CpuSet& other) const {
    return CPU_EQUAL_S(kBytes, sets_.data(), other.sets_.data());
  }

  std::vector<int> List() const {
    std::vector<int> cpus;
    for (size_t cpu = 0; cpu < 8 * kBytes; ++cpu) {
      if (CPU_ISSET_S(cpu, kBytes, sets_.data())) cpus.push_back(cpu);
    }
    return cpus;
  }

 private:
  std::array<cpu_set_t, 8> sets_{};
  static constexpr size_t kBytes = sizeof sets_;
};

bool OpenMpPinsThreads() {
  return std::ranges::any_of(
      std::array{"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"},
      [](const char* name) {
        const char* value = ::secure_getenv(name);
        return value != nullptr && *value != '\0' && !absl::EqualsIgnoreCase(value, "false");
      });
}

// An OpenMP runtime divides the process's mask into places before it pins any thread, so they are
// the only record of that mask.
CpuSet OpenMpPlaces() {
  const auto count = reinterpret_cast<int (*)()>(::dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size =
      reinterpret_cast<int (*)(int)>(::dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(::dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  CpuSet cpus;
  if (count == nullptr || size == nullptr || list == nullptr) return cpus;
  const CpuSet before = CpuSet::OfThread(0);
  for (int place = 0, places = count(); place < places; ++place) {
    std::vector<int> members(size(place));
    list(place, members.data());
    for (const int cpu : members) cpus.Add(cpu);
  }
  // LLVM's runtime pins a thread that asks it anything.
  if (CpuSet::OfThread(0) != before) before.GiveTo(::pthread_self());
  return cpus;
}

CpuSet CpusOfProcess() {
  CpuSet cpus = CpuSet::OfThread(0);
  cpus.Add(CpuSet::OfThread(::getpid()));
  // Otherwise a narrow mask on the main thread is the program's own wish.
  if (!OpenMpPinsThreads()) return cpus;
  cpus.Add(OpenMpPlaces());
  // A runtime that some library keeps to itself shows only in its threads.
  std::error_code absent;
  for (const std::filesystem::path& task :
       std::filesystem::directory_iterator("/proc/self/task", absent)) {
    cpus.Add(CpuSet::OfThread(ParseInteger(task.filename().string()).value_or(0)));
  }
  return cpus;
}

void* RunBody(void* body) {
  (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(body)))();
  return nullptr;
}

}  // namespace

std::vector<int> ProcessCpus() {
  const std::vector<int> cpus = CpusOfProcess().List();
  return cpus.empty() ? std::vector{0} : cpus;
}

Thread& Thread::operator=(Thread&& other) noexcept {
  join();
  handle_.swap(other.handle_);
  return *this;
}

void Thread::join() {
  if (handle_) ::pthread_join(*handle_, nullptr);
  handle_.reset();
}

void Thread::detach() {
  if (handle_) ::pthread_detach(*handle_);
  handle_.reset();
}

Thread StartThread(const char* name, std::function<void()> body) {
  // Held until the thread is set up. Linux would apply a mask for one that has ended to the caller.
  const auto ready = std::make_shared<std::latch>(1);
  const CpuSet cpus = CpusOfProcess();
  auto* start = new std::function<void()>([ready, body = std::move(body)] {
    ready->wait();
    body();
  });
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kLargeStackBytes);
  // Signals are for the caller's threads.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t handle{};
  const int error = ::pthread_create(&handle, &attributes, RunBody, start);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  ::pthread_attr_destroy(&attributes);
  if (error != 0) {
    delete start;
    throw std::system_error(error, std::generic_category(), "cannot start a thread");
  }
  ::pthread_setname_np(handle, name);
  // Only if it must, since a service's filter of system calls may forbid this one.
  if (cpus != CpuSet::OfThread(0)) cpus.GiveTo(handle);
  ready->count_down();
  return Thread(handle);
}

}  // namespace jitattn
