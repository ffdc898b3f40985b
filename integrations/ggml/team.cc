#include "team.h"

#include <immintrin.h>

#include <map>
#include <mutex>
#include <thread>

#include "host.h"

namespace jitattn::ggml {
namespace {

thread_local Team* led_team = nullptr;

// Most waits last microseconds. A long one is a compile, or a thread that has lost its core.
void Wait(int64_t round) {
  constexpr int64_t kSpins = 4096;
  if (round < kSpins) {
    _mm_pause();
  } else {
    std::this_thread::yield();
  }
}

}  // namespace

Team::Lead::Lead(Team& team) { led_team = &team; }

Team::Lead::~Lead() {
  led_team->dismissed_.store(true, std::memory_order_release);
  led_team = nullptr;
}

bool Team::RunOneTask() {
  int64_t number = taken_.load(std::memory_order_relaxed);
  do {
    if (number >= offered_.load(std::memory_order_acquire)) return false;
  } while (!taken_.compare_exchange_weak(number, number + 1, std::memory_order_relaxed));
  task_(argument_, static_cast<int32_t>(number - first_));
  finished_.fetch_add(1, std::memory_order_release);
  return true;
}

void Team::Help() {
  int64_t idle = 0;
  while (!dismissed_.load(std::memory_order_acquire)) {
    if (RunOneTask()) {
      idle = 0;
    } else {
      Wait(idle++);
    }
  }
}

void Team::ParallelFor(int32_t count, void (*task)(void*, int32_t), void* argument) {
  Team* team = led_team;
  if (team == nullptr || count == 1) {
    for (int32_t i = 0; i < count; ++i) task(argument, i);
    return;
  }
  team->first_ = team->offered_.load(std::memory_order_relaxed);
  team->task_ = task;
  team->argument_ = argument;
  const int64_t end = team->first_ + count;
  team->offered_.store(end, std::memory_order_release);
  while (team->RunOneTask()) {
  }
  for (int64_t idle = 0; team->finished_.load(std::memory_order_acquire) < end; ++idle) Wait(idle);
}

const Context& ContextFor(int threads) {
  static std::mutex mutex;
  // Never destroyed: a program may exit while another of its threads is in a graph.
  static auto& contexts = *new std::map<int, Context>;
  const std::lock_guard lock(mutex);
  if (auto found = contexts.find(threads); found != contexts.end()) return found->second;

  // There is no compile_thread, since ggml's threads spin on every core and would starve it.
  ContextOptions options;
  options.threads = threads;
  options.parallel_for = [](void*, int32_t count, void (*task)(void*, int32_t), void* argument) {
    Team::ParallelFor(count, task, argument);
  };
  options.log = [](void*, int32_t level, const char* message) {
    Log(level == JITATTN_LOG_WARNING ? GGML_LOG_LEVEL_WARN : GGML_LOG_LEVEL_INFO, message);
  };
  return contexts.try_emplace(threads, options).first->second;
}

}  // namespace jitattn::ggml
