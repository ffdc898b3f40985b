// What a long-lived process sees of the engine: stand-ins, searches on live calls, and limits.
#include <filesystem>
#include <thread>

#include "gpu_call.h"
#include "ir/problem/key.h"
#include "posing.h"
#include "runtime/verify/sample_lengths.h"

namespace jitattn {
namespace {

using testing::Contains;

// Makes every key hot at once.
constexpr EngineLimits kEager = {.tuning_share = 1e9};

struct HostCall {
  HostCall(int64_t heads, int64_t queries, int64_t keys, int64_t batch = 1) {
    std::mt19937 random(1);
    for (size_t i = 0; i < 4; ++i) {
      shapes[i] = {batch, heads, i == 1 || i == 2 ? keys : queries, 8};
      data[i].resize(batch * heads * shapes[i][2] * 8);
      for (float& value : data[i]) value = std::normal_distribution<float>()(random);
      tensors[i] = {data[i].data(), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shapes[i].data()};
    }
    args.q = &tensors[0];
    args.k = &tensors[1];
    args.v = &tensors[2];
    args.out = &tensors[3];
  }

  std::vector<float> RunOn(Engine& engine, Device* device = nullptr,
                           const std::optional<Blueprint>& forced = {}) {
    std::ranges::fill(data[3], NAN);
    AttentionCall call(args);
    engine.RunOn(device != nullptr ? *device : engine.Place(call), call, forced,
                 {.lend = args.lend_workspace, .lender = args.lender});
    return data[3];
  }
  Problem problem() const { return AttentionCall(args).problem(); }

  std::array<std::array<int64_t, 4>, 4> shapes{};
  std::array<std::vector<float>, 4> data;
  std::array<DLTensor, 4> tensors{};
  AttentionArgs args;
};

Activity::Key StateOf(Engine& engine, const Problem& problem) {
  const std::vector<Activity::Key> keys = engine.Survey().keys;
  return *std::ranges::find(keys, KeyOf(problem),
                            [](const Activity::Key& key) { return KeyOf(key.problem); });
}

void AwaitBackground(Engine& engine) {
  while (engine.Survey().background_jobs > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

int ThreadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

class ServiceTest : public testing::Test {
 protected:
  ServiceTest() {
    options.cache_path = cache.c_str();
    options.compile = JITATTN_COMPILE_AUTO;
    options.tune = JITATTN_TUNE_AUTO;
  }

  // Every call must give the bits of the kernel that its key then has.
  static void CallUntilSearched(Engine& engine, HostCall& call, Device* device = nullptr) {
    const std::vector<float> before = call.RunOn(engine, device);
    for (int calls = 0; engine.stats().searches == 0; ++calls) {
      ASSERT_LT(calls, 5000);
      const std::vector<float> now = call.RunOn(engine, device);
      if (StateOf(engine, call.problem()).source == Source::kPredicted) ASSERT_EQ(now, before);
      AwaitBackground(engine);
    }
  }

  const TemporaryFolder folder;
  const std::string cache = folder.path() / "cache";
  ContextOptions options;
  HostCall prefill{4, 200, 200};
  HostCall decode{4, 1, 300};
};

TEST_F(ServiceTest, ALoadedKernelServesANewKeyUntilItsOwnIsReady) {
  Engine engine(options);
  prefill.RunOn(engine);
  const Blueprint loaded = StateOf(engine, prefill.problem()).blueprint;
  const std::vector<float> early = decode.RunOn(engine);
  EXPECT_EQ(StateOf(engine, decode.problem()).source, Source::kStandIn);
  EXPECT_EQ(StateOf(engine, decode.problem()).blueprint, loaded);

  AwaitBackground(engine);
  EXPECT_THAT(decode.RunOn(engine), testing::Pointwise(testing::FloatNear(1e-5F), early));
  const Activity::Key later = StateOf(engine, decode.problem());
  EXPECT_EQ(later.source, Source::kPredicted);
  EXPECT_NE(later.blueprint, loaded);
  EXPECT_EQ(later.calls, 2);
  EXPECT_EQ(engine.stats().compiles, 2);
}

TEST_F(ServiceTest, APlanNeverKeepsAStandIn) {
  Engine engine(options);
  prefill.RunOn(engine);
  decode.RunOn(engine);
  const Problem problem = decode.problem();
  EXPECT_EQ(engine.Choose({engine.devices().Named("cpu"), problem}, nullptr).source,
            Source::kPredicted);
}

TEST_F(ServiceTest, DestroyingAContextLeavesWhatItsCallsAskedForInTheCache) {
  for (const int compiles : {2, 0}) {
    std::atomic<int> logged = 0;
    options.user = &logged;
    options.log = [](void* count, int32_t, const char* message) {
      *static_cast<std::atomic<int>*>(count) += std::string_view(message).starts_with("compiled");
    };
    ::setenv("JITATTN_LOG", "info", 1);
    {
      const Context context(options);
      context.Attention(prefill.args);
      context.Attention(decode.args);
    }
    ::unsetenv("JITATTN_LOG");
    EXPECT_EQ(logged, compiles);
  }
}

TEST_F(ServiceTest, AContextCanBeDestroyedAtAnyStepOfASearch) {
  for (int steps = 1; steps <= 4; ++steps) {
    Engine engine(options, kEager);
    prefill.RunOn(engine);
    for (int step = 0; step < steps; ++step) {
      AwaitBackground(engine);
      prefill.RunOn(engine);
    }
    EXPECT_TRUE(StateOf(engine, prefill.problem()).searching);
  }
}

TEST_F(ServiceTest, ASearchOnLiveCallsStoresItsWinnerAndUnloadsTheRest) {
  Engine engine(options, {.tuning_share = 1e9, .trial_seconds = INFINITY});
  CallUntilSearched(engine, prefill);
  const Activity::Key tuned = StateOf(engine, prefill.problem());
  EXPECT_EQ(tuned.source, Source::kMeasured);
  EXPECT_GT(engine.stats().trials, 0);
  // The call that ended the search still held its first kernel.
  engine.UnloadSpareKernels(engine.devices().Named("cpu"), nullptr);
  EXPECT_EQ(engine.Survey().loaded_kernels, 1);

  Engine later(options);
  EXPECT_EQ(prefill.RunOn(later), prefill.RunOn(engine));
  EXPECT_EQ(StateOf(later, prefill.problem()).source, Source::kCache);
  EXPECT_EQ(later.stats().compiles, 0);
}

TEST_F(ServiceTest, ACallWithATrialBorrowsOnlyOneWorkspace) {
  static std::vector<char> workspace;
  static int loans = 0;
  prefill.args.lend_workspace = [](void*, size_t bytes) -> void* {
    ++loans;
    workspace.resize(bytes);
    return workspace.data();
  };
  Engine engine(options, {.tuning_share = 1e9, .trial_seconds = INFINITY});
  CallUntilSearched(engine, prefill);
  EXPECT_EQ(loans, StateOf(engine, prefill.problem()).calls);
}

TEST_F(ServiceTest, ManyThreadsShareStandInsAndSearches) {
  Engine engine(options, {.keys = 3, .loaded_kernels = 6, .tuning_share = 1e9});
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, i] {
      HostCall own(2, 20 << i, 40);
      HostCall shared(2, 100, 100);
      const std::vector<float> expected = own.RunOn(engine);
      for (int calls = 0; calls < 40; ++calls) {
        EXPECT_THAT(own.RunOn(engine), testing::Pointwise(testing::FloatNear(1e-5F), expected));
        shared.RunOn(engine);
        if (i == 0) AwaitBackground(engine);
      }
    });
  }
}

TEST_F(ServiceTest, WithTheCallersThreadsItTunesAndStartsNoThread) {
  options.parallel_for = [](void*, int32_t count, void (*task)(void*, int32_t), void* argument) {
    for (int32_t i = 0; i < count; ++i) task(argument, i);
  };
  const int before = ThreadCount();
  Engine engine(options, {.tuning_share = 1e9, .trial_seconds = INFINITY});
  CallUntilSearched(engine, prefill);
  decode.RunOn(engine);
  EXPECT_EQ(StateOf(engine, prefill.problem()).source, Source::kMeasured);
  EXPECT_EQ(StateOf(engine, decode.problem()).source, Source::kPredicted);
  EXPECT_LE(ThreadCount(), before);
}

TEST_F(ServiceTest, KeysAndKernelsStayWithinTheirLimits) {
  options.compile = JITATTN_COMPILE_WAIT;
  Engine engine(options, {.keys = 6, .loaded_kernels = 3});
  const std::vector<float> expected = decode.RunOn(engine);
  for (int i = 0; i < 20; ++i) {
    HostCall(1 << i % 5, 1, 64 << i / 5).RunOn(engine);
    EXPECT_LE(engine.Survey().keys.size(), 6);
  }
  for (int keys = 1; keys <= 5; ++keys) {
    decode.RunOn(engine, nullptr, ParseBlueprint(Format("bq=4,bk={},lanes=4", keys)));
    EXPECT_LE(engine.Survey().loaded_kernels, 3);
  }
  const int64_t compiles = engine.stats().compiles;
  EXPECT_EQ(decode.RunOn(engine), expected);
  EXPECT_EQ(engine.stats().compiles, compiles);
}

TEST_F(ServiceTest, TheCallbackEndsASearchAndTheContextGoesOn) {
  int questions = 0;
  options.user = &questions;
  options.interrupted = [](void* count) -> int32_t { return ++*static_cast<int*>(count) == 3; };
  const Context context(options);
  Request request;
  request.args = &prefill.args;
  request.exhaustive = 1;
  char* json = nullptr;
  EXPECT_EQ(jitattn_tune(context.get(), &request, &json), JITATTN_INTERRUPTED);
  EXPECT_EQ(questions, 3);
  EXPECT_THAT(context.Explain(request), HasSubstr(R"("source": "predicted")"));
  context.Attention(prefill.args);
}

// On its clock every kernel takes one unit, but for the second that was loaded.
class RiggedSearchTest : public ServiceTest {
 protected:
  // Like a GPU's, it is not ready when it is first asked.
  struct Watch final : Stopwatch {
    explicit Watch(const double& time) : clock(time) {}
    void Mark() override { marks.push_back(clock); }
    std::optional<std::vector<double>> Laps() override {
      if (!std::exchange(asked, true)) return std::nullopt;
      return std::vector{marks[1] - marks[0], marks[2] - marks[1]};
    }
    const double& clock;
    std::vector<double> marks;
    bool asked = false;
  };

  void Start(double trial_seconds) {
    engine.emplace(options, EngineLimits{.tuning_share = 1e9, .trial_seconds = trial_seconds});
    gpu.emplace(engine->devices().Named("cpu"));
    gpu->kernels_to_tamper_with = 100;
    gpu->stopwatch = [&] { return std::make_unique<Watch>(clock); };
    gpu->launch = [&](const Kernel& kernel, const Problem& ran, const KernelArgs& args,
                      const Queue& queue) {
      if (std::ranges::count(kernels, &kernel) == 0) kernels.push_back(&kernel);
      last = &kernel;
      const bool second = kernels.size() > 1 && &kernel == kernels[1];
      clock += second ? 0.5 : 1;
      problems.push_back(*ran.attention());
      if (!second || !second_writes_nothing) kernel.Launch(ran, args, queue);
    };
  }
  void TearDown() override { AwaitBackground(*engine); }

  std::optional<Engine> engine;
  std::optional<PosingGpu> gpu;
  double clock = 0;
  std::vector<const Kernel*> kernels;
  const Kernel* last = nullptr;
  std::vector<Attention> problems;
  bool second_writes_nothing = false;
};

TEST_F(RiggedSearchTest, TheFastestWins) {
  Start(INFINITY);
  CallUntilSearched(*engine, prefill, &*gpu);
  EXPECT_EQ(last, kernels[1]);
}

TEST_F(RiggedSearchTest, ARivalThatFailsItsCheckNeverTouchesACall) {
  second_writes_nothing = true;
  Start(INFINITY);
  CallUntilSearched(*engine, prefill, &*gpu);
  EXPECT_EQ(last, kernels[0]);
}

TEST_F(RiggedSearchTest, ALongCallLendsOnlyAPartOfItself) {
  HostCall call(8, 512, 512, /*batch=*/4);
  const double roofline = RooflineSeconds(
      call.problem(), Engine(options).devices().Named("cpu").model().NominalPeaks());
  Start(roofline);
  CallUntilSearched(*engine, call, &*gpu);
  EXPECT_EQ(last, kernels[1]);
  EXPECT_EQ(std::ranges::count(problems, *call.problem().attention()),
            StateOf(*engine, call.problem()).calls);
  EXPECT_THAT(problems, Contains(testing::Truly([](const Attention& each) {
                return each.queries == 512 && each.batch * each.heads == 4;
              })));
}

TEST_F(RiggedSearchTest, ACallWithNoSmallPartKeepsItsPrediction) {
  Start(1e-12);
  CallUntilSearched(*engine, prefill, &*gpu);
  EXPECT_EQ(StateOf(*engine, prefill.problem()).source, Source::kPredicted);
}

class GpuServiceTest : public SimulatedGpuTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override { Simulate(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(Vendors, GpuServiceTest, testing::Values("sm_80", "gfx942"));

TEST_P(GpuServiceTest, AStopwatchTimesEachLap) {
  Engine engine(options);
  const auto stopwatch = engine.devices().Named(GetParam()).OpenStopwatch(nullptr);
  for (int i = 0; i < 3; ++i) stopwatch->Mark();
  EXPECT_THAT(stopwatch->Laps(),
              testing::Optional(testing::ElementsAre(testing::Gt(0), testing::Gt(0))));
}

TEST_P(GpuServiceTest, PastTheLimitOnlyKernelsThatNoGraphHoldsAreUnloaded) {
  Engine engine(options, {.loaded_kernels = 1});
  Device& device = engine.devices().Named(GetParam());
  const auto load = [&](int dim) -> std::weak_ptr<const LoadedKernel> {
    return engine.Choose({device, ParseProblem(Format("sq=3,d={},aligned=0", dim))}, nullptr)
        .loaded;
  };
  const auto pinned = load(1);
  pinned.lock()->pinned = true;
  const auto idle = load(2);
  const auto newest = load(3);
  EXPECT_FALSE(pinned.expired());
  EXPECT_TRUE(idle.expired());
  EXPECT_FALSE(newest.expired());
}

TEST(SampleLengths, AreAsUnevenAsTheProblemSays) {
  const Attention problem = *ParseProblem(
                                 "b=10,sq=300,sk=900,d=8,cu_seqlens_q=1,page_size=16,"
                                 "sequences=50,max_sq=1500,mean_sk=400,max_sk=5000")
                                 .attention();
  const SampleLengths queries = QueriesOf(problem);
  const SampleLengths keys = KeysOf(problem, queries);
  EXPECT_EQ(queries.count(), 50);
  EXPECT_EQ(queries.longest(), 1500);
  EXPECT_NEAR(queries.total(), 3000, 30);
  EXPECT_EQ(keys.longest(), 5000);
  EXPECT_NEAR(keys.total(), 50 * 400, 200);
  for (int64_t i = 0; i < 50; ++i) EXPECT_TRUE(queries[i] >= 1 && queries[i] <= keys[i]);
}

}  // namespace
}  // namespace jitattn
