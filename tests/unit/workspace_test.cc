#include <gtest/gtest.h>

#include <random>

#include "compiler/launch/attention_grid.h"
#include "ir/problem/problem_text.h"
#include "runtime/devices/cpu/kept_workspace.h"
#include "support/integers.h"

namespace jitattn {
namespace {

constexpr size_t kMiB = 1 << 20;

class KeptWorkspaceTest : public testing::Test {
 protected:
  void Launch(size_t bytes, int times = 1) {
    for (int i = 0; i < times; ++i) {
      const DeviceMemory memory = kept.Get(bytes, [&](size_t wanted) {
        ++allocations;
        held += wanted;
        return DeviceMemory(this, [this, wanted](void*) { held -= wanted; });
      });
      ASSERT_GE(held, bytes);
    }
  }

  int allocations = 0;
  size_t held = 0;
  KeptWorkspace kept;
};

TEST_F(KeptWorkspaceTest, RepeatedAndAlternatingCallsAllocateOnce) {
  for (int step = 0; step < 5; ++step) {
    Launch(40 * kMiB + step);
    Launch(1000, 255);
  }
  EXPECT_EQ(allocations, 1);
}

TEST_F(KeptWorkspaceTest, KeepsNoMoreThanItsLimit) {
  Launch(63 * kMiB);
  EXPECT_EQ(held, 64 * kMiB);
  Launch(500 * kMiB);
  EXPECT_EQ(held, 64 * kMiB);
}

TEST_F(KeptWorkspaceTest, ShrinksOnceCallsAreSmall) {
  Launch(40 * kMiB);
  Launch(1000, 256);
  EXPECT_LT(held, 2000);
  Launch(10, 1000);
  EXPECT_EQ(allocations, 2);
}

constexpr Blueprint kBlueprint{.block_q = 64};

size_t WorkspaceOf(const std::string& text, int cores,
                   const std::optional<std::array<int32_t, 4>>& d_bias = std::nullopt) {
  const Attention problem = std::get<Attention>(ParseProblem(text));
  AttentionKernelArgs args;
  SetDims(problem, args);
  args.d_bias_extents = d_bias.value_or(args.d_bias_extents);
  const AttentionGrid grid(problem, args, kBlueprint, cores);
  EXPECT_GE(grid.most_workspace_bytes(), grid.workspace_bytes());
  return grid.workspace_bytes();
}

TEST(Workspace, ABlockMapTakesAFewBytesForEachToken) {
  const std::string mask = R"(d=64,h=1,mask_mod="doc[q] == doc[kv]",tables="doc=i32:1")";
  for (const std::string pass : {"", "op=backward,"}) {
    for (const int64_t tokens : {262'144, 2'621'440}) {
      EXPECT_LT(WorkspaceOf(Format("{}{},sq={}", pass, mask, tokens), 2), 40 * tokens);
      EXPECT_LT(WorkspaceOf(Format("{}{},sq=8,b={},cu_seqlens_q=i32,cu_seqlens_k=i32", pass, mask,
                                   tokens / 8),
                            2),
                40 * tokens);
    }
  }
}

TEST(Workspace, TheGradientOfABroadcastBiasTakesLinearMemory) {
  constexpr int kBatch = 8;
  constexpr int kHeads = 16;
  for (const int cores : {2, 132}) {
    for (const int length : {4096, 40'960}) {
      for (int pattern = 0; pattern < 16; ++pattern) {
        std::array<int32_t, 4> own = {kBatch, kHeads, length, length};
        for (int dim = 0; dim < 4; ++dim) own[dim] = (pattern >> dim & 1) != 0 ? 1 : own[dim];
        const size_t bytes = WorkspaceOf(
            Format("op=backward,d=64,b={},h={},sq={},bias=f32,d_bias=f32", kBatch, kHeads, length),
            cores, own);
        // Only a bias with both queries and keys needs copies to keep each core busy.
        const size_t busy_rows = pattern < 4 ? 4 * cores * kBlueprint.block_q : 0;
        EXPECT_LE(bytes, (20 * kBatch * kHeads + busy_rows) * length * sizeof(float))
            << "pattern " << pattern << " on " << cores << " cores";
      }
    }
  }
}

TEST(Workspace, ThatOfAPlanWithAQueueServesLargerCalls) {
  const Blueprint queued = ParseBlueprint("routine=mma,bq=64,bk=64,warps=4,stages=2,queue=1");
  const auto problem = [](std::string_view sizes) {
    return std::get<Attention>(ParseProblem(Format("{},h=8,d=64,dtype=f16,causal=1", sizes)));
  };
  const size_t room = AttentionGrid(problem("b=1,sq=512"), queued, 108).most_workspace_bytes();
  for (const char* sizes : {"b=64,sq=32768", "b=200000,sq=8"})
    EXPECT_LE(AttentionGrid(problem(sizes), queued, 108).workspace_bytes(), room);
}

// The tuner times parts of a call in the whole call's workspace.
TEST(Workspace, ThatOfACallServesAnyPartOfIt) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 5000; ++round) {
    const bool ragged = round % 2 == 0;
    const int queries = up_to(round % 3 == 0 ? 50 : 5000);
    const int keys = up_to(5000);
    const Attention whole = std::get<Attention>(ParseProblem(
        Format(R"(op=backward,d=64,b={},h={},sq={},sk={},bias=f32,d_bias=f32,{}{})", up_to(20),
               up_to(14), queries, keys, ragged ? "cu_seqlens_q=i32,cu_seqlens_k=i32," : "",
               R"(mask_mod="t[b, q] == t[h, kv]",tables="t=i32:2")")));
    AttentionKernelArgs args;
    SetDims(whole, args);
    args.d_bias_extents = {args.batch, args.heads, queries, keys};
    for (int32_t& extent : args.d_bias_extents) extent = up_to(2) == 1 ? 1 : extent;
    const int cores = up_to(140);
    const size_t room = AttentionGrid(whole, args, kBlueprint, cores).most_workspace_bytes();
    args.heads = args.kv_heads = up_to(args.heads);
    if (!ragged) {
      args.batch = up_to(args.batch);
      args.queries = CeilDiv(queries, up_to(8));
      args.keys = CeilDiv(keys, up_to(8));
    }
    ASSERT_LE(AttentionGrid(whole, args, kBlueprint, cores).workspace_bytes(), room) << round;
  }
}

}  // namespace
}  // namespace jitattn
