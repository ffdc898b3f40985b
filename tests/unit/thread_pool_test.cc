#include "runtime/devices/cpu/thread_pool.h"

#include <array>
#include <latch>
#include <thread>

#include "testing.h"

namespace jitattn {
namespace {

TEST(ThreadPool, EveryHelperWakes) {
  ThreadPool pool(7);
  for (int round = 0; round < 20; ++round) {
    // Long enough for the helpers to stop spinning.
    std::this_thread::sleep_for(std::chrono::milliseconds(round % 2));
    std::latch all(8);
    pool.Run(
        8, [](void* latch, int32_t) { static_cast<std::latch*>(latch)->arrive_and_wait(); }, &all);
    EXPECT_TRUE(all.try_wait());
  }
}

TEST(ThreadPool, ManyCallersEachFinishTheirWork) {
  struct Work {
    std::atomic<int> next = 0;
    std::array<int, 4> done{};  // By task, so a task that ran twice at once would lose counts.
  };
  const auto drain = [](void* argument, int32_t index) {
    Work& work = *static_cast<Work*>(argument);
    while (work.next++ < 300) ++work.done[index];
  };
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 2000; ++round) {
        Work work;
        pool.Run(4, drain, &work);
        ASSERT_EQ(work.done[0] + work.done[1] + work.done[2] + work.done[3], 300);
      }
    });
  }
}

}  // namespace
}  // namespace jitattn
