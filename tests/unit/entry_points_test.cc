// Each function of the C header, called by its own name. Q and K are zero, so a row's output is the
// mean of the values that it sees.
#include <jitattn/jitattn.hpp>
#include <list>
#include <nlohmann/json.hpp>

#include "testing.h"

namespace jitattn {
namespace {

using nlohmann::json;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Floats = std::vector<float>;
using Shape = std::vector<int64_t>;

class EntryPointTest : public testing::Test {
 protected:
  void SetUp() override {
    ContextOptions options;
    options.cache_path = cache_.c_str();
    options.tune = JITATTN_TUNE_OFF;
    Ok(jitattn_context_create(&options, &context));
    args.q = Tensor({1, 1, 2, 1}, {0, 0});
    args.k = Tensor({1, 1, 2, 1}, {0, 0});
    args.v = Tensor({1, 1, 2, 1}, {1, 3});
    args.out = Tensor({1, 1, 2, 1}, {0, 0});
    request.problem = "sq=8,d=4";
  }
  void TearDown() override { jitattn_context_destroy(context); }

  static void Ok(jitattn_status status) { ASSERT_EQ(status, JITATTN_OK) << jitattn_last_error(); }

  const DLTensor* Tensor(Shape shape, Floats values) {
    return Describe(std::move(shape), floats_.emplace_back(std::move(values)).data(), kDLFloat);
  }
  const DLTensor* Integers(Shape shape, std::vector<int32_t> values) {
    return Describe(std::move(shape), integers_.emplace_back(std::move(values)).data(), kDLInt);
  }
  static Floats ValuesOf(const DLTensor* tensor, size_t count = 2) {
    const auto* first = static_cast<const float*>(tensor->data);
    return {first, first + count};
  }

  // The JSON that `call` gives.
  static json Answer(const std::function<jitattn_status(char**)>& call) {
    char* text = nullptr;
    Ok(call(&text));
    json answer = json::parse(text != nullptr ? text : "null");
    jitattn_free(text);
    return answer;
  }

  jitattn_context* context = nullptr;
  AttentionArgs args;
  Request request;

 private:
  const DLTensor* Describe(Shape shape, void* data, uint8_t code) {
    Shape& kept = shapes_.emplace_back(std::move(shape));
    return &tensors_.emplace_back(
        DLTensor{data, {kDLCPU, 0}, static_cast<int32_t>(kept.size()), {code, 32, 1}, kept.data()});
  }

  const TemporaryFolder folder_;
  const std::string cache_ = folder_.path() / "cache.sqlite";
  std::list<Floats> floats_;
  std::list<std::vector<int32_t>> integers_;
  std::list<Shape> shapes_;
  std::list<DLTensor> tensors_;
};

TEST_F(EntryPointTest, VersionAndLog) {
  EXPECT_STREQ(jitattn_version(), JITATTN_VERSION);
  testing::internal::CaptureStderr();
  jitattn_log_to_stderr(nullptr, JITATTN_LOG_WARNING, "100%s sure");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("100%s sure\n"));
}

TEST_F(EntryPointTest, Attention) {
  Ok(jitattn_attention(context, &args));
  EXPECT_THAT(ValuesOf(args.out), ElementsAre(2, 2));
  EXPECT_EQ(Answer([&](char** text) { return jitattn_stats(context, text); })["compiles"], 1);
}

TEST_F(EntryPointTest, Varlen) {
  EXPECT_EQ(jitattn_attention_varlen(context, &args), JITATTN_INVALID_ARGUMENT);
  args.q = args.k = Tensor({2, 1, 1}, {0, 0});
  args.v = Tensor({2, 1, 1}, {1, 3});
  args.out = Tensor({2, 1, 1}, {0, 0});
  args.cu_seqlens_q = args.cu_seqlens_k = Integers({3}, {0, 1, 2});
  Ok(jitattn_attention_varlen(context, &args));
  EXPECT_THAT(ValuesOf(args.out), ElementsAre(1, 3));
}

TEST_F(EntryPointTest, Paged) {
  EXPECT_EQ(jitattn_attention_paged(context, &args), JITATTN_INVALID_ARGUMENT);
  args.k = Tensor({3, 1, 1, 1}, {0, 0, 0});
  args.v = Tensor({3, 1, 1, 1}, {1, 100, 7});
  args.page_table = Integers({1, 2}, {2, 0});
  args.kv_lengths = Integers({1}, {2});
  Ok(jitattn_attention_paged(context, &args));
  EXPECT_THAT(ValuesOf(args.out), ElementsAre(4, 4));
}

TEST_F(EntryPointTest, Backward) {
  EXPECT_EQ(jitattn_attention_backward(context, &args), JITATTN_INVALID_ARGUMENT);
  args.lse = Tensor({1, 1, 2}, {0, 0});
  Ok(jitattn_attention(context, &args));
  args.d_out = Tensor({1, 1, 2, 1}, {1, 5});
  for (const DLTensor** gradient : {&args.d_q, &args.d_k, &args.d_v})
    *gradient = Tensor({1, 1, 2, 1}, {9, 9});
  Ok(jitattn_attention_backward(context, &args));
  EXPECT_THAT(ValuesOf(args.d_v), Each(FloatNear(3, 1e-5F)));
  EXPECT_THAT(ValuesOf(args.d_q), Each(0));
}

TEST_F(EntryPointTest, BlockMap) {
  Table shown;
  shown.name = "shown";
  shown.tensor = Integers({2}, {0, 1});
  args.mask_mod = "shown[kv] != 0";
  args.tables = &shown;
  args.table_count = 1;
  Shape shape(4);
  Ok(jitattn_block_map_shape(&args, shape.data()));
  ASSERT_THAT(shape, ElementsAre(1, 1, 1, 4));
  args.block_map = Integers(shape, {0, 0, 0, 0});
  Ok(jitattn_block_map(context, &args));
  EXPECT_THAT(ValuesOf(args.out), Each(0));
  Ok(jitattn_attention(context, &args));
  EXPECT_THAT(ValuesOf(args.out), ElementsAre(3, 3));
}

TEST_F(EntryPointTest, Merge) {
  const std::array outs = {Tensor({1, 1, 2, 1}, {1, 1}), Tensor({1, 1, 2, 1}, {5, 5})};
  const std::array lses = {Tensor({1, 1, 2}, {0, 0}), Tensor({1, 1, 2}, {0, std::log(3.0F)})};
  MergeArgs merge;
  merge.count = outs.size();
  merge.outs = outs.data();
  merge.lses = lses.data();
  merge.out = args.out;
  Ok(jitattn_merge(context, &merge));
  EXPECT_THAT(ValuesOf(merge.out), Pointwise(FloatNear(1e-5F), Floats{3, 4}));
}

TEST_F(EntryPointTest, Append) {
  AppendArgs append;
  append.k = Tensor({1, 1, 1, 1}, {6});
  append.k_pages = Tensor({2, 1, 1, 1}, {0, 0});
  append.page_table = Integers({1, 2}, {1, 0});
  append.kv_lengths = Integers({1}, {1});
  append.k_scale = 2;
  Ok(jitattn_append(context, &append));
  EXPECT_THAT(ValuesOf(append.k_pages), ElementsAre(3, 0));
}

TEST_F(EntryPointTest, TiledMatmul) {
  const std::array a = {Tensor({2, 1}, {1, 2}), Tensor({2, 1}, {3, 4})};
  const std::array b = {Tensor({1, 1}, {10}), Tensor({1, 1}, {100})};
  const DLTensor* out = Tensor({2, 1}, {0, 0});
  TiledMatmulArgs matmul;
  matmul.m_tiles = matmul.n_tiles = 1;
  matmul.k_tiles = 2;
  matmul.a = a.data();
  matmul.b = b.data();
  matmul.out = &out;
  Ok(jitattn_tiled_matmul(context, &matmul));
  EXPECT_THAT(ValuesOf(out), ElementsAre(310, 420));
}

TEST_F(EntryPointTest, AnOffsetFromNullIsNoAddress) {
  const auto expect_refused = [](const DLTensor* given,
                                 const std::function<jitattn_status()>& call) {
    auto& tensor = const_cast<DLTensor&>(*given);
    void* data = std::exchange(tensor.data, nullptr);
    tensor.byte_offset = 64;
    EXPECT_EQ(call(), JITATTN_INVALID_ARGUMENT);
    EXPECT_THAT(jitattn_last_error(), HasSubstr("has no data, but a byte_offset of 64"));
    tensor.data = data;
    tensor.byte_offset = 0;
  };
  Table shown;
  shown.name = "shown";
  shown.tensor = Integers({2}, {0, 1});
  args.mask_mod = "shown[kv] != 0";
  args.tables = &shown;
  args.table_count = 1;
  args.block_map = Integers({1, 1, 1, 1}, {0});
  args.lse = Tensor({1, 1, 2}, {0, 0});
  args.kv_lengths = Integers({1}, {2});
  args.dropout_p = 0.5;
  args.seed_tensor = Integers({}, {0, 0});
  const_cast<DLTensor*>(args.seed_tensor)->dtype.bits = 64;
  for (const DLTensor* tensor : {args.q, args.k, args.v, args.out, args.lse, args.kv_lengths,
                                 shown.tensor, args.block_map, args.seed_tensor}) {
    expect_refused(tensor, [&] { return jitattn_attention(context, &args); });
  }

  MergeArgs merge;
  merge.count = 1;
  merge.outs = &args.v;
  merge.lses = &args.lse;
  merge.out = args.out;
  for (const DLTensor* tensor : {args.v, args.lse, args.out})
    expect_refused(tensor, [&] { return jitattn_merge(context, &merge); });

  const std::array matrices = {Tensor({1, 1}, {1}), Tensor({1, 1}, {1}), Tensor({1, 1}, {0})};
  TiledMatmulArgs matmul;
  matmul.m_tiles = matmul.n_tiles = matmul.k_tiles = 1;
  matmul.a = &matrices[0];
  matmul.b = &matrices[1];
  matmul.out = &matrices[2];
  for (const DLTensor* tensor : matrices)
    expect_refused(tensor, [&] { return jitattn_tiled_matmul(context, &matmul); });
}

TEST_F(EntryPointTest, AnEmptyTensorMayHaveAnOffsetAndNoData) {
  args.k = args.v = Tensor({1, 1, 0, 1}, {});
  const_cast<DLTensor*>(args.k)->byte_offset = 64;
  args.out = Tensor({1, 1, 2, 1}, {9, 9});
  Ok(jitattn_attention(context, &args));
  EXPECT_THAT(ValuesOf(args.out), Each(0));
}

TEST_F(EntryPointTest, Plan) {
  jitattn_plan* plan = nullptr;
  Ok(jitattn_plan_create(context, &args, &plan));
  EXPECT_THAT(jitattn_plan_blueprint(plan), testing::StartsWith("routine="));
  std::vector<char> workspace(jitattn_plan_workspace_size(plan));
  EXPECT_EQ(jitattn_plan_run(plan, &args, workspace.data(), workspace.size() - 1),
            JITATTN_INVALID_ARGUMENT);
  Ok(jitattn_plan_run(plan, &args, workspace.data(), workspace.size()));
  EXPECT_THAT(ValuesOf(args.out), Each(FloatEq(2)));
  jitattn_plan_destroy(plan);
}

TEST_F(EntryPointTest, TuningAndTheCache) {
  const auto explain = [&](char** text) { return jitattn_explain(context, &request, text); };
  const json ranked =
      Answer([&](char** text) { return jitattn_blueprints(context, &request, text); });
  EXPECT_EQ(Answer(explain)["blueprint"], ranked[0]);
  const json tuned = Answer([&](char** text) { return jitattn_tune(context, &request, text); });
  EXPECT_EQ(tuned["source"], "measured");
  EXPECT_EQ(Answer(explain)["source"], "cache");
  CacheRequest list;
  list.action = "list";
  EXPECT_THAT(Answer([&](char** text) { return jitattn_cache(context, &list, text); }).dump(),
              HasSubstr(tuned["blueprint"].get<std::string>()));
  EXPECT_GT(Answer([&](char** text) { return jitattn_bench(context, &request, text); })["seconds"],
            0);
}

TEST_F(EntryPointTest, Inspection) {
  EXPECT_EQ(Answer([&](char** text) { return jitattn_check(context, &request, text); })["passed"],
            true);
  EXPECT_THAT(Answer([&](char** text) { return jitattn_doctor(context, text); }).dump(),
              HasSubstr("cache.sqlite"));
  char* bytes = nullptr;
  size_t size = 0;
  request.stage = "ir";
  Ok(jitattn_dump(context, &request, &bytes, &size));
  EXPECT_THAT(std::string(bytes, size), HasSubstr("attn.forward"));
  jitattn_free(bytes);
}

}  // namespace
}  // namespace jitattn
