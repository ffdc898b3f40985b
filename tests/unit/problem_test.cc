#include <random>

#include "compiler/contract/blueprint.h"
#include "ir/dialect/module.h"
#include "ir/problem/problem_text.h"
#include "testing.h"

namespace jitattn {
namespace {

TEST(ProblemText, HasDefaultsAndTakesOtherSpellings) {
  EXPECT_EQ(
      ToText(ParseProblem(" H=4, SQ=9 ,d=8,dtype=torch.bfloat16,k_dtype=f8E4M3FNUZ,causal=True,")),
      "b=1,h=4,hkv=4,sq=9,sk=9,d=8,dv=8,dtype=bf16,k_dtype=e4m3fnuz,causal=1");
}

TEST(ProblemText, KeepsEveryOption) {
  const std::string options =
      "b=2,h=4,hkv=2,sq=9,sk=7,d=8,dv=3,dtype=f16,q_layout=strided,k_layout=rows,v_dtype=e5m2,"
      "out_dtype=f32,lse=1,mask=1,bias=bf16,bias_layout=shared_row,alibi_slopes=1,sinks=f16,"
      "kv_lengths=i64,q_scale=1,k_scale=1,v_scale=1,out_scale=1,window_left=0,window_right=5,"
      "softcap=1,precision=fast,aligned=0,cu_seqlens_q=i64,batch_invariant=1,";
  // Keys are ragged or paged, never both.
  for (const auto& [keys, other] :
       {std::pair{"cu_seqlens_k=1", Operand::kPageTable}, {"page_size=3", Operand::kKOffsets}}) {
    const Problem problem = ParseProblem(options + keys);
    for (const Operand operand : kOperands) {
      EXPECT_EQ(static_cast<bool>((*problem.attention())[operand]),
                operand != other && operand < Operand::kBlockMap)
          << Name(operand);
    }
    EXPECT_EQ(ParseProblem(ToText(problem)), problem);
    EXPECT_EQ(Module(problem).signature(), problem.signature());
  }
}

TEST(ProblemText, ErrorsNameTheCause) {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"sq=9", "sq and d are required"},
           {"sq=9,d=577", "d is '577'; use a whole number from 1 to 576"},
           {"sq=99999999999999999999,d=8", "sq is '99999999999999999999'"},
           {"sq=9,d=8,d=8", "d is given twice"},
           {"sq=9,d=8,heads=2", "unknown key 'heads'"},
           {"sq=9,d=8,causal", "'causal' is not of the form key=value"},
           {"sq=9,d=8,dtype=int8", "q is i8; use f32"},
           {"sq=9,d=8,k_dtype=i8", "k is i8, which needs k_token_scales"},
           {"sq=9,d=8,h=16,hkv=6",
            "k has 6 heads, which does not divide q's 16; use 1, 2, 4, 8 or 16"},
       }) {
    EXPECT_THAT(ErrorOf([&] { ParseProblem(text); }), HasSubstr(message));
  }
}

TEST(Problem, CountsTheVisiblePairs) {
  std::mt19937 random(3);
  const auto pick = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const Attention problem{.causal = static_cast<Causal>(pick(0, 2)),
                            .window_left = pick(-1, 12),
                            .window_right = pick(-1, 12),
                            .queries = pick(0, 12),
                            .keys = pick(0, 12)};
    int pairs = 0;
    for (int64_t i = 0; i < problem.queries; ++i) {
      const int64_t diagonal =
          i + (problem.causal == Causal::kTopLeft ? 0 : problem.keys - problem.queries);
      for (int64_t ahead = -diagonal; ahead < problem.keys - diagonal; ++ahead) {
        const int64_t right = problem.causal == Causal::kNone ? problem.window_right : 0;
        pairs += (right == kNoLimit || ahead <= right) &&
                 (problem.window_left == kNoLimit || -ahead <= problem.window_left);
      }
    }
    ASSERT_EQ(VisiblePairs(problem), pairs) << "trial " << trial;
  }
}

TEST(Module, FingerprintFollowsTheCodeAndSurvivesText) {
  const Module causal(ParseProblem("sq=9,d=8,causal=1,softcap=1"));
  EXPECT_EQ(Module(causal.ToText()).Fingerprint(), causal.Fingerprint());
  EXPECT_EQ(Module(ParseProblem("b=5,sq=1,sk=70,d=8,causal=1,softcap=1")).Fingerprint(),
            causal.Fingerprint());
  EXPECT_NE(Module(ParseProblem("sq=9,d=8,causal=top_left,softcap=1")).Fingerprint(),
            causal.Fingerprint());
  EXPECT_THAT(ErrorOf([] { Module("\n  attn.nonsense"); }), HasSubstr("line 2, column 3"));
}

TEST(BlueprintText, RoundTripsAndNamesErrors) {
  const std::string text = "routine=unit,bq=128,bk=64,warps=2,lanes=16,unroll=6,stages=1";
  EXPECT_EQ(ToText(ParseBlueprint(text)), text);
  EXPECT_THAT(ErrorOf([] { ParseBlueprint("bq=16"); }), HasSubstr("lacks bk"));
  EXPECT_THAT(ErrorOf([] { ParseBlueprint("bq=16,bk=8,warps=0"); }), HasSubstr("warps is '0'"));
}

}  // namespace
}  // namespace jitattn
