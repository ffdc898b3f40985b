// Lends jitattn the threads that ggml has already started for a graph.
#ifndef JITATTN_INTEGRATIONS_GGML_TEAM_H_
#define JITATTN_INTEGRATIONS_GGML_TEAM_H_

#include <atomic>
#include <cstdint>
#include <jitattn/jitattn.hpp>

namespace jitattn::ggml {

// All of ggml's threads enter a node. The first leads a team, and the others help it.
class Team {
 public:
  // While one exists, ParallelFor on its thread uses the team. Its end releases the helpers.
  class Lead {
   public:
    explicit Lead(Team& team);
    Lead(const Lead&) = delete;
    Lead& operator=(const Lead&) = delete;
    ~Lead();
  };

  // Runs the leader's tasks until it is done.
  void Help();

  // The tasks must not throw. On a thread that leads no team, they run one after another.
  static void ParallelFor(int32_t count, void (*task)(void*, int32_t), void* argument);

  template <typename Task>
  static void ParallelFor(int32_t count, Task task) {
    ParallelFor(count, [](void* self, int32_t i) { (*static_cast<Task*>(self))(i); }, &task);
  }

 private:
  bool RunOneTask();

  // Tasks are numbered across calls, so a late helper cannot take one of a finished call.
  alignas(64) std::atomic<int64_t> offered_ = 0;
  std::atomic<int64_t> taken_ = 0;
  std::atomic<bool> dismissed_ = false;
  int64_t first_ = 0;
  void (*task_)(void*, int32_t) = nullptr;
  void* argument_ = nullptr;
  alignas(64) std::atomic<int64_t> finished_ = 0;
};

// The process's context for teams of this size. It starts no thread.
const Context& ContextFor(int threads);

}  // namespace jitattn::ggml

#endif  // JITATTN_INTEGRATIONS_GGML_TEAM_H_
