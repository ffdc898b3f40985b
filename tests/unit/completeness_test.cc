// The places that a new operation or routine must reach, and that the compiler cannot insist on.
#include <set>

#include "compiler/legality.h"
#include "ir/dialect/module.h"
#include "ir/problem/problem_text.h"
#include "runtime/devices/devices.h"
#include "support/target_names.h"
#include "testing.h"

namespace jitattn {
namespace {

constexpr std::array kProblems = {
    "sq=512,d=64,dtype=bf16,causal=1",
    "sq=1,sk=512,d=64",
    "op=backward,sq=9,d=8,dv=24,dtype=f16,dropout=1",
    "op=merge,dv=24,dtype=e4m3,out_dtype=bf16,lse=1",
    "op=merge,strided=1",
    "sq=2,sk=99,d=64,k_format=q5_1,v_dtype=i8,v_token_scales=f16,listed_keys=9,q_offset=-1",
    "b=4,sq=1,sk=99,d=64,page_size=16,kv_lengths=0,q_offset=i64,shared_prefix=32",
    "op=append,d=64,dv=32,dtype=bf16,k_pages=q4_0,v_pages=i8,v_token_scales=1,rotary_dim=32",
    "op=append,v_dtype=0,page_table=0,cu_seqlens=i64,rotary_dim=8,rotary_interleaved=1",
    "op=matmul,m=8,n=8,k=8,a_layout=columns,out_layout=strided,aligned=0",
};

TEST(Completeness, EveryOperationSurvivesItsTextAndItsIr) {
  std::set<size_t> seen;
  for (const char* text : kProblems) {
    const Problem problem = ParseProblem(text);
    seen.insert(problem.index());
    EXPECT_EQ(ParseProblem(ToText(problem)), problem) << text;
    EXPECT_EQ(Module(Module(problem).ToText()).signature(), problem.signature()) << text;
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<Signature>);
}

TEST(Completeness, EveryRoutineIsALegalCandidateSomewhere) {
  const Settings settings({});
  Devices devices(settings);
  std::vector<std::string> chips = GpuTargets();
  chips.emplace_back("cpu");
  std::set<RoutineId> seen;
  for (const std::string& chip : chips) {
    const Device& device = devices.Named(chip);
    for (const char* text : kProblems) {
      for (const Blueprint& blueprint : Ranked(ParseProblem(text), device.model(), device.target()))
        seen.insert(blueprint.routine);
    }
  }
  for (int id = 0; !Name(static_cast<RoutineId>(id)).empty(); ++id)
    EXPECT_TRUE(seen.contains(static_cast<RoutineId>(id))) << Name(static_cast<RoutineId>(id));
}

TEST(Legality, AKnobNeedsBothItsOperationAndItsRoutine) {
  const Settings settings({});
  Devices devices(settings);
  const auto why = [&](const char* problem, const std::string& blueprint) {
    return WhyIllegal(ParseProblem(problem), ParseBlueprint(blueprint),
                      devices.Named("sm_90a").target())
        .value_or("legal");
  };
  const char* forward = "sq=512,d=64,dtype=bf16";
  const char* backward = "op=backward,sq=512,d=64,dtype=bf16";
  const std::string mma = "routine=mma,bq=64,bk=32,warps=4,stages=2";
  const std::string wgmma = "routine=wgmma,bq=128,bk=64,warps=8,stages=2";
  EXPECT_EQ(why(forward, mma + ",split=2"), "legal");
  EXPECT_EQ(why(backward, mma + ",split=2"), "the backward pass takes no split");
  EXPECT_EQ(why(forward, wgmma + ",fp8=1"), "on sm_90a, routine=wgmma takes no fp8");
  EXPECT_EQ(why(backward, mma + ",fused=1"), "legal");
  EXPECT_EQ(why(forward, mma + ",fused=1"), "the forward pass takes no fused");
  EXPECT_EQ(why(forward, mma + ",waves=2"), "on sm_90a, routine=mma takes no waves");
  EXPECT_EQ(why(backward, mma + ",fused=1,relay=1"), "on sm_90a, routine=mma takes no relay");
  EXPECT_EQ(why("op=matmul,m=64,n=64,k=64,dtype=bf16", mma), "a matmul needs bn");
}

}  // namespace
}  // namespace jitattn
