#include "runtime/verify/rehearsal.h"

#include "ir/problem/problem_text.h"
#include "posing.h"
#include "runtime/engine/engine.h"
#include "testing.h"

namespace jitattn {
namespace {

Launching Changing(const std::function<void(AttentionKernelArgs&)>& change) {
  return [=](const Kernel& kernel, const Problem& problem, KernelArgs args, const Queue& queue) {
    change(std::get<AttentionKernelArgs>(args));
    kernel.Launch(problem, args, queue);
  };
}

// Multiplies one row of an f32 output of the last head, which no sample of rows would find.
Launching Spoiling(Operand output, const std::function<float()>& factor) {
  return [=](const Kernel& kernel, const Problem& problem, const KernelArgs& args,
             const Queue& queue) {
    kernel.Launch(problem, args, queue);
    const auto [tensor, extents] = Match(
        problem,
        [&](const Attention& attention) {
          const auto& own = std::get<AttentionKernelArgs>(args);
          return std::pair(own.tensors[output], Extents(attention.signature, own, output));
        },
        [&](const Merge& merge) {
          return std::pair(std::get<MergeKernelArgs>(args).joined.out,
                           Index{1, merge.heads, merge.rows, merge.signature.value_dim});
        },
        [&](const Append& append) {
          const auto& own = std::get<AppendKernelArgs>(args);
          return std::pair(own.tensors[appended::kKPages], Extents(append, own, appended::kKPages));
        },
        [&](const Matmul& matmul) {
          return std::pair(std::get<Submatrices>(args).back(), Index{1, 1, matmul.m(), matmul.n()});
        });
    const auto [batch, heads, rows, columns] = extents;
    float* row = static_cast<float*>(tensor.data) + (heads - 1) * tensor.strides[1] +
                 (rows - 7) * tensor.strides[2];
    const float by = factor();
    for (int64_t c = 0; c < columns; ++c) row[c * tensor.strides[3]] *= by;
  };
}

class Stage {
 public:
  explicit Stage(const char* text) : problem_(ParseProblem(text)) {}

  // What the check says of the best kernel, when it is launched in this way.
  std::string Verdict(const Launching& launch) {
    const Blueprint best = Ranked(problem_, gpu_.model(), gpu_.target()).front();
    const LoadedKernel& right = *kernels_.Get(gpu_, problem_, best, KernelStore::Keep::kInMemory);
    return rehearsal_.WhyWrong({best, right.id, std::make_unique<Tampered>(*right.kernel, launch)})
        .value_or("right");
  }
  std::string Verdict() {
    return Verdict([](const Kernel& kernel, const Problem& problem, const KernelArgs& args,
                      const Queue& queue) { kernel.Launch(problem, args, queue); });
  }

 private:
  const Problem problem_;
  const Settings settings_{{}};
  Devices devices_{settings_};
  PosingGpu gpu_{devices_.Named("cpu")};
  Cache cache_{"", {}};
  Stats stats_;
  KernelStore kernels_{cache_, stats_, settings_.log};
  Rehearsal rehearsal_{problem_, gpu_, kernels_, stats_};
};

class RehearsalTest : public testing::TestWithParam<const char*> {};

TEST_P(RehearsalTest, PassesARightKernelAndCatchesWrongOnes) {
  Stage stage(GetParam());
  ASSERT_EQ(stage.Verdict(), "right");
  // The right kernel has just filled the output, and this one leaves the last batch entry alone.
  EXPECT_THAT(stage.Verdict(Changing([](AttentionKernelArgs& a) { --a.batch; })),
              HasSubstr("unwritten"));
  EXPECT_THAT(stage.Verdict(
                  Changing([](AttentionKernelArgs& a) { a.tensors[Operand::kV].strides[0] = 0; })),
              HasSubstr(", not "));
  EXPECT_THAT(stage.Verdict(Changing([](AttentionKernelArgs& a) { a.scale *= 0.5F; })),
              HasSubstr(", not "));
}

INSTANTIATE_TEST_SUITE_P(
    Problems, RehearsalTest,
    testing::Values(
        "b=2,h=4,hkv=2,sq=70,sk=300,d=40,dv=24",
        "b=2,h=2,sq=90,sk=60,d=32,dtype=bf16,causal=1,lse=1,k_layout=rows,q_layout=strided",
        "b=2,h=2,sq=33,d=16,dtype=e4m3fnuz,causal=top_left,precision=fast,aligned=0",
        "b=2,h=2,sq=50,d=16,dtype=f16,v_dtype=e5m2,mask=1,mask_layout=shared_row,bias=1,"
        "alibi_slopes=1,sinks=1,kv_lengths=1,q_scale=1,k_scale=1,v_scale=1,out_scale=1,"
        "window_left=20,window_right=3,softcap=1,lse=1"));

class OneWrongRowTest : public testing::TestWithParam<std::pair<const char*, Operand>> {};

TEST_P(OneWrongRowTest, IsFoundWhereverItLies) {
  const auto [problem, output] = GetParam();
  Stage stage(problem);
  const Launching spoiled = Spoiling(output, [] { return 1.15F; });
  // As the first candidate, and after another.
  EXPECT_THAT(stage.Verdict(spoiled), testing::StartsWith(Format("{}[0, ", Name(output))));
  Stage later(problem);
  ASSERT_EQ(later.Verdict(), "right");
  EXPECT_THAT(later.Verdict(spoiled), HasSubstr(", not "));
}

INSTANTIATE_TEST_SUITE_P(
    Problems, OneWrongRowTest,
    testing::Values(std::pair("h=2,sq=200,d=16", Operand::kOut),
                    std::pair("sq=4096,d=16,dtype=bf16,out_dtype=f32,causal=1", Operand::kOut),
                    std::pair("op=backward,h=2,sq=700,d=16,score_mod=\"score * 9 + 30\"",
                              Operand::kDK),
                    std::pair("op=merge,h=2,sq=9000,parts=3,dv=16", Operand::kOut),
                    std::pair("op=matmul,m=900,n=500,k=300", Operand::kOut)));

TEST(Rehearsal, ARowMayNotBeOffEverywhereByAsMuchAsOneElementMay) {
  Stage stage("sq=9,sk=1,d=32,dtype=bf16,out_dtype=f32");
  EXPECT_THAT(stage.Verdict(Spoiling(Operand::kOut, [] { return 1.012F; })),
              HasSubstr("the relative error of out[0, 0, 2] is 0.012"));
}

TEST(Rehearsal, BitsMayNotChangeBetweenLaunches) {
  Stage stage("sq=9,d=16");
  int launches = 0;
  EXPECT_THAT(
      stage.Verdict(Spoiling(Operand::kOut, [&] { return ++launches == 3 ? 1.000001F : 1; })),
      HasSubstr("the bits of out change"));
}

TEST(FirstUse, AKernelThatFailsItsCheckGivesWayWithAWarning) {
  std::vector<std::string> warnings;
  Engine engine({.user = &warnings, .log = [](void* user, int32_t, const char* message) {
                   static_cast<std::vector<std::string>*>(user)->emplace_back(message);
                 }});
  const Problem problem = ParseProblem("sq=100,d=16");
  PosingGpu once(engine.devices().Named("cpu"));
  once.kernels_to_tamper_with = 1;
  once.launch = Changing([](AttentionKernelArgs& args) { args.out_gain *= 2; });
  const std::vector<Blueprint> ranked = Ranked(problem, once.model(), once.target());
  EXPECT_EQ(engine.Choose({once, problem}, nullptr).loaded->blueprint, ranked[1]);
  EXPECT_EQ(engine.Explain({once, problem}).blueprint, ranked[1]);
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("it fails its check")));

  const Problem longer = ParseProblem("sq=100,sk=300,d=16");
  EXPECT_THAT(ErrorOf([&] { engine.Choose({once, longer, ranked[0]}, nullptr); }),
              HasSubstr("failed its check earlier"));

  PosingGpu always(engine.devices().Named("cpu"));
  always.kernels_to_tamper_with = 1000;
  always.launch = once.launch;
  EXPECT_THAT(ErrorOf([&] { engine.Choose({always, problem}, nullptr); }), HasSubstr("cannot use"));
}

}  // namespace
}  // namespace jitattn
