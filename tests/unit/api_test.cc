#include <atomic>
#include <cstring>
#include <jitattn/jitattn.hpp>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "testing.h"

namespace {
thread_local int64_t allocations = 0;
}

// Counts this thread's allocations, the library's among them: it is linked into this program.
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*bytes*/) {
  ++allocations;
}
#else
void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace jitattn {
namespace {

struct Tensors {
  explicit Tensors(int64_t length = 200) : shape{2, 2, length, 32} {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (size_t i = 0; i < 4; ++i) {
      data[i].resize(4 * length * 32);
      for (float& value : data[i]) value = i < 3 ? normal(random) : 0;
      tensors[i] = {data[i].data(), {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape.data()};
    }
    args.q = &tensors[0];
    args.k = &tensors[1];
    args.v = &tensors[2];
    args.out = &tensors[3];
  }

  std::vector<float>& out() { return data[3]; }

  std::array<int64_t, 4> shape;
  std::array<std::vector<float>, 4> data;
  std::array<DLTensor, 4> tensors{};
  AttentionArgs args;
};

std::vector<float> Expected(int64_t length = 200) {
  Tensors call(length);
  Context().Attention(call.args);
  return call.out();
}

testing::AssertionResult Near(const std::vector<float>& got, const std::vector<float>& expected) {
  if (testing::Value(got, testing::Pointwise(testing::FloatNear(1e-5F), expected))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the outputs differ";
}

TEST(Api, NullsAreErrors) {
  char* text = nullptr;
  EXPECT_EQ(jitattn_attention(nullptr, nullptr), JITATTN_INVALID_ARGUMENT);
  EXPECT_STREQ(jitattn_last_error(), "args is null");
  EXPECT_EQ(jitattn_explain(nullptr, nullptr, &text), JITATTN_INVALID_ARGUMENT);
  EXPECT_EQ(jitattn_stats(nullptr, nullptr), JITATTN_INVALID_ARGUMENT);
  Tensors call;
  EXPECT_EQ(jitattn_plan_run(nullptr, &call.args, nullptr, 0), JITATTN_INVALID_ARGUMENT);
  call.tensors[1].data = nullptr;
  EXPECT_EQ(ErrorOf([&] { Context().Attention(call.args); }), "k has no data");
  call.args.v = nullptr;
  EXPECT_EQ(ErrorOf([&] { Context().Attention(call.args); }), "v is required");
}

TEST(Api, MessagesArePerThread) {
  jitattn_attention(nullptr, nullptr);
  std::thread([] {
    EXPECT_STREQ(jitattn_last_error(), "");
    jitattn_stats(nullptr, nullptr);
  }).join();
  EXPECT_STREQ(jitattn_last_error(), "args is null");
}

TEST(Api, OlderAndNewerStructsWork) {
  Tensors call;
  call.args.struct_size = offsetof(jitattn_attention_args, lse);
  call.args.causal = 99;  // Past the end of the older struct, so never read.
  Context().Attention(call.args);
  EXPECT_EQ(call.out(), Expected());

  struct {
    jitattn_attention_args args;
    int64_t added;
  } newer{call.args, 0};
  newer.args.struct_size = sizeof newer;
  newer.args.causal = 0;
  EXPECT_EQ(jitattn_attention(nullptr, &newer.args), JITATTN_OK);
  newer.added = 1;
  EXPECT_THAT(ErrorOf([&] { Context().Attention(newer.args); }), HasSubstr("does not have"));
  newer.args.struct_size = 0;
  EXPECT_THAT(ErrorOf([&] { Context().Attention(newer.args); }), HasSubstr("struct_size is 0"));
}

TEST(Api, SizesThatOverflowAreRefused) {
  Tensors call;
  std::array<int64_t, 4> strides = {INT64_MIN, 1, 1, 1};
  call.tensors[0].strides = strides.data();
  EXPECT_THAT(ErrorOf([&] { Context().Attention(call.args); }), HasSubstr("overflow the address"));
  call.shape = {1 << 29, 1 << 29, 1 << 29, 32};
  EXPECT_THAT(ErrorOf([&] { Context().Attention(call.args); }), HasSubstr("overflows 64-bit"));
  call.shape = {1, 1, -1, 32};
  EXPECT_THAT(ErrorOf([&] { Context().Attention(call.args); }), HasSubstr("q's length is -1"));
}

TEST(Api, AValueWithoutItsFlagIsRefused) {
  Tensors call;
  call.args.scale = 0.5;
  EXPECT_THAT(ErrorOf([&] { Context().Attention(call.args); }), HasSubstr("has_scale is 0"));
}

TEST(Api, ByteOffsetsCount) {
  Tensors call;
  call.tensors[2].data = call.data[2].data() - 4;
  call.tensors[2].byte_offset = 4 * sizeof(float);
  Context().Attention(call.args);
  EXPECT_EQ(call.out(), Expected());
}

TEST(Plan, RunsOtherLengthsWithoutAllocating) {
  const Plan plan({}, Tensors().args);
  std::vector<char> workspace(plan.workspace_size() + 1);
  Tensors call(77);
  const int64_t before = allocations;
  plan.Run(call.args, workspace.data() + 1, plan.workspace_size());
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(Near(call.out(), Expected(77)));
}

TEST(Plan, TakesModifiersAndABlockMapWithoutAllocating) {
  Tensors call(77);
  std::vector<int32_t> keep(400, 1);
  int64_t count = keep.size();
  const DLTensor tensor{keep.data(), {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &count};
  std::array<Table, 2> tables;
  tables[0].name = "keep";
  tables[0].tensor = &tensor;
  tables[1].name = "gain";
  const auto modify = [&](AttentionArgs& args) {
    args.mask_mod = "keep[kv] > h - 2";
    args.score_mod = "score * gain";
    args.tables = tables.data();
    args.table_count = tables.size();
  };
  modify(call.args);
  const Plan plan({}, call.args);
  std::vector<char> workspace(plan.workspace_size());
  tables[1].number = 1;
  const int64_t before = allocations;
  plan.Run(call.args, workspace.data(), workspace.size());
  EXPECT_EQ(allocations, before);
  EXPECT_TRUE(Near(call.out(), Expected(77)));

  Tensors longer(400);
  modify(longer.args);
  const auto run = [&] { plan.Run(longer.args, workspace.data(), workspace.size()); };
  EXPECT_THAT(ErrorOf(run), HasSubstr("at these lengths"));
  std::array<int64_t, 4> shape{};
  ThrowIfFailed(jitattn_block_map_shape(&longer.args, shape.data()));
  ASSERT_THAT(shape, testing::ElementsAre(1, 2, 13, 4));
  std::vector<int32_t> words(104);
  const DLTensor map{words.data(), {kDLCPU, 0}, 4, {kDLInt, 32, 1}, shape.data()};
  longer.args.block_map = &map;
  Context().BlockMap(longer.args);
  EXPECT_THAT(longer.out(), testing::Each(0));
  run();
  EXPECT_TRUE(Near(longer.out(), Expected(400)));
  longer.args.mask_mod = "keep[kv] >= h - 2";
  EXPECT_THAT(ErrorOf(run), HasSubstr("the plan is for calls like"));
}

TEST(Plan, RefusesWhatItsKernelCannotDo) {
  Tensors call;
  const Plan plan({}, call.args);
  std::vector<char> workspace(plan.workspace_size());
  const auto run = [&](size_t bytes) {
    return ErrorOf([&] { plan.Run(call.args, workspace.data(), bytes); });
  };
  EXPECT_THAT(run(16), HasSubstr("the workspace has 16 bytes"));
  call.args.causal = JITATTN_CAUSAL_TOP_LEFT;
  EXPECT_THAT(run(workspace.size()), HasSubstr("the plan is for calls like"));
  call.args.causal = JITATTN_CAUSAL_NONE;
  std::array<int64_t, 4> interleaved = {12800, 32, 64, 1};
  call.tensors[1].strides = interleaved.data();
  EXPECT_THAT(run(workspace.size()), HasSubstr("k_layout=rows"));
}

struct Host {
  std::map<void*, size_t> live;
  int allocated = 0;
  int most_tasks = 0;
  bool exhausted = false;
  std::vector<std::string> messages;
};

ContextOptions OptionsFor(Host& host) {
  ContextOptions options;
  options.threads = 3;
  options.user = &host;
  options.allocate = [](void* user, DLDevice, size_t bytes) {
    Host& self = *static_cast<Host*>(user);
    void* memory = self.exhausted ? nullptr : std::aligned_alloc(64, bytes);
    if (memory == nullptr) return memory;
    ++self.allocated;
    self.live[memory] = bytes;
    return std::memset(memory, 0xff, bytes);  // A kernel must not count on zeros.
  };
  options.deallocate = [](void* user, DLDevice, void* memory) {
    EXPECT_EQ(static_cast<Host*>(user)->live.erase(memory), 1);
    std::free(memory);
  };
  options.parallel_for = [](void* user, int32_t count, void (*task)(void*, int32_t),
                            void* argument) {
    Host& self = *static_cast<Host*>(user);
    self.most_tasks = std::max(self.most_tasks, count);
    while (count > 0) task(argument, --count);
  };
  options.log = [](void* user, int32_t, const char* message) {
    static_cast<Host*>(user)->messages.emplace_back(message);
  };
  return options;
}

TEST(Context, UsesTheCallersAllocatorThreadsAndLog) {
  Host host;
  ContextOptions options = OptionsFor(host);
  options.cache_path = "/dev/null/cache";
  Tensors call;
  Context(options).Attention(call.args);
  EXPECT_TRUE(Near(call.out(), Expected()));
  EXPECT_GT(host.allocated, 0);
  EXPECT_TRUE(host.live.empty());
  EXPECT_EQ(host.most_tasks, 3);
  EXPECT_THAT(host.messages, testing::ElementsAre(HasSubstr("cannot use the cache")));
}

TEST(Context, AParallelForMayRunAnotherCallDuringTuning) {
  struct Stealer {
    Context context;
    Tensors inner;
    bool stolen = false;
  } stealer;
  ContextOptions options;
  options.tune = JITATTN_TUNE_FIRST;
  options.threads = 2;
  options.user = &stealer;
  options.parallel_for = [](void* user, int32_t count, void (*task)(void*, int32_t),
                            void* argument) {
    Stealer& self = *static_cast<Stealer*>(user);
    if (!std::exchange(self.stolen, true)) self.context.Attention(self.inner.args);
    while (count > 0) task(argument, --count);
  };
  stealer.context = Context(options);
  Tensors outer;
  stealer.context.Attention(outer.args);
  EXPECT_TRUE(Near(outer.out(), Expected()));
  EXPECT_TRUE(Near(stealer.inner.out(), Expected()));
}

TEST(Context, AFailedAllocationIsAStatusAndWritesNothing) {
  Host host{.exhausted = true};
  const Context context(OptionsFor(host));
  Tensors call;
  EXPECT_EQ(jitattn_attention(context.get(), &call.args), JITATTN_OUT_OF_MEMORY);
  EXPECT_THAT(call.out(), testing::Each(0.0F));
}

}  // namespace
}  // namespace jitattn
