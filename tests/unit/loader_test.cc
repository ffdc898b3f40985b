#include "runtime/devices/cpu/loader.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <random>
#include <thread>

#include "compiler/compile.h"
#include "compiler/targets/cpu/cpu_target.h"
#include "compiler/tile/primitives.h"
#include "runtime/devices/cpu/code_pages.h"
#include "testing.h"

namespace jitattn {
namespace {

// It multiplies its argument by a constant, which lies in a section of its own.
KernelImage Multiplier(float factor) {
  return CompileProbe(
      [&](tile::Primitives& target) {
        Store(Load(tile::kF32, target.Arguments()) * factor, target.Arguments());
      },
      /*argument_bytes=*/0, {.block_q = 4, .block_k = 1, .lanes = 4}, CpuTarget(CpuIsa::Host()));
}

float FactorOf(const Loader::Code& code) {
  float value = 1;
  code.entry(&value, 0, nullptr);
  return value;
}

struct Mappings {
  int executable = 0;
  int also_writable = 0;
};

Mappings CountMappings() {
  Mappings count;
  std::ifstream maps("/proc/self/maps");
  for (std::string range, access, rest; maps >> range >> access && std::getline(maps, rest);) {
    if (access[2] == 'x') ++(access[1] == 'w' ? count.also_writable : count.executable);
  }
  return count;
}

int CountDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

bool IsResident(void* page) {
  unsigned char state = 0;
  return mincore(page, 1, &state) == 0 && (state & 1) != 0;
}

class LoaderTest : public testing::Test {
 protected:
  // Replaces kernels at random. Returns whether each was still itself when it went.
  bool Churn(std::vector<Loader::Code>& slots, int times, int seed) {
    std::mt19937 random(seed);
    std::vector<size_t> kinds(slots.size());
    for (Loader::Code& slot : slots) slot = loader.Load(images[0]);
    bool right = true;
    for (int i = 0; i < times; ++i) {
      const size_t slot = random() % slots.size();
      right &= FactorOf(slots[slot]) == kFactors[kinds[slot]];
      kinds[slot] = random() % images.size();
      slots[slot] = loader.Load(images[kinds[slot]]);
    }
    return right;
  }

  static constexpr std::array kFactors = {3.0F, 5.0F};
  const std::array<KernelImage, 2> images = {Multiplier(kFactors[0]), Multiplier(kFactors[1])};
  Loader loader;
};

TEST_F(LoaderTest, ThousandsOfLoadsLeaveTheProcessAsItWas) {
  const int mappings = CountMappings().executable;
  const int descriptors = CountDescriptors();
  std::vector<Loader::Code> slots(500);
  EXPECT_TRUE(Churn(slots, 100, 1));
  const int heap = mallinfo().uordblks;
  EXPECT_TRUE(Churn(slots, 3000, 2));
  EXPECT_LT(mallinfo().uordblks - heap, 3000 * 8);
  for (size_t i = 0; i < slots.size(); i += 2) slots[i] = {};
  EXPECT_EQ(CountMappings().executable, mappings + 1);
  EXPECT_EQ(CountMappings().also_writable, 0);
  EXPECT_EQ(CountDescriptors(), descriptors);
  slots.clear();
  EXPECT_EQ(CountMappings().executable, mappings);
}

TEST_F(LoaderTest, UnloadingGivesThePagesBackForTheNextKernel) {
  const Loader::Code stays = loader.Load(images[0]);
  Loader::Code goes = loader.Load(images[0]);
  void* page = goes.memory.get();
  EXPECT_TRUE(IsResident(page));
  goes = {};
  EXPECT_FALSE(IsResident(page));
  goes = loader.Load(images[1]);
  EXPECT_EQ(goes.memory.get(), page);
  EXPECT_EQ(FactorOf(goes), 5);
  EXPECT_EQ(FactorOf(stays), 3);
}

TEST_F(LoaderTest, CodeOutlivesItsLoader) {
  const Loader::Code code = Loader().Load(images[1]);
  EXPECT_EQ(FactorOf(code), 5);
}

TEST_F(LoaderTest, ParentAndChildGoOnApart) {
  const Loader::Code kept = loader.Load(images[1]);
  Loader::Code replaced = loader.Load(images[1]);
  const std::jthread busy([&](const std::stop_token& stop) {
    std::vector<Loader::Code> slots(4);
    while (!stop.stop_requested()) EXPECT_TRUE(Churn(slots, 10, 0));
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    std::vector<Loader::Code> slots(8);
    if (child == 0) replaced = {};
    const bool right = Churn(slots, 40, child) && FactorOf(kept) == 5;
    if (child == 0) _exit(right ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(right);
    EXPECT_EQ(FactorOf(replaced), 5);
  }
}

TEST_F(LoaderTest, ABadImageIsAnErrorThatLeavesNothing) {
  const int mappings = CountMappings().executable;
  KernelImage image = images[0];
  image.name = "absent";
  EXPECT_THAT(ErrorOf([&] { loader.Load(image); }), HasSubstr("does not define absent"));
  for (const size_t bytes : {200, 20, 0}) {
    image.code.resize(bytes);
    EXPECT_THAT(ErrorOf([&] { loader.Load(image); }), HasSubstr("cannot load a CPU kernel"));
  }
  EXPECT_EQ(CountMappings().executable, mappings);
}

TEST(CodePages, TakesMoreThanOneMappingHolds) {
  CodePages pages;
  const std::array taken = {pages.Take(12 << 20), pages.Take(12 << 20), pages.Take(40 << 20)};
  for (size_t i = 0; i < taken.size(); ++i)
    CodePages::Write(taken[i].last(CodePages::kPageBytes), std::array{static_cast<char>(i + 1)});
  for (size_t i = 0; i < taken.size(); ++i) {
    EXPECT_EQ(taken[i].last(CodePages::kPageBytes)[0], i + 1);
    pages.Release(taken[i]);
  }
}

}  // namespace
}  // namespace jitattn
