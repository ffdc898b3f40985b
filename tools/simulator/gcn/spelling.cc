#include "tools/simulator/gcn/spelling.h"

#include <span>
#include <utility>

namespace jitattn::sim::gcn {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

// The first that matches applies.
constexpr Renaming kMemoryNames[] = {
    {"atomic_add_u32", "atomic_add"},
    {"atomic_add_u64", "atomic_add_x2"},
    {"atomic_sub_u32", "atomic_sub"},
    {"atomic_swap_b32", "atomic_swap"},
    {"atomic_cmpswap_b32", "atomic_cmpswap"},
    {"atomic_min_i32", "atomic_smin"},
    {"atomic_min_u32", "atomic_umin"},
    {"atomic_max_i32", "atomic_smax"},
    {"atomic_max_u32", "atomic_umax"},
    {"atomic_and_b32", "atomic_and"},
    {"atomic_or_b32", "atomic_or"},
    {"atomic_xor_b32", "atomic_xor"},
    {"atomic_inc_u32", "atomic_inc"},
    {"d16_hi_b16", "short_d16_hi"},
    {"d16_hi_b8", "byte_d16_hi"},
    {"d16_hi_u8", "ubyte_d16_hi"},
    {"d16_hi_i8", "sbyte_d16_hi"},
    {"d16_b16", "short_d16"},
    {"d16_u8", "ubyte_d16"},
    {"d16_i8", "sbyte_d16"},
    {"_b8", "_byte"},
    {"_u8", "_ubyte"},
    {"_i8", "_sbyte"},
    {"_b16", "_short"},
    {"_u16", "_ushort"},
    {"_i16", "_sshort"},
    {"_b32", "_dword"},
    {"_b64", "_dwordx2"},
    {"_b96", "_dwordx3"},
    {"_b128", "_dwordx4"},
    {"_b256", "_dwordx8"},
    {"_b512", "_dwordx16"},
};

constexpr Renaming kLdsNames[] = {
    {"load_2addr_stride64", "read2st64"},
    {"store_2addr_stride64", "write2st64"},
    {"load_2addr", "read2"},
    {"store_2addr", "write2"},
    {"load", "read"},
    {"store", "write"},
};

constexpr Renaming kArithmeticNames[] = {
    {"v_add_co_ci_", "v_addc_co_"},
    {"v_sub_co_ci_", "v_subb_co_"},
    {"v_subrev_co_ci_", "v_subbrev_co_"},
    {"v_mad_co_", "v_mad_"},
    {"v_clz_i32_u32", "v_ffbh_u32"},
    {"v_cls_i32", "v_ffbh_i32"},
    {"v_ctz_i32_b32", "v_ffbl_b32"},
    {"v_dot2acc_", "v_dot2c_"},
    {"s_add_co_ci_", "s_addc_"},
    {"s_sub_co_ci_", "s_subb_"},
    {"s_add_co_", "s_add_"},
    {"s_sub_co_", "s_sub_"},
    {"s_addk_co_", "s_addk_"},
    {"s_clz_i32_u", "s_flbit_i32_b"},
    {"s_cls_i32", "s_flbit_i32"},
    {"s_ctz_", "s_ff1_"},
    {"_not1", "n2"},
    {"_pk_rtz_", "_pkrtz_"},
    {"_nc_", "_"},
    {"_num_", "_"},
};

bool Replace(std::string& text, std::string_view part, std::string_view by) {
  const size_t found = text.find(part);
  if (found != std::string::npos) text.replace(found, part.size(), by);
  return found != std::string::npos;
}

void Rename(std::string& opcode, std::span<const Renaming> names) {
  for (const auto& [part, by] : names) {
    if (Replace(opcode, part, by)) return;
  }
}

// Scalar floats are the vector instructions, on one value.
void RespellScalarFloat(Statement& statement) {
  std::string& opcode = statement.opcode;
  if (opcode.starts_with("v_s_")) {
    opcode.erase(1, 2);
  } else if (opcode.starts_with("s_") && (opcode.find("_f32") != std::string::npos ||
                                          opcode.find("_f16") != std::string::npos)) {
    opcode[0] = 'v';
    if (Replace(opcode, "cvt_hi_", "cvt_")) statement.modifiers["src0_sel"] = "WORD_1";
  } else {
    return;
  }
  statement.is_uniform = true;
}

}  // namespace

void Respell(Statement& statement, const Chip& chip) {
  if (chip.rdna == 0) return;
  std::string& opcode = statement.opcode;
  std::vector<Operand>& operands = statement.operands;
  statement.keeps_other_half = true;
  if (opcode == "v_dual_cndmask_b32") operands.push_back({Operand::Kind::kRegister, kVcc, 1});
  Replace(opcode, "v_dual_", "v_");
  if (Replace(opcode, "v_cmpx_", "v_cmp_")) {
    operands.insert(operands.begin(), {Operand::Kind::kRegister, kExec, 1});
  }
  if (opcode.starts_with("ds_")) {
    Rename(opcode, kLdsNames);
  } else if (opcode.starts_with("v_") ||
             (opcode.starts_with("s_") && !opcode.starts_with("s_load"))) {
    Rename(opcode, kArithmeticNames);
    RespellScalarFloat(statement);
  } else {
    Rename(opcode, kMemoryNames);
  }
}

}  // namespace jitattn::sim::gcn
