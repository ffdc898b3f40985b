// Offsets, lengths and page tables that lie on a GPU, where the host cannot check them. The
// simulator faults at any access out of bounds.
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "gpu_call.h"

namespace jitattn {
namespace {

constexpr int kTokens = 5;
constexpr int kPages = 300;
constexpr int kPageSize = 4;
constexpr int kWidth = 400;
constexpr int kMostKeys = kWidth * kPageSize;
constexpr int kDim = 16;

class DeviceBatchTest : public SimulatedGpuTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    Simulate(GetParam());
    bench = engine.emplace(options).devices().Named(GetParam()).OpenWorkbench(nullptr);
    // Q and K are zero, so a row is the mean of its V, which is 1 on page 0 and 2 on the rest.
    std::vector<uint16_t> values(kPages * kPageSize * kDim, /*2.0*/ 0x4000);
    args.k = Tensor(std::vector<uint16_t>(values.size()), {kPages, kPageSize, 1, kDim});
    std::fill_n(values.begin(), kPageSize * kDim, /*1.0*/ 0x3c00);
    args.v = Tensor(values, {kPages, kPageSize, 1, kDim});
    args.q = Tensor(std::vector<uint16_t>(kTokens * 2 * kDim), {kTokens, 2, kDim});
    args.out = Tensor(std::vector<float>(kTokens * 2 * kDim), {kTokens, 2, kDim});
    args.cu_seqlens_q = Tensor(std::vector{0, 2, 5}, {3});
    args.kv_lengths = Tensor(std::vector{4, 4}, {2});
    args.page_table = Tensor(std::vector<int>(2 * kWidth), {2, kWidth});
    args.stream = bench->queue().stream;
  }

  template <typename T>
  DLTensor* Tensor(const std::vector<T>& values, std::vector<int64_t> shape) {
    std::vector<int64_t>& kept = shapes.emplace_back(std::move(shape));
    DLTensor& tensor = tensors.emplace_back(DLTensor{
        memory.emplace_back(bench->Allocate(values.size() * sizeof(T))).get(),
        {*GetParam() == 'g' ? kDLROCM : kDLCUDA, 0},
        static_cast<int>(kept.size()),
        {static_cast<uint8_t>(std::is_signed_v<T> && std::is_integral_v<T> ? kDLInt : kDLFloat),
         8 * sizeof(T), 1},
        kept.data()});
    Set(&tensor, values);
    return &tensor;
  }

  template <typename T>
  void Set(const DLTensor* tensor, const std::vector<T>& values) {
    bench->Upload(tensor->data, values.data(), values.size() * sizeof(T));
  }

  std::vector<float> Firsts(const DLTensor* tensor, int count, int stride) {
    std::vector<float> firsts(count);
    for (int i = 0; i < count; ++i)
      bench->Download(&firsts[i], static_cast<float*>(tensor->data) + i * stride, sizeof(float));
    return firsts;
  }
  std::vector<float> FirstOfEachToken() { return Firsts(args.out, kTokens, 2 * kDim); }

  // Gives what replays the call.
  template <typename Method = decltype(&Context::Attention)>
  static std::function<void()> Captured(const Context& context, const auto& call,
                                        Method method = &Context::Attention) {
    auto* stream = static_cast<CUstream>(call.stream);
    CUgraph graph = nullptr;
    CUgraphExec replay = nullptr;
    Ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    (context.*method)(call);
    Ok(cuStreamEndCapture(stream, &graph));
    Ok(cuGraphInstantiateWithFlags(&replay, graph, 0));
    return [=] { Ok(cuGraphLaunch(replay, stream)); };
  }

  std::optional<Engine> engine;
  std::unique_ptr<Workbench> bench;
  std::vector<DeviceMemory> memory;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<DLTensor> tensors;
  AttentionArgs args;
};

auto Are(const std::vector<float>& values) {
  return testing::Pointwise(testing::NanSensitiveFloatNear(1e-4F), values);
}

TEST_P(DeviceBatchTest, ACapturedGraphFollowsItsLengthsAndPages) {
  const Context context(options);
  const auto replay = Captured(context, args);
  replay();
  EXPECT_THAT(FirstOfEachToken(), Are({1, 1, 1, 1, 1}));

  // The second sequence grows long enough to be split, and the last token is now padding.
  std::vector<int> table(2 * kWidth, 7);
  table[kWidth] = 0;
  Set(args.page_table, table);
  Set(args.cu_seqlens_q, std::vector{0, 3, 4});
  Set(args.kv_lengths, std::vector{1, kMostKeys});
  replay();
  EXPECT_THAT(FirstOfEachToken(), Are({2, 2, 2, 2 - 4.0F / kMostKeys, 0}));
}

TEST_P(DeviceBatchTest, ASplitTakesTheCallersWorkspace) {
  Set(args.kv_lengths, std::vector{kMostKeys, kMostKeys});
  args.lender = this;
  args.lend_workspace = [](void* /*self*/, size_t /*bytes*/) -> void* { return nullptr; };
  const Context context(options);
  EXPECT_EQ(jitattn_attention(context.get(), &args), JITATTN_OUT_OF_MEMORY);
  args.lend_workspace = [](void* self, size_t bytes) {
    auto& test = *static_cast<std::remove_pointer_t<decltype(this)>*>(self);
    return test.memory.emplace_back(test.bench->Allocate(bytes)).get();
  };
  const size_t before = memory.size();
  context.Attention(args);
  EXPECT_EQ(memory.size(), before + 1);
  EXPECT_THAT(FirstOfEachToken(), Are({1, 1, 1, 1, 1}));
}

TEST_P(DeviceBatchTest, ACapturedGraphFollowsItsSeed) {
  Set(args.kv_lengths, std::vector{200, 200});
  args.dropout_p = 0.5;
  const Context context(options);
  AttentionArgs captured = args;
  captured.seed_tensor = Tensor(std::vector<int64_t>(1), {});
  const auto replay = Captured(context, captured);
  for (const int64_t seed : {int64_t{5} << 32, int64_t{9}}) {
    const std::vector<float> earlier = FirstOfEachToken();
    args.seed = seed;
    context.Attention(args);
    const std::vector<float> expected = FirstOfEachToken();
    EXPECT_NE(expected, earlier);
    Set(args.out, std::vector<float>(kTokens * 2 * kDim));
    Set(captured.seed_tensor, std::vector{seed});
    replay();
    EXPECT_EQ(FirstOfEachToken(), expected);
  }
}

TEST_P(DeviceBatchTest, ABadLengthSpoilsOnlyItsSequence) {
  const Plan plan(Context(options), args);
  ASSERT_GT(plan.workspace_size(), 0);
  const DeviceMemory workspace = bench->Allocate(plan.workspace_size());
  for (const int length : {INT32_MAX, kMostKeys + 1, -5}) {
    Set(args.kv_lengths, std::vector{length, 4});
    plan.Run(args, workspace.get(), plan.workspace_size());
    EXPECT_THAT(FirstOfEachToken(), Are({NAN, NAN, 1, 1, 1}));
  }
}

TEST_P(DeviceBatchTest, ABadPageSpoilsOnlyItsSequence) {
  const Context context(options);
  args.causal = JITATTN_CAUSAL_BOTTOM_RIGHT;
  args.lse = Tensor(std::vector<float>(2 * kTokens), {2, kTokens});
  // Short, and long enough to be split. Only the last query sees the last page.
  for (const int pages : {3, kWidth}) {
    Set(args.kv_lengths, std::vector{4, (pages - 1) * kPageSize + 1});
    for (const auto& [entry, page] :
         {std::pair{0, -1}, {pages / 2, kPages}, {pages - 1, INT32_MIN}}) {
      std::vector<int> table(2 * kWidth);
      table[1] = -1;  // Unused.
      table[kWidth + entry] = page;
      Set(args.page_table, table);
      context.Attention(args);
      EXPECT_THAT(FirstOfEachToken(), Are({1, 1, NAN, NAN, NAN}));
      EXPECT_THAT(Firsts(args.lse, kTokens, 1),
                  Are({std::log(3.0F), std::log(4.0F), NAN, NAN, NAN}));
    }
  }
}

TEST_P(DeviceBatchTest, AMaskThatIsTooShortSpoilsOnlyItsSequence) {
  const Context context(options);
  args.bias = Tensor(std::vector<float>(2 * 4), {2, 4});
  context.Attention(args);
  EXPECT_THAT(FirstOfEachToken(), Are({1, 1, NAN, NAN, NAN}));
  Set(args.cu_seqlens_q, std::vector{0, 2, 4});
  Set(args.kv_lengths, std::vector{5, 4});
  context.Attention(args);
  EXPECT_THAT(FirstOfEachToken(), Are({NAN, NAN, 1, 1, 0}));
}

TEST_P(DeviceBatchTest, ABadIndexSpoilsOnlyItsRow) {
  const Context context(options);
  Set(args.kv_lengths, std::vector{8, 8});
  std::vector<int> table(2 * kWidth, 7);
  table[0] = 0;
  table[kWidth + 1] = -1;
  Set(args.page_table, table);
  // Past the length, below -1, and in a page that does not exist.
  args.key_indices = Tensor(std::vector{0, 5, 1, 8, -2, 0, 4, -1, -1, 2}, {kTokens, 1, 2});
  context.Attention(args);
  EXPECT_THAT(FirstOfEachToken(), Are({1.5, NAN, NAN, NAN, 2}));
}

TEST_P(DeviceBatchTest, ABadQOffsetSpoilsOnlyItsSequence) {
  args.causal = JITATTN_CAUSAL_BOTTOM_RIGHT;
  args.q_offsets = Tensor(std::vector<int64_t>{-1, int64_t{1} << 32}, {2});
  Context(options).Attention(args);
  EXPECT_THAT(FirstOfEachToken(), Are({0, 1, NAN, NAN, NAN}));
}

TEST_P(DeviceBatchTest, PartsFollowTheirTablesWhateverTheHintsSay) {
  constexpr int kMore = 20;
  args.q = Tensor(std::vector<uint16_t>(kMore * 2 * kDim), {kMore, 2, kDim});
  args.out = Tensor(std::vector<float>(kMore * 2 * kDim), {kMore, 2, kDim});
  args.shared_prefix = 2 * kPageSize;
  const Context context(options);
  const auto replay = Captured(context, args);
  const Plan plan(context, args);
  const DeviceMemory workspace = bench->Allocate(plan.workspace_size());
  // The whole, the prefix, and the short and the long sequences.
  EXPECT_EQ(nlohmann::json::parse(context.Stats())["keys"].size(), 4);
  const auto expect = [&](int first_queries, int second_page, int second_length, float second) {
    std::vector<int> table(2 * kWidth, 7);
    table[0] = 0;
    table[kWidth] = second_page;
    Set(args.page_table, table);
    Set(args.cu_seqlens_q, std::vector{0, first_queries, kMore});
    Set(args.kv_lengths, std::vector{40, second_length});
    std::vector<float> expected(kMore, second);
    std::fill_n(expected.begin(), first_queries, 1.9F);
    replay();
    EXPECT_THAT(Firsts(args.out, kMore, 2 * kDim), Are(expected));
    Set(args.out, std::vector<float>(kMore * 2 * kDim));
    plan.Run(args, workspace.get(), plan.workspace_size());
    EXPECT_THAT(Firsts(args.out, kMore, 2 * kDim), Are(expected));
  };
  expect(1, 0, 80, 1.95F);
  expect(19, 0, 8, 1.5F);
  // The second sequence has other pages, or is shorter than the prefix.
  expect(10, 7, 80, 2);
  expect(17, 0, 5, 1.2F);
}

TEST_P(DeviceBatchTest, ACapturedAppendWritesOnlyWhatHasAPlace) {
  AppendArgs append;
  append.k = Tensor(std::vector<float>(kTokens * kDim, 9), {kTokens, 1, kDim});
  append.k_pages = Tensor(std::vector<float>(3 * kPageSize * kDim), {3, kPageSize, 1, kDim});
  append.page_table = Tensor(std::vector{2, -1, 0, 1}, {2, 2});
  append.kv_lengths = args.kv_lengths;
  append.cu_seqlens = args.cu_seqlens_q;
  append.stream = args.stream;
  const Context context(options);
  const auto replay = Captured(context, append, &Context::Append);
  const auto written = [&](const std::vector<int>& lengths) {
    Set(append.k_pages, std::vector<float>(3 * kPageSize * kDim));
    Set(append.kv_lengths, lengths);
    replay();
    return Firsts(append.k_pages, 3 * kPageSize, kDim);
  };
  EXPECT_THAT(written({1, 2}), Are({0, 0, 9, 9, 9, 0, 0, 0, 0, 9, 9, 0}));
  EXPECT_THAT(written({4, 6}), Are(std::vector<float>(3 * kPageSize)));
  EXPECT_THAT(written({-1, INT32_MAX}), Are(std::vector<float>(3 * kPageSize)));
  Set(append.cu_seqlens, std::vector{0, 9, -4});
  EXPECT_THAT(written({0, 0}), Are(std::vector<float>(3 * kPageSize)));
}

// Sequence s has two queries and two keys, and its V is s + 1. Two more tokens are padding.
class DeviceOffsetsTest : public DeviceBatchTest {
 protected:
  static constexpr int kSequences = 7;
  static constexpr int kAll = 2 * kSequences + 2;

  void SetUp() override {
    DeviceBatchTest::SetUp();
    context = std::make_unique<Context>(options);
    std::vector<uint16_t> values;
    for (const uint16_t half : {0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600, 0x4700, 0x4800})
      values.insert(values.end(), 2 * kDim, half);
    args.page_table = args.kv_lengths = nullptr;
    args.v = Tensor(values, {kAll, 1, kDim});
    args.q = args.k = Tensor(std::vector<uint16_t>(kAll * kDim), {kAll, 1, kDim});
    args.out = Tensor(std::vector<float>(kAll * kDim), {kAll, 1, kDim});
    args.cu_seqlens_q = Tensor(good, {kSequences + 1});
    args.cu_seqlens_k = Tensor(good, {kSequences + 1});
  }

  std::vector<float> ResultWith(const DLTensor* side, const std::vector<int>& offsets) {
    constexpr float kStale = 99;
    Set(args.out, std::vector<float>(kAll * kDim, kStale));
    Set(side, offsets);
    context->Attention(args);
    Set(side, good);
    return Firsts(args.out, kAll, kDim);
  }

  static float Right(int token) { return token < 2 * kSequences ? token / 2 + 1 : 0; }

  const std::vector<int> good = {0, 2, 4, 6, 8, 10, 12, 14};
  std::unique_ptr<Context> context;
};

TEST_P(DeviceOffsetsTest, AStraySpoilsOnlyTheSequencesAroundIt) {
  // So few tokens would not choose the routine that copies by tensor maps.
  if (std::string_view(GetParam()) == "sm_90a")
    args.blueprint = "routine=wgmma,bq=128,bk=64,warps=8,stages=2,overlap=1,turns=1,persistent=1";
  for (const DLTensor* side : {args.cu_seqlens_q, args.cu_seqlens_k}) {
    for (int index = 0; index <= kSequences; ++index) {
      for (const int stray : {INT32_MIN, INT32_MAX, 1, kAll - 1}) {
        std::vector<int> offsets = good;
        offsets[index] = stray;
        const bool in_range = stray >= 0 && stray <= kAll;
        if (in_range && offsets[0] == 0 && std::ranges::is_sorted(offsets)) continue;
        const std::vector<float> result = ResultWith(side, offsets);
        for (int token = 0; token < kAll; ++token) {
          SCOPED_TRACE(Format("offset {} is {}; token {}", index, stray, token));
          const int sequence = token / 2;
          const int apart = sequence < index ? index - 1 - sequence : sequence - index;
          if (apart == 0 && sequence < kSequences) {
            EXPECT_THAT(result[token], testing::IsNan());
          } else if (apart > (in_range ? 1 : 0) || !std::isnan(result[token])) {
            EXPECT_EQ(result[token], Right(token));
          }
        }
      }
    }
  }
}

TEST_P(DeviceOffsetsTest, OffsetsThatWereLeftAtZeroGiveNoPlausibleRow) {
  for (const DLTensor* side : {args.cu_seqlens_q, args.cu_seqlens_k}) {
    for (const int last : {0, 14}) {
      const std::vector<float> result = ResultWith(side, {0, 2, 4, 0, 0, 0, 0, last});
      for (int token = 0; token < 6; ++token)
        EXPECT_THAT(result[token], testing::AnyOf(testing::IsNan(), Right(token)));
      if (last == 14) EXPECT_THAT(result[12], testing::IsNan());
    }
  }
}

TEST_P(DeviceOffsetsTest, NoOffsetsLeaveARowStaleOrReachOutOfBounds) {
  args.bias = Tensor(std::vector<float>(3 * 4), {3, 4});
  std::mt19937 random(1);
  std::vector<int> offsets = good;
  for (int round = 0; round < 30; ++round) {
    for (int& offset : offsets)
      offset = std::array{INT32_MIN, -1, 0, 2, 3, 5, 6, 9, 16, 17, INT32_MAX}[random() % 11];
    EXPECT_THAT(ResultWith(round % 2 == 0 ? args.cu_seqlens_q : args.cu_seqlens_k, offsets),
                testing::Each(testing::AnyOf(testing::IsNan(), testing::Le(8))));
  }
}

TEST_P(DeviceOffsetsTest, GradientsAreSpoiledLikewise) {
  args.lse = Tensor(std::vector<float>(kAll), {1, kAll});
  ResultWith(args.cu_seqlens_k, good);
  args.d_out = args.v;
  const auto gradient = [&] { return Tensor(std::vector<uint16_t>(kAll * kDim), {kAll, 1, kDim}); };
  args.d_q = gradient();
  args.d_k = gradient();
  args.d_v = gradient();
  for (const DLTensor* side : {args.cu_seqlens_q, args.cu_seqlens_k}) {
    Set(side, std::vector{0, 2, 4, 6, -7, 10, 12, 14});
    context->Attention(args);
    Set(side, good);
    for (const DLTensor* result : {args.d_q, args.d_k, args.d_v}) {
      std::vector<uint16_t> halves(kAll * kDim);
      bench->Download(halves.data(), result->data, halves.size() * sizeof(uint16_t));
      for (int token = 0; token < kAll; ++token) {
        const bool is_nan = (halves[token * kDim] & 0x7fff) > 0x7c00;
        EXPECT_EQ(is_nan, token >= 6 && token < 10) << token;
      }
    }
  }
}

TEST_P(DeviceOffsetsTest, NoOffsetsLeaveAGradientStaleWhenSequencesShareABias) {
  constexpr uint16_t kStale = 0x7bff;
  const std::vector<uint16_t> stale(kAll * kDim, kStale);
  Table shown;
  shown.name = "shown";
  shown.tensor = Tensor(std::vector{1, 1, 0}, {3});
  args.mask_mod = "shown[kv] != 0";
  args.tables = &shown;
  args.table_count = 1;
  args.lse = Tensor(std::vector<float>(kAll), {1, kAll});
  args.bias = Tensor(std::vector<float>(3 * 4), {3, 4});
  args.d_out = args.v;
  for (const DLTensor** each : {&args.d_q, &args.d_k, &args.d_v})
    *each = Tensor(stale, {kAll, 1, kDim});
  std::mt19937 random(1);
  std::vector<int> offsets = good;
  for (int round = 0; round < 16; ++round) {
    const int rows = round / 2 % 2 == 0 ? 3 : 1;
    const int columns = round / 4 % 2 == 0 ? 4 : 1;
    args.d_bias = Tensor(std::vector<float>(rows * columns), {1, 1, rows, columns});
    for (int& offset : offsets)
      offset = std::array{INT32_MIN, -1, 0, 2, 3, 5, 6, 9, 16, 17, INT32_MAX}[random() % 11];
    for (const DLTensor* result : {args.d_q, args.d_k, args.d_v}) Set(result, stale);
    const DLTensor* side = round % 2 == 0 ? args.cu_seqlens_q : args.cu_seqlens_k;
    Set(side, offsets);
    context->Attention(args);
    Set(side, good);
    for (const DLTensor* result : {args.d_q, args.d_k, args.d_v}) {
      std::vector<uint16_t> halves(stale.size());
      bench->Download(halves.data(), result->data, halves.size() * sizeof(uint16_t));
      EXPECT_THAT(halves, testing::Each(testing::Ne(kStale))) << "round " << round;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, DeviceOffsetsTest, testing::Values("sm_80", "sm_90a", "gfx942"));
INSTANTIATE_TEST_SUITE_P(Targets, DeviceBatchTest, testing::Values("sm_80", "sm_90a", "gfx942"));

}  // namespace
}  // namespace jitattn
