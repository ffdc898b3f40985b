#include "support/fork.h"

#include <sys/wait.h>
#include <unistd.h>

#include "testing.h"

namespace jitattn {
namespace {

// Whether a child starts, sees that it is one, and can delay a fork of its own.
bool ChildRuns() {
  const int generation = ForkGeneration();
  const pid_t child = fork();
  if (child == 0) {
    const ForkDelay delay;
    _exit(ForkGeneration() == generation ? 1 : 0);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST(ForkDelay, NestedDelaysEndWithTheOutermost) {
  {
    const ForkDelay outer;
    const ForkDelay inner;
  }
  EXPECT_TRUE(ChildRuns());
}

// As when a log callback starts a program.
TEST(ForkDelay, AForkDoesNotWaitForItsOwnThread) {
  {
    const ForkDelay delay;
    EXPECT_TRUE(ChildRuns());
  }
  EXPECT_TRUE(ChildRuns());
}

}  // namespace
}  // namespace jitattn
