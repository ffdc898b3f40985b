// The CPU's schedule, replayed for many threads. It is a model: nothing here runs a kernel.
#include "autotune/models/cpu_schedule.h"

#include <absl/strings/str_split.h>

#include <cmath>
#include <iostream>
#include <map>
#include <numeric>
#include <set>

#include "compiler/launch/launches.h"
#include "compiler/launch/thread_deal.h"
#include "compiler/legality.h"
#include "compiler/targets/cpu/cpu_target.h"
#include "ir/problem/problem_text.h"
#include "testing.h"

namespace jitattn {
namespace {

constexpr double kMostIdle = 0.1;
constexpr double kCyclesInAMicrosecond = 3000;
constexpr double kSmallCycles = 200 * kCyclesInAMicrosecond;

CpuFacts Host(int lanes, int threads) {
  return {.lanes = lanes, .registers = 2 * lanes, .threads = threads, .cores = threads};
}

const CpuTarget& AnyTarget() {
  static const CpuTarget target(CpuIsa::Host());
  return target;
}

CpuSchedule ScheduleOf(const CpuModel& model, const Problem& problem, const Blueprint& blueprint) {
  return problem.attention() != nullptr ? model.ScheduleOf(*problem.attention(), blueprint)
                                        : model.ScheduleOf(std::get<Matmul>(problem), blueprint);
}

TEST(ThreadDeal, NamesEachBlockOnce) {
  for (const int workers : {1, 2, 5, 64}) {
    for (const int64_t blocks : {1, 7, 60, 300}) {
      for (const BlockOrder& order : {BlockOrder{}, {3}, {3, true}, {20}, {20, true}, {400}}) {
        const ThreadDeal deal(workers, blocks, order);
        std::set<int64_t> named;
        for (int64_t ticket = 0; ticket < blocks; ++ticket) named.insert(deal.BlockOf(ticket));
        EXPECT_EQ(std::ssize(named), blocks);
        EXPECT_EQ(*named.begin(), 0);
        EXPECT_EQ(*named.rbegin(), blocks - 1);
      }
    }
  }
}

TEST(ThreadDeal, EndsWithTheShortestOfSeveralRuns) {
  const auto blocks = [](const BlockOrder& order) {
    std::vector<int64_t> named(9);
    for (int i = 0; i < 9; ++i) named[i] = ThreadDeal(3, 9, order).BlockOf(i);
    return named;
  };
  EXPECT_THAT(blocks({3}), testing::ElementsAre(0, 1, 2, 3, 6, 4, 7, 5, 8));
  EXPECT_THAT(blocks({3, /*rises=*/true}), testing::ElementsAre(0, 1, 2, 5, 8, 4, 7, 3, 6));
}

TEST(CpuSchedule, CountsTheThreadsThatAWaveLeavesOut) {
  const CpuModel model(Host(8, 8));
  const auto idle = [&](const char* text) {
    const Problem problem = ParseProblem(text);
    return ScheduleOf(model, problem, {.block_q = 64, .block_k = 96, .lanes = 8}).Replay().idle;
  };
  EXPECT_NEAR(idle("h=8,sq=64,sk=999,d=64"), 0, 1e-9);
  EXPECT_NEAR(idle("h=9,sq=64,sk=999,d=64"), 7.0 / 16, 1e-9);
  EXPECT_NEAR(idle("h=2,sq=64,sk=999,d=64"), 6.0 / 8, 1e-9);
  // This is too little work to wake a second thread for.
  EXPECT_NEAR(idle("h=8,sq=1,sk=1,d=8"), 7.0 / 8, 1e-9);
}

TEST(CpuSchedule, HasTheLaunchesThatTheDeviceRuns) {
  const CpuFacts facts = Host(8, 64);
  const CpuModel model(facts);
  for (const char* text :
       {"b=2,h=6,hkv=2,sq=300,sk=300,d=64,causal=1", "sq=700,sk=9000,d=64,dtype=f16",
        "h=8,hkv=2,sq=1,sk=9000,d=64,k_layout=rows", "op=backward,b=3,h=6,hkv=2,sq=300,sk=500,d=64",
        "op=matmul,m=300+50,n=500,k=4000"}) {
    const Problem problem = ParseProblem(text);
    KernelArgs args = Submatrices(5);
    if (problem.attention() != nullptr)
      SetDims(*problem.attention(), args.emplace<AttentionKernelArgs>());
    for (const Blueprint& blueprint : Ranked(problem, model, AnyTarget())) {
      SCOPED_TRACE(Format("{} as {}", text, ToText(blueprint)));
      const LaunchPlan plan = PlanLaunches(problem, args, blueprint, {},
                                           {.cores = facts.threads, .lanes = facts.lanes});
      const CpuSchedule schedule = ScheduleOf(model, problem, blueprint);
      ASSERT_EQ(schedule.launches().size(), plan.launches.size());
      for (size_t i = 0; i < plan.launches.size(); ++i) {
        const LaunchCosts& costs = schedule.launches()[i];
        EXPECT_EQ(costs.blocks, plan.launches[i].blocks);
        EXPECT_EQ(costs.flops, plan.launches[i].flops);
        EXPECT_EQ(costs.order, plan.launches[i].order);
        double sum = 0;
        for (int64_t block = 0; block < costs.blocks; ++block) sum += costs.of_block(block);
        EXPECT_NEAR(sum / costs.total, 1, 1e-6);
      }
    }
  }
}

// Each row of the suites, with the backward pass of those that have one, and decode.
std::map<std::string, std::set<std::string>> ProblemsByKind() {
  std::map<std::string, std::set<std::string>> problems;
  for (const auto& entry : std::filesystem::directory_iterator(JITATTN_SUITES)) {
    if (entry.path().extension() != ".csv") continue;
    std::ifstream file(entry.path());
    std::string line;
    std::getline(file, line);
    const std::vector<std::string> keys = absl::StrSplit(line, ',');
    while (std::getline(file, line)) {
      const std::vector<std::string> values = absl::StrSplit(line, ',');
      std::string text;
      for (size_t i = 0; i < keys.size(); ++i) {
        if (keys[i] != "name")
          text += Format("{}{}={}", text.empty() ? "" : ",", keys[i], values[i]);
      }
      if (keys.front() == "name") {
        problems["matmul"].insert("op=matmul," + text);
        continue;
      }
      problems["forward"].insert(text);
      if (line.find("e4m3") == std::string::npos)
        problems["backward"].insert("op=backward," + text);
    }
  }
  for (const char* shape :
       {"h=32,hkv=32,sk=4096,d=128", "h=32,hkv=8,sk=2048,d=128", "h=32,hkv=8,sk=65536,d=128",
        "h=64,hkv=8,sk=8192,d=128", "h=28,hkv=4,sk=5000,d=128", "h=16,hkv=4,sk=3000,d=64",
        "h=8,hkv=1,sk=8192,d=256"}) {
    for (const int batch : {1, 5, 32})
      problems["decode"].insert(Format("b={},sq=1,{},dtype=bf16", batch, shape));
  }
  return problems;
}

// Those with the least work, which are the hardest to share out.
std::vector<std::string> Smallest(const std::set<std::string>& texts) {
  const char* wanted = std::getenv("JITATTN_TEST_EXAMPLES");
  std::multimap<double, std::string> by_work;
  for (const std::string& text : texts) by_work.emplace(ParseProblem(text).Flops(), text);
  std::vector<std::string> smallest;
  for (const auto& [flops, text] : by_work) {
    if (std::ssize(smallest) < (wanted != nullptr ? std::stoi(wanted) : 30))
      smallest.push_back(text);
  }
  return smallest;
}

// The least time of any blueprint near the candidates that keeps the threads busy.
double LeastBusyCycles(const CpuModel& model, const Problem& problem,
                       const std::vector<Blueprint>& ranked) {
  std::set<Blueprint> others;
  for (Blueprint blueprint : ranked) {
    others.insert(blueprint);
    const int strip = blueprint.warp_rows();
    if (blueprint.routine != RoutineId::kUnit) continue;
    for (int warps = 1; warps * strip <= 320; ++warps) {
      for (const int split : {0, 1, 2, 4, 8}) {
        blueprint.block_q = warps * strip;
        blueprint.warps = warps;
        blueprint.split = split;
        others.insert(blueprint);
      }
    }
  }
  double least = INFINITY;
  for (const Blueprint& blueprint : others) {
    if (WhyIllegal(problem, blueprint, AnyTarget())) continue;
    const CpuSchedule::Replayed replayed = ScheduleOf(model, problem, blueprint).Replay();
    if (replayed.idle <= kMostIdle) least = std::min(least, replayed.cycles);
  }
  return least;
}

class CpuReplayTest : public testing::TestWithParam<std::tuple<int, int>> {};

TEST_P(CpuReplayTest, ThePredictedBlueprintKeepsTheThreadsBusyOrIsFasterWithout) {
  const auto [lanes, threads] = GetParam();
  const CpuModel model(Host(lanes, threads));
  for (const auto& [kind, texts] : ProblemsByKind()) {
    std::vector<double> idle;
    for (const std::string& text : Smallest(texts)) {
      const Problem problem = ParseProblem(text);
      const std::vector<Blueprint> ranked = Ranked(problem, model, AnyTarget());
      const CpuSchedule::Replayed replayed = ScheduleOf(model, problem, ranked.front()).Replay();
      idle.push_back(replayed.idle);
      if (replayed.idle <= kMostIdle) continue;
      const double slowdown = LeastBusyCycles(model, problem, ranked) / replayed.cycles;
      std::cout << Format("  {}: {:.0f}% idle in {:.0f} us; busy, {:.2f} times as long\n", text,
                          100 * replayed.idle, replayed.cycles / kCyclesInAMicrosecond, slowdown);
      EXPECT_GE(slowdown, 0.95) << text;
      // A relay's waits may be worth it at any size. The backward pass cannot split its queries.
      if (kind != "backward") EXPECT_LE(replayed.cycles, kSmallCycles) << text;
      if (std::isinf(slowdown)) EXPECT_LE(replayed.cycles, 5 * kSmallCycles) << text;
    }
    const double mean = std::reduce(idle.begin(), idle.end()) / idle.size();
    std::cout << Format(
        "modelled, {} lanes, {} threads, {}: {} problems, {:.1f}% idle, {} over a tenth, most "
        "{:.0f}%\n",
        lanes, threads, kind, idle.size(), 100 * mean,
        std::ranges::count_if(idle, [](double x) { return x > kMostIdle; }),
        100 * std::ranges::max(idle));
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuReplayTest,
                         testing::Combine(testing::Values(8, 16), testing::Values(16, 64)));

}  // namespace
}  // namespace jitattn
