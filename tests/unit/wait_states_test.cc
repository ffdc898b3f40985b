// The compiler's check of AMD wait states, on the rows of the ISA guides' tables.
#include "compiler/targets/amd/hazards/wait_states.h"

#include <gmock/gmock.h>

#include "support/error.h"

namespace jitattn::amd {
namespace {

using testing::HasSubstr;

std::string Mended(std::string_view chip, const std::string& code) {
  return MendHazards(*FindChip(chip), code + "\ns_endpgm\n");
}

int WaitStatesIn(const std::string& code) {
  int count = 0;
  for (size_t at = 0; (at = code.find("s_nop ", at)) != std::string::npos; ++at) {
    count += std::stoi(code.substr(at + 6)) + 1;
  }
  return count;
}

constexpr const char* kSmall = "v_mfma_f32_16x16x16f16 v[0:3], v[4:5], v[6:7], v[8:11]";
constexpr const char* kLarge = "v_mfma_f32_32x32x8f16 a[0:15], v[4:5], v[6:7], a[0:15]";
constexpr const char* kF32 = "v_mfma_f32_16x16x4_f32 v[0:3], v4, v6, v[8:11]";
constexpr const char* kStore = "global_store_dwordx4 v[0:1], v[4:7], off";
constexpr const char* kToSgpr = "v_readfirstlane_b32 s4, v0";
constexpr const char* kToVcc = "v_cmp_lt_f32_e32 vcc, v0, v1";
constexpr const char* kToExec = "v_cmpx_lt_f32_e32 vcc, v0, v1";
constexpr const char* kToVgpr = "v_mov_b32_e32 v4, 0";
constexpr const char* kDpp = "v_mov_b32_dpp v9, v4 row_shr:1 row_mask:0xf bank_mask:0xf";
constexpr const char* kDot = "v_dot2_f32_f16 v0, v1, v2, v0";
constexpr const char* kSetMode = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1";

struct Row {
  const char* first;
  const char* second;
  std::array<int, 3> waits;  // For each generation of CDNA.
};

constexpr auto kRows = std::to_array<Row>({
    {kSetMode, "s_getreg_b32 s0, hwreg(HW_REG_MODE)", {2, 2, 2}},
    {kSetMode, kSetMode, {2, 2, 2}},
    {kToVcc, "v_mov_b32_e32 v0, src_vccz", {5, 5, 5}},
    {kToVcc, "v_div_fmas_f32 v0, v1, v2, v3", {4, 4, 4}},
    {kToVcc, "v_mov_b32_e32 v0, vcc_lo", {1, 2, 2}},
    {kToSgpr, "v_readlane_b32 s5, v1, s4", {4, 4, 4}},
    {kToSgpr, "buffer_load_dword v1, v2, s[4:7], 0 offen", {5, 5, 5}},
    {kToSgpr, "v_add_f32_e32 v1, s4, v1", {0, 2, 2}},
    {kToSgpr, "s_add_i32 s5, s4, 1", {0, 0, 0}},
    {kStore, kToVgpr, {1, 2, 2}},
    {"buffer_store_dwordx4 v[4:7], off, s[0:3], s5", kToVgpr, {0, 1, 1}},
    {"global_store_dwordx2 v[0:1], v[4:5], off", kToVgpr, {0, 0, 0}},
    {"s_mov_b32 m0, s1", "buffer_load_dword v1, s[4:7], 0 offen lds", {1, 1, 1}},
    {"s_mov_b32 m0, s1", "s_movrels_b32 s2, s3", {1, 1, 1}},
    {kToVgpr, kDpp, {2, 2, 2}},
    {kToVgpr, "v_readlane_b32 s5, v4, 0", {0, 1, 1}},
    {kToVgpr, "v_permlane32_swap_b32_e32 v4, v5", {2, 2, 2}},
    {kToVgpr, kSmall, {2, 2, 2}},
    {kToExec, kDpp, {5, 5, 5}},
    {kToExec, kToSgpr, {0, 4, 4}},
    {kToExec, kSmall, {4, 4, 4}},
    {"v_exp_f32_e32 v0, v1", "v_add_f32_e64 v2, -|v0|, v1", {0, 1, 1}},
    {"v_exp_f32_e32 v0, v1", "v_rcp_f32_e32 v2, v0", {0, 0, 0}},
    {"v_cvt_f16_f32_sdwa v0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:DWORD",
     "v_or_b32_e32 v2, v0, v3",
     {0, 1, 1}},
    {"v_cvt_pk_fp8_f32 v0, v1, v2", "v_cvt_pk_fp8_f32 v0, v3, v4 op_sel:[0,0,1]", {1, 1, 1}},
    {kDot, kDot, {0, 0, 0}},
    {kDot, "v_add_f32_e32 v1, v0, v0", {3, 3, 3}},
    {kSmall, "v_max_f32_e32 v20, v3, v21", {11, 7, 8}},
    {kSmall, "v_mov_b32_e32 v0, 0", {11, 7, 8}},
    {kSmall, "ds_write_b64 v20, v[2:3]", {11, 7, 8}},
    {kSmall, "v_mov_b32_e32 v8, 0", {11, 3, 3}},
    {kSmall, "v_mfma_f32_16x16x16f16 v[12:15], v[0:1], v[6:7], 0", {11, 7, 8}},
    {kSmall, "v_mfma_f32_16x16x16f16 v[12:15], v[4:5], v[6:7], v[2:5]", {8, 5, 6}},
    {kSmall, "v_mov_b32_e32 v20, v8", {0, 0, 0}},
    {kF32, "v_max_f32_e32 v20, v3, v21", {11, 10, 10}},
    {kF32, "v_mfma_f32_16x16x4_f32 v[0:3], v5, v7, v[0:3]", {0, 0, 0}},
    {kF32, "v_mfma_f32_16x16x4_f32 v[12:15], v5, v7, v[2:5]", {8, 8, 8}},
    {kF32, "v_mov_b32_e32 v8, 0", {11, 0, 0}},
    {kLarge, kLarge, {0, 0, 0}},
    {kLarge, "v_accvgpr_read_b32 v0, a15", {19, 11, 12}},
});

TEST(WaitStates, EachRowOfTheTablesGetsItsWaitAndNoMore) {
  for (const auto& [first, second, waits] : kRows) {
    for (size_t i = 0; i < waits.size(); ++i) {
      EXPECT_EQ(WaitStatesIn(Mended(kChips[i].name, Format("{}\n{}", first, second))), waits[i])
          << kChips[i].name << ": " << first << " then " << second;
    }
  }
}

TEST(WaitStates, ARemovedNopIsNamedAndPutBack) {
  const auto with = [](std::string_view nop) {
    return Format("{}\ns_nop 7\n{}\nv_max_f32_e32 v20, v3, v21", kSmall, nop);
  };
  EXPECT_EQ(Mended("gfx90a", with("s_nop 2")), with("s_nop 2") + "\ns_endpgm\n");
  EXPECT_THAT(Mended("gfx90a", with("")),
              HasSubstr(Format("; hazard: an MFMA's result is used after 8 of 11 wait states from "
                               "{}\n\ts_nop 2\n\tv_max_f32",
                               kSmall)));
}

TEST(WaitStates, TheShortestPathDecides) {
  const std::string code = Format(R"({}
    s_cbranch_scc1 .LBB0_1
    s_nop 7
    .LBB0_1:
    s_cbranch_execz .LBB0_2
    s_nop 7
    .LBB0_2: ; %join
    v_max_f32_e32 v20, v3, v21)",
                                  kSmall);
  EXPECT_THAT(Mended("gfx90a", code), HasSubstr("after 2 of 11"));
  EXPECT_EQ(WaitStatesIn(Mended("gfx90a", code)), 16 + 9);
}

TEST(WaitStates, ALoopsEndLeadsToItsStart) {
  const std::string loop = Format(".LBB0_1:\nv_max_f32_e32 v20, v3, v21\n{}\n", kSmall);
  EXPECT_EQ(WaitStatesIn(Mended("gfx942", loop)), 0);
  EXPECT_EQ(WaitStatesIn(Mended("gfx942", loop + "s_cbranch_scc1 .LBB0_1")), 6);
  EXPECT_EQ(WaitStatesIn(Mended("gfx942", loop + R"(s_getpc_b64 s[0:1]
    .Lpost_getpc0:
    s_add_u32 s0, s0, (.LBB0_1-.Lpost_getpc0)&4294967295
    s_addc_u32 s1, s1, (.LBB0_1-.Lpost_getpc0)>>32
    s_setpc_b64 s[0:1])")),
            3);
}

TEST(WaitStates, AJumpThatCannotBeFollowedIsRefused) {
  EXPECT_THAT(
      [] { Mended("gfx942", "s_swappc_b64 s[30:31], s[4:5]"); },
      testing::ThrowsMessage<Error>(HasSubstr("cannot check the wait states after s_swappc")));
}

}  // namespace
}  // namespace jitattn::amd
