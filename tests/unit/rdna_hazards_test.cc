// The compiler's check of RDNA's hazards.
#include <gmock/gmock.h>

#include "compiler/targets/amd/hazards/wait_states.h"
#include "support/error.h"

namespace jitattn::amd {
namespace {

// The instructions that the check adds, each on a line. Here "|" separates instructions.
std::string RepairsOf(std::string_view chip, std::string code) {
  std::ranges::replace(code, '|', '\n');
  const std::string mended = MendHazards(*FindChip(chip), code + "\ns_endpgm\n");
  EXPECT_EQ(MendHazards(*FindChip(chip), mended), mended) << "a repair was not enough";
  std::string repairs;
  for (size_t at = 0; (at = mended.find("; hazard: ", at)) != std::string::npos;) {
    at = mended.find('\t', at) + 1;
    repairs += mended.substr(at, mended.find('\n', at) - at);
  }
  return repairs;
}

TEST(RdnaHazards, AProductOfAProductNeedsAVectorInstructionBetween) {
  const auto with = [](std::string_view between, std::string_view operands) {
    return Format(
        "v_wmma_f32_16x16x16_f16 v[0:7], v[8:11], v[12:15], 0|{}|"
        "v_wmma_f32_16x16x16_f16 v[16:23], {}",
        between, operands);
  };
  for (const char* chip : {"gfx1100", "gfx1151", "gfx1201"}) {
    EXPECT_EQ(RepairsOf(chip, with("s_nop 7", "v[8:11], v[4:7], 0")), "v_nop");
    EXPECT_EQ(RepairsOf(chip, with("v_mov_b32 v30, 0", "v[8:11], v[4:7], 0")), "");
    EXPECT_EQ(RepairsOf(chip, with("", "v[8:11], v[12:15], v[0:7]")), "");
  }
}

TEST(RdnaHazards, APermuteNeedsARealInstructionAfterAComparisonIntoExec) {
  const std::string permute = "v_permlanex16_b32 v1, v2, s0, 0xfedcba98";
  EXPECT_EQ(RepairsOf("gfx1151", "v_cmpx_eq_u32_e32 0, v0|v_nop|" + permute), "v_mov_b32 v2, v2");
  EXPECT_EQ(RepairsOf("gfx1151", "v_cmp_eq_u32_e32 vcc_lo, 0, v0|" + permute), "");
}

TEST(RdnaHazards, ATranscendentalIsAwaitedOnItsShortestPath) {
  const auto with = [](std::string_view between) {
    return Format("v_exp_f32_e32 v0, v1|{}|v_dual_mov_b32 v4, 0 :: v_dual_fmac_f32 v5, v0, v2",
                  between);
  };
  const std::string five = "v_nop|v_nop|v_nop|v_nop|v_nop";
  for (const std::string& between :
       {five, std::string("v_rcp_f32_e32 v9, v9"), five + "|s_cbranch_scc1 .L|v_nop|.L:"}) {
    EXPECT_EQ(RepairsOf("gfx1100", with(between)), "s_waitcnt_depctr 0xfff") << between;
    EXPECT_EQ(RepairsOf("gfx1151", with(between)), "");
  }
  for (const std::string& between :
       std::vector<std::string>{five + "|v_nop", "v_rcp_f32_e32 v9, v8|v_rcp_f32_e32 v7, v8",
                                "ds_load_b32 v9, v9", "s_waitcnt_depctr depctr_va_vdst(0)"}) {
    EXPECT_EQ(RepairsOf("gfx1100", with(between)), "") << between;
  }
}

TEST(RdnaHazards, ANewValueOfAnSgprThatAValuHasReadIsAwaited) {
  const auto wait = [](int counts) { return Format("s_wait_alu {}", counts); };
  const std::string example = "v_mov_b32_e32 v0, s1|s_mov_b32 s0, 0x42|";  // The guide's.
  EXPECT_EQ(RepairsOf("gfx1201", example + "s_mov_b32 s2, s0|s_mov_b32 s3, s0"), wait(0xfffe));
  EXPECT_EQ(RepairsOf("gfx1100", example + "s_mov_b32 s2, s0"), "");
  EXPECT_EQ(RepairsOf("gfx1201", example + "s_wait_alu 0xfffe|s_mov_b32 s2, s0"), "");
  EXPECT_EQ(RepairsOf("gfx1201", "v_mov_b32_e32 v0, s2|s_mov_b32 s0, 1|s_mov_b32 s4, s0"), "");
  EXPECT_EQ(RepairsOf("gfx1201",
                      ".L:|v_cmp_eq_u32_e64 s4, v0, v1|"
                      "v_cndmask_b32_e64 v2, 0, 1, s4|s_cbranch_scc1 .L"),
            wait(0xf1ff));
  EXPECT_EQ(RepairsOf("gfx1201",
                      ".L:|v_cmp_eq_u32_e32 vcc_lo, v0, v1|"
                      "v_dual_mov_b32 v3, 0 :: v_dual_cndmask_b32 v2, v0, v1|"
                      "s_cbranch_scc1 .L"),
            wait(0xfffd));
}

}  // namespace
}  // namespace jitattn::amd
