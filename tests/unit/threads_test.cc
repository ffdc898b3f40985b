#include "runtime/devices/threads.h"

#include <sched.h>

#include <array>
#include <csignal>
#include <thread>

#include "support/stack.h"
#include "testing.h"

namespace jitattn {
namespace {

int CpusOfThisThread() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return CPU_COUNT(&cpus);
}

bool Blocks(int signal) {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  return sigismember(&blocked, signal) == 1;
}

TEST(StartThread, NamesItAndKeepsSignalsFromIt) {
  std::array<char, 16> name{};
  bool blocks = false;
  StartThread("a name", [&] {
    pthread_getname_np(pthread_self(), name.data(), name.size());
    blocks = Blocks(SIGINT) && Blocks(SIGTERM);
  }).join();
  EXPECT_STREQ(name.data(), "a name");
  EXPECT_TRUE(blocks);
  EXPECT_FALSE(Blocks(SIGINT));
}

TEST(StartThread, GivesALargeStackWhateverTheDefault) {
  pthread_attr_t usual;
  pthread_attr_t attributes;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 64 << 10);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
  size_t bytes = 0;
  StartThread("test", [&] {
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &bytes);
    pthread_attr_destroy(&attributes);
  }).join();
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  EXPECT_GE(bytes, kLargeStackBytes);
}

TEST(StartThread, DoesNotPassOnThePinOfItsCaller) {
  const int all = CpusOfThisThread();
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(ProcessCpus().front(), &one);
    sched_setaffinity(0, sizeof one, &one);
    EXPECT_EQ(ProcessCpus().size(), all);
    StartThread("test", [&] { EXPECT_EQ(CpusOfThisThread(), all); }).join();
    EXPECT_EQ(CpusOfThisThread(), 1);
  }).join();
}

}  // namespace
}  // namespace jitattn
