// What the engine does about a GPU's faults and its lack of memory, on the simulator.
#include <nlohmann/json.hpp>
#include <set>

#include "compiler/compile.h"
#include "gpu_call.h"
#include "posing.h"
#include "support/device_lost.h"

extern "C" CUresult hipPeekAtLastError();

namespace jitattn {
namespace {

using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

class GpuFaultTest : public SimulatedGpuTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    Simulate(GetParam());
    options.cache_path = cache.c_str();
  }
  void TearDown() override {
    jitattn_sim_fault_launch(0);
    jitattn_sim_forget_faults();
    SimulatedGpuTest::TearDown();
  }

  // As in a new process.
  Device& Restart() {
    jitattn_sim_forget_faults();
    return engine.emplace(options).devices().Named(GetParam());
  }

  const Problem problem = ParseProblem("sq=70,d=4");
  const TemporaryFolder folder;
  const std::string cache = folder.path() / "cache";
  std::optional<Engine> engine;
};

INSTANTIATE_TEST_SUITE_P(Vendors, GpuFaultTest, testing::Values("sm_80", "gfx942"));

TEST_P(GpuFaultTest, AFaultOnFirstUseIsOneErrorAndLaterProcessesAvoidItsBlueprint) {
  Device& first = Restart();
  const std::vector<Blueprint> ranked = Ranked(problem, first.model(), first.target());
  jitattn_sim_fault_launch(1);
  EXPECT_THAT(ErrorOf([&] { engine->Choose({first, problem}, nullptr); }),
              StartsWith(Format("blueprint {} faulted", ToText(ranked[0]))));
  EXPECT_THAT(ErrorOf([&] { engine->Choose({first, problem, ranked[1]}, nullptr); }),
              testing::AllOf(HasSubstr("ILLEGAL_ADDRESS"), Not(HasSubstr("routine="))));

  Device& later = Restart();
  EXPECT_EQ(engine->Explain({later, problem}).blueprint, ranked[1]);
  EXPECT_EQ(engine->Choose({later, problem}, nullptr).loaded->blueprint, ranked[1]);
  EXPECT_EQ(engine->Choose({later, problem, ranked[0]}, nullptr).loaded->blueprint, ranked[0]);
  // The record is of the kernel: it holds for other sizes, and not for other code.
  EXPECT_EQ(engine->kernels().Faults(later, ParseProblem("sq=900,d=4")).size(), 1);
  EXPECT_THAT(engine->kernels().Faults(later, ParseProblem("sq=70,d=8")), IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_P(GpuFaultTest, AFaultWhileTuningEndsTheSearchAndFailsTheCall) {
  options.tune = JITATTN_TUNE_FIRST;
  // In the check, and in the timing that follows its four launches.
  for (const int launch : {1, 5}) {
    std::filesystem::remove(cache);
    PosingGpu gpu(Restart());
    const Blueprint best = Ranked(problem, gpu.model(), gpu.target()).front();
    jitattn_sim_fault_launch(launch);
    EXPECT_THAT(ErrorOf([&] { engine->Choose({gpu, problem}, nullptr); }),
                StartsWith(Format("blueprint {} faulted", ToText(best))));
    EXPECT_EQ(engine->stats().trials, 1);
    EXPECT_THAT(engine->kernels().Faults(gpu, problem),
                testing::ElementsAre(testing::Key(ToText(best))));
  }
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_P(GpuFaultTest, AFaultThatTheCallersStreamAlreadyHeldIsNobodysOfOurs) {
  Device& device = Restart();
  const std::vector<Blueprint> ranked = Ranked(problem, device.model(), device.target());
  const Kernel& kernel = *engine->Choose({device, problem, ranked[1]}, nullptr).loaded->kernel;
  AttentionKernelArgs no_tensors;
  SetDims(*problem.attention(), no_tensors);
  kernel.Launch(problem, no_tensors, {});
  EXPECT_THROW(engine->Choose({device, problem}, nullptr), DeviceLost);
  EXPECT_THAT(engine->kernels().Faults(device, problem), IsEmpty());
}

TEST_P(GpuFaultTest, ACheckTakesEvenItsWorkspaceFromTheCallersAllocator) {
  static std::map<void*, std::vector<char>> lent;
  options.allocate = [](void*, DLDevice, size_t bytes) -> void* {
    std::vector<char> memory(bytes);
    void* address = memory.data();
    jitattn_sim_map_host(address, bytes, 1);
    lent[address] = std::move(memory);
    return address;
  };
  options.deallocate = [](void*, DLDevice, void* address) {
    jitattn_sim_unmap_host(address, lent.at(address).size());
    lent.erase(address);
  };
  PosingGpu gpu(Restart());
  gpu.kernels_to_tamper_with = 1;
  int launches = 0;
  gpu.launch = [&](const Kernel& kernel, const Problem& ran, const KernelArgs& args,
                   const Queue& queue) {
    launches += lent.contains(queue.Workspace(1 << 16)) ? 1 : 0;
    kernel.Launch(ran, args, queue);
  };
  EXPECT_TRUE(engine->Choose({gpu, ParseProblem("sq=1,sk=600,d=4")}, nullptr).loaded->passed);
  EXPECT_EQ(launches, 4);
  EXPECT_THAT(lent, IsEmpty());
}

class HipErrorTest : public SimulatedGpuTest {};

TEST_F(HipErrorTest, AFailedAllocationLeavesNoErrorBehind) {
  Simulate("gfx942");
  jitattn_sim_forget_faults();
  Engine engine(options);
  PosingGpu gpu(engine.devices().Named("gfx942"));
  EXPECT_THAT(ErrorOf([&] { engine.tuner().Tune(gpu, ParseProblem("sq=1,sk=99999999,d=64"), {}); }),
              HasSubstr("hipMalloc failed"));
  EXPECT_EQ(hipPeekAtLastError(), CUDA_SUCCESS);
}

class HopperCheckTest : public SimulatedGpuTest {
 protected:
  void SetUp() override { Simulate("sm_90a"); }
  void TearDown() override {
    ::unsetenv("JITATTN_BARRIER_TIMEOUT_MS");
    jitattn_sim_forget_faults();
    SimulatedGpuTest::TearDown();
  }

  // How often the last kernel's warps ran each line that has this text.
  static std::multiset<int64_t> Runs(std::string_view text) {
    std::multiset<int64_t> runs;
    const auto counters = nlohmann::json::parse(jitattn_sim_last_counters());
    for (const auto& line : counters["instructions"]) {
      if (line["text"].get<std::string>().find(text) != std::string::npos)
        runs.insert(line["executed"].get<int64_t>());
    }
    return runs;
  }

  const Problem problem = ParseProblem("sq=9,d=16,dtype=bf16,causal=top_left,window_left=3");
  const Blueprint blueprint =
      ParseBlueprint("routine=wgmma,bq=128,bk=32,warps=8,stages=2,persistent=1");
};

TEST_F(HopperCheckTest, OneBlockTakesEveryItemAndTheRingsGoRoundTwiceWithinOne) {
  Engine engine(options);
  PosingGpu gpu(engine.devices().Named("sm_90a"));
  gpu.kernels_to_tamper_with = 1;
  std::vector<int64_t> blocks;
  gpu.launch = [&](const Kernel& kernel, const Problem& ran, const KernelArgs& args,
                   const Queue& queue) {
    const int64_t last = ran.attention()->queries - 1;
    EXPECT_GT(VisibleKeys(*ran.attention(), last, last).size(), 2 * 2 * 32);
    kernel.Launch(ran, args, queue);
    blocks.push_back(*Runs("mbarrier.init").rbegin());
  };
  EXPECT_TRUE(engine.Choose({gpu, problem, blueprint}, nullptr).loaded->passed);
  EXPECT_THAT(blocks, testing::ElementsAre(1, 4, 4, 4));
}

TEST_F(HopperCheckTest, ATimeoutTurnsAWaitThatNeverEndsIntoATrap) {
  ::setenv("JITATTN_BARRIER_TIMEOUT_MS", "1", 1);
  Engine engine(options);
  Device& device = engine.devices().Named("sm_90a");
  EXPECT_TRUE(engine.Choose({device, problem, blueprint}, nullptr).loaded->passed);

  KernelImage image = Compile(Module(problem), blueprint, device.target());
  const size_t arrival = image.code.find("mbarrier.arrive.expect_tx");
  ASSERT_NE(arrival, std::string::npos);
  image.code.insert(arrival, "// ");
  Rehearsal rehearsal(problem, device, engine.kernels(), engine.stats());
  EXPECT_THAT(ErrorOf([&] { rehearsal.WhyWrong({blueprint, {}, device.Load(image)}); }),
              HasSubstr("the kernel aborted"));
}

}  // namespace
}  // namespace jitattn
