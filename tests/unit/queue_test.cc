// The work queue: how good its order is, and that no call depends on another.
#include <list>
#include <map>
#include <numeric>
#include <queue>
#include <set>

#include "compiler/compile.h"
#include "compiler/kernels/attention/work_item.h"
#include "compiler/kernels/forward/queue_writer.h"
#include "compiler/operations.h"
#include "gpu_call.h"
#include "runtime/call/sizing.h"
#include "support/integers.h"

namespace jitattn {
namespace {

using tile::Expr;

std::vector<int> OffsetsOf(const std::vector<int>& lengths) {
  std::vector<int> offsets(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
  return offsets;
}

class QueueFixture : public SimulatedGpuTest {
 protected:
  void Open(const char* target) {
    Simulate(target);
    device = &engine.emplace(options).devices().Named(target);
    bench = device->OpenWorkbench(nullptr);
  }

  template <typename T>
  void* OnDevice(const std::vector<T>& values) {
    void* data = memory.emplace_back(bench->Allocate(values.size() * sizeof(T))).get();
    bench->Upload(data, values.data(), values.size() * sizeof(T));
    return data;
  }

  template <typename T>
  std::vector<T> OnHost(const void* data, size_t count) {
    std::vector<T> values(count);
    bench->Download(values.data(), data, count * sizeof(T));
    return values;
  }

  std::optional<Engine> engine;
  Device* device = nullptr;
  std::unique_ptr<Workbench> bench;
  std::vector<DeviceMemory> memory;
};

// Self-attention in bf16, with a head dim of 128.
struct Batch {
  std::vector<int> lengths;
  bool ragged = true;
  bool causal = true;
  int heads = 1;
  int kv_heads = 1;
  bool hinted = true;
};

// What a block was given.
struct Turn {
  int32_t block, sequence, head, first_row, end_row;
};

// When each of these goes to the worker that is free first.
double FinishingTime(const std::vector<double>& costs, int workers) {
  std::priority_queue free_at{std::greater<>(), std::vector<double>(workers)};
  double last = 0;
  for (const double cost : costs) {
    last = std::max(last, free_at.top() + cost);
    free_at.push(free_at.top() + cost);
    free_at.pop();
  }
  return last;
}

// The real launches, queue and scheduler run on the simulator, in a kernel that writes down its
// work items in place of attending. Their order is then replayed, with each item's keys as its
// time.
class ReplayTest : public QueueFixture {
 protected:
  void SetUp() override { Open("sm_90a"); }

  static Attention ProblemOf(const Batch& batch) {
    Attention problem = std::get<Attention>(ParseProblem(
        Format("h={},hkv={},sq=1,d=128,dtype=bf16,causal={:d}{}", batch.heads, batch.kv_heads,
               batch.causal, batch.ragged ? ",cu_seqlens_q=i32,cu_seqlens_k=i32" : "")));
    const int64_t longest = std::ranges::max(batch.lengths);
    const int64_t room = batch.ragged ? OffsetsOf(batch.lengths).back() : longest;
    SetSizes(problem, {std::ssize(batch.lengths), room, room},
             batch.hinted ? Hints{longest, longest} : Hints{}, std::nullopt);
    return problem;
  }

  Blueprint Predicted(const Batch& batch) const {
    return Ranked(ProblemOf(batch), device->model(), device->target()).front();
  }

  int Resident(const Attention& problem, const Blueprint& blueprint) const {
    return device->target().Fit(NeedsOf(problem.signature, blueprint), blueprint).resident_blocks;
  }

  std::unique_ptr<Kernel> Recorder(const Attention& problem, const Blueprint& blueprint) {
    const Module module(problem);
    const auto emit = [&](tile::Primitives& target) {
      const kernels::KernelContext context{module, blueprint, target};
      const auto record = [&](const Share& share) {
        const kernels::WorkItem item(context.arguments, share.item, blueprint);
        const Expr turn = blueprint.persistent != 0 ? share.item : target.BlockIndex();
        Expr to = Advance(context.arguments.Head(Operand::kOut, 0, 0).data,
                          turn * static_cast<int>(sizeof(Turn)));
        for (const Expr& word : {target.BlockIndex(), item.sequence.batch, item.HeadOf(0),
                                 item.rows.begin, item.rows.end}) {
          Store(word, to);
          to = Advance(to, 4);
        }
      };
      WriteQueueOr(context,
                   [&] { ForEachShare(context.arguments, blueprint, context.banded, record); });
    };
    KernelImage image = CompileProbe(emit, sizeof(AttentionKernelArgs),
                                     {.block_q = 32, .block_k = 32}, device->target());
    image.blueprint = blueprint;
    image.shape.resident_blocks = Resident(problem, blueprint);
    return device->Load(image);
  }

  // In the order of the tickets, unless the items are dealt beforehand. Spare items are left out.
  std::vector<Turn> TurnsOf(const Batch& batch, const Blueprint& blueprint) {
    const Attention problem = ProblemOf(batch);
    const std::vector<int> offsets = OffsetsOf(batch.lengths);
    AttentionKernelArgs args;
    SetDims(problem, args);
    args.batch = batch.lengths.size();
    if (batch.ragged) args.queries = args.keys = offsets.back();
    args.tensors[Operand::kQOffsets] = args.tensors[Operand::kKOffsets] = {OnDevice(offsets), {1}};
    const int64_t count = ItemsOf<int64_t>(args, problem.signature, blueprint).count();
    void* turns = args.tensors[Operand::kOut].data = OnDevice(std::vector<Turn>(count));
    std::unique_ptr<Kernel>& kernel = recorders[{blueprint, batch.ragged, batch.causal}];
    if (!kernel) kernel = Recorder(problem, blueprint);
    kernel->Launch(problem, args, bench->queue());
    std::vector<Turn> all = OnHost<Turn>(turns, count);
    memory.clear();
    std::erase_if(all, [](const Turn& turn) { return turn.end_row <= turn.first_row; });
    int64_t rows = 0;
    std::set<std::array<int, 3>> distinct;
    for (const Turn& turn : all) {
      if (distinct.insert({turn.sequence, turn.head, turn.first_row}).second)
        rows += turn.end_row - turn.first_row;
    }
    EXPECT_EQ(distinct.size(), all.size());
    EXPECT_EQ(rows, int64_t{offsets.back()} * batch.heads);
    return all;
  }

  struct Replay {
    double time;    // Over that of an ideal queue, which takes the longest item first.
    double visits;  // How often the tickets come to a sequence's KV head, for each of its keys.
  };

  Replay Replayed(const Batch& batch, Blueprint blueprint) {
    constexpr int kSms = 132;
    constexpr int kStartAndEnd = 128;
    // The simulator runs one block at a time, so the first would draw every ticket.
    if (blueprint.queue != 0) blueprint.persistent = 0;
    const int workers = kSms * Resident(ProblemOf(batch), blueprint);
    const int group = batch.heads / batch.kv_heads;
    std::vector<double> costs;
    std::vector<double> dealt(workers);
    double visited = 0;
    std::pair<int, int> last = {-1, -1};
    for (const Turn& turn : TurnsOf(batch, blueprint)) {
      const int length = batch.lengths[turn.sequence];
      costs.push_back(RoundUp(batch.causal ? turn.end_row : length, blueprint.block_k) +
                      kStartAndEnd);
      dealt[turn.block % workers] += costs.back();
      const std::pair now = {turn.sequence, turn.head / group};
      if (std::exchange(last, now) != now) visited += length;
    }
    const double ours =
        blueprint.persistent != 0 ? std::ranges::max(dealt) : FinishingTime(costs, workers);
    std::ranges::sort(costs, std::greater<>());
    return {ours / FinishingTime(costs, workers),
            visited / batch.kv_heads / OffsetsOf(batch.lengths).back()};
  }

  // Each has 16k to 80k tokens. With much less work, sorting can cost more than it gains.
  Batch RandomBatch(int kind) {
    const auto between = [&](int least, int most) {
      return least + static_cast<int>(random() % (most - least + 1));
    };
    Batch batch{.ragged = kind != 0, .causal = kind == 0 || between(0, 2) > 0};
    batch.heads = 8 << between(0, 2);
    batch.kv_heads = batch.heads >> between(0, 3);
    batch.hinted = between(0, 1) == 1;
    const int longest = between(2048, 16384);
    for (int left = between(16, 64) << 10; left > 0; left -= batch.lengths.back()) {
      const std::array lengths = {longest, between(1, longest),
                                  1 + (longest >> between(0, 9)) / between(1, 3),
                                  batch.lengths.size() == 3 ? longest : between(1, 1000)};
      batch.lengths.push_back(lengths.at(kind));
    }
    return batch;
  }

  std::mt19937 random{1};
  std::map<std::tuple<Blueprint, bool, bool>, std::unique_ptr<Kernel>> recorders;
};

TEST_F(ReplayTest, ThePredictedScheduleIsWithinFivePercentOfAnIdealQueue) {
  const char* wanted = std::getenv("JITATTN_TEST_EXAMPLES");
  const int examples = wanted != nullptr ? std::stoi(wanted) : 5;
  constexpr std::array kKinds = {"even and causal", "uniform lengths", "a heavy tail",
                                 "one long among short"};
  double worst_without = 0;
  for (int kind = 0; kind < std::ssize(kKinds); ++kind) {
    std::vector<double> with;
    std::vector<double> without;
    int queued = 0;
    for (int example = 0; example < examples; ++example) {
      const Batch batch = RandomBatch(kind);
      Blueprint blueprint = Predicted(batch);
      with.push_back(Replayed(batch, blueprint).time);
      EXPECT_LE(with.back(), 1.05) << ToText(ProblemOf(batch)) << " " << ToText(blueprint);
      queued += std::exchange(blueprint.queue, 0);
      without.push_back(Replayed(batch, blueprint).time);
    }
    const auto summary = [&](const std::vector<double>& times) {
      return Format("mean {:.3f}, worst {:.3f}", std::reduce(times.begin(), times.end()) / examples,
                    std::ranges::max(times));
    };
    std::puts(Format("{}: {} of {} have a queue; predicted: {}; with no queue: {}", kKinds[kind],
                     queued, examples, summary(with), summary(without))
                  .c_str());
    worst_without = std::max(worst_without, std::ranges::max(without));
  }
  EXPECT_GT(worst_without, 1.2);
}

constexpr Blueprint kQueued{.routine = RoutineId::kWgmma,
                            .block_q = 128,
                            .block_k = 128,
                            .warps = 8,
                            .stages = 2,
                            .queue = 1};

// A strict order would come back to a KV head for each of its 32 blocks of queries.
TEST_F(ReplayTest, ItemsThatShareKeysStayTogether) {
  const Batch batch{.lengths = std::vector(8, 4096), .ragged = false, .heads = 32, .kv_heads = 8};
  EXPECT_LT(Replayed(batch, kQueued).visits, 1.3);
}

TEST_F(ReplayTest, OneLongSequenceAmongManyGoesFirst) {
  Batch batch{.lengths = std::vector(20'000, 3)};
  batch.lengths[12'345] = 60'000;
  EXPECT_LE(Replayed(batch, kQueued).time, 1.05);
}

TEST_F(ReplayTest, TheModelLeavesOutAQueueThatCannotPay) {
  EXPECT_EQ(Predicted({.lengths = {300, 20, 90}, .heads = 8}).queue, 0);
  EXPECT_EQ(Predicted({.lengths = {8192}, .ragged = false, .causal = false, .heads = 32}).queue, 0);
  // These make two pairs for each SM.
  EXPECT_EQ(Predicted({.lengths = {1536}, .ragged = false, .heads = 44}).queue, 0);
}

TEST_F(ReplayTest, TheModelSeesALongSequence) {
  const auto estimate = [&](const char* spread) {
    return device->model().Estimate(
        ParseProblem(Format("b=64,h=4,sq=128,sk=1024,d=128,dtype=bf16,kv_lengths=i32{}", spread)),
        kQueued);
  };
  EXPECT_GT(estimate(",max_sk=40000"), 4 * estimate(""));
}

struct Queued {
  const char* target;
  const char* blueprint;
};

// A causal, ragged batch whose offsets the host never sees.
class QueuedCallTest : public QueueFixture, public testing::WithParamInterface<Queued> {
 protected:
  static constexpr int kSequences = 6;
  static constexpr int kTokens = 700;
  static constexpr int kElements = kTokens * 2 * 16;

  struct Call {
    DLTensor x, out, offsets;
    AttentionArgs args;
  };

  void SetUp() override {
    Open(GetParam().target);
    context.emplace(options);
    std::vector<uint16_t> halves(kElements);
    for (uint16_t& bits : halves) bits = (0x3000 + random() % 0xc00) | (random() & 0x8000);
    data = OnDevice(halves);
  }

  Call& NewCall(const std::string& blueprint) {
    const DLDevice where = {*GetParam().target == 'g' ? kDLROCM : kDLCUDA, 0};
    Call& call = calls.emplace_back();
    call.x = call.out = {data, where, 3, {kDLFloat, 16, 1}, shape.data()};
    call.out.data = OnDevice(std::vector<uint16_t>(kElements));
    call.offsets = {
        OnDevice(std::vector<int>(kSequences + 1)), where, 1, {kDLInt, 32, 1}, &entries};
    call.args.q = call.args.k = call.args.v = &call.x;
    call.args.out = &call.out;
    call.args.cu_seqlens_q = call.args.cu_seqlens_k = &call.offsets;
    call.args.causal = JITATTN_CAUSAL_BOTTOM_RIGHT;
    call.args.blueprint = blueprint.c_str();
    call.args.stream = bench->queue().stream;
    return call;
  }

  std::vector<int> RandomOffsets() {
    std::vector<int> offsets(kSequences + 1);
    for (int i = 1; i <= kSequences; ++i) offsets[i] = random() % (kTokens + 1);
    std::ranges::sort(offsets);
    return offsets;
  }

  // It spoils the output too.
  void Give(const Call& call, const std::vector<int>& offsets) {
    bench->Upload(call.offsets.data, offsets.data(), offsets.size() * sizeof(int));
    Ok(cuMemsetD8(reinterpret_cast<CUdeviceptr>(call.out.data), 0x7b, kElements * 2));
  }

  std::vector<uint16_t> ResultOf(const Call& call) {
    return OnHost<uint16_t>(call.out.data, kElements);
  }

  std::vector<uint16_t> WithoutAQueue(const std::vector<int>& offsets) {
    const Call& call = NewCall(plain);
    Give(call, offsets);
    context->Attention(call.args);
    return ResultOf(call);
  }

  CUgraph Captured(const Call& call) {
    auto* stream = static_cast<CUstream>(call.args.stream);
    CUgraph graph = nullptr;
    Ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    context->Attention(call.args);
    Ok(cuStreamEndCapture(stream, &graph));
    return graph;
  }

  const std::string plain = GetParam().blueprint;
  const std::string queued = plain + ",queue=1";
  std::array<int64_t, 3> shape = {kTokens, 2, 16};
  int64_t entries = kSequences + 1;
  std::mt19937 random{1};
  std::optional<Context> context;
  std::list<Call> calls;
  void* data = nullptr;
};

TEST_P(QueuedCallTest, EachReplayOfAGraphSortsItsOwnLengths) {
  const Call& call = NewCall(queued);
  CUgraphExec replay = nullptr;
  Ok(cuGraphInstantiateWithFlags(&replay, Captured(call), 0));
  for (int round = 0; round < 3; ++round) {
    const std::vector<int> offsets = RandomOffsets();
    Give(call, offsets);
    Ok(cuGraphLaunch(replay, static_cast<CUstream>(call.args.stream)));
    EXPECT_TRUE(ResultOf(call) == WithoutAQueue(offsets)) << "round " << round;
  }
}

TEST_P(QueuedCallTest, BadOffsetsDoWhatTheyDoWithoutIt) {
  const Call& call = NewCall(queued);
  for (int round = 0; round < 6; ++round) {
    std::vector<int> offsets = RandomOffsets();
    for (int i = 0; i <= round; ++i)
      offsets[random() % offsets.size()] =
          std::array{INT32_MIN, -1, 0, 130, 699, INT32_MAX}[random() % 6];
    Give(call, offsets);
    context->Attention(call.args);
    EXPECT_TRUE(ResultOf(call) == WithoutAQueue(offsets)) << testing::PrintToString(offsets);
  }
}

// The simulator finishes each launch before the next, so this interleaves two calls' launches
// itself.
class TwoStreamsTest : public QueuedCallTest {};

TEST_P(TwoStreamsTest, CallsThatOverlapKeepTheirOwnQueues) {
  const std::array both = {&NewCall(queued), &NewCall(queued)};
  const std::array offsets = {RandomOffsets(), RandomOffsets()};
  std::array<std::vector<CUDA_KERNEL_NODE_PARAMS>, 2> launches;
  for (const int i : {0, 1}) {
    CUstream stream = nullptr;
    Ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    both[i]->args.stream = stream;
    constexpr size_t kRoom = 1 << 16;
    both[i]->args.lender = OnDevice(std::vector<char>(kRoom, 0x55));
    both[i]->args.lend_workspace = [](void* room, size_t bytes) {
      return bytes <= kRoom ? room : nullptr;
    };
    Give(*both[i], offsets[i]);
    std::array<CUgraphNode, 4> nodes{};
    size_t count = nodes.size();
    Ok(cuGraphGetNodes(Captured(*both[i]), nodes.data(), &count));
    ASSERT_EQ(count, 2);
    for (size_t node = 0; node < count; ++node)
      Ok(cuGraphKernelNodeGetParams(nodes[node], &launches[i].emplace_back()));
  }
  for (const int step : {0, 1}) {
    for (const int i : {0, 1}) {
      const CUDA_KERNEL_NODE_PARAMS& launch = launches[i][step];
      Ok(cuLaunchKernel(launch.func, launch.gridDimX, 1, 1, launch.blockDimX, 1, 1,
                        launch.sharedMemBytes, static_cast<CUstream>(both[i]->args.stream),
                        launch.kernelParams, nullptr));
    }
  }
  for (const int i : {0, 1}) EXPECT_TRUE(ResultOf(*both[i]) == WithoutAQueue(offsets[i])) << i;
}

constexpr Queued kMma{"sm_80", "routine=mma,bq=64,bk=32,warps=4,stages=2"};
constexpr Queued kWgmma{
    "sm_90a", "routine=wgmma,bq=128,bk=64,warps=8,stages=2,overlap=1,turns=1,persistent=1"};
constexpr Queued kMfma{"gfx942", "routine=mfma,bq=64,bk=32,warps=4,stages=2,tile=16,waves=2"};
constexpr auto kTargetName = [](const auto& info) { return std::string(info.param.target); };
INSTANTIATE_TEST_SUITE_P(Targets, QueuedCallTest, testing::Values(kMma, kWgmma, kMfma),
                         kTargetName);
INSTANTIATE_TEST_SUITE_P(Targets, TwoStreamsTest, testing::Values(kMma, kWgmma), kTargetName);

}  // namespace
}  // namespace jitattn
