#include "compiler/targets/amd/hazards/instruction.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <initializer_list>
#include <iterator>

#include "support/text.h"

namespace jitattn::amd {
namespace {

using Unit = Instruction::Unit;
using Names = std::initializer_list<std::string_view>;

constexpr int kFirstTtmp = 108;
constexpr std::string_view kBetweenHalves = " :: ";

bool Has(std::string_view text, Names parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

bool StartsWith(std::string_view text, Names starts) {
  return std::ranges::any_of(starts, [&](auto start) { return text.starts_with(start); });
}

int LeadingNumber(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Of "v3", "-|a[0:15]|", "sext(v1) dst_sel:WORD_1" or "vcc_lo".
RegisterRange ParseOperand(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (StartsWith(text, {"sext(", "neg(", "abs("})) text.remove_prefix(text.find('(') + 1);
  text.remove_prefix(std::min(text.find_first_not_of("-|"), text.size()));
  if (StartsWith(text, {"src_vccz", "src_execz", "vccz", "execz"})) return kVcczOrExecz;
  if (text.starts_with("vcc")) return kVcc;
  if (text.starts_with("exec")) return kExec;
  if (text.starts_with("m0")) return kM0;
  const bool is_ttmp = text.starts_with("ttmp");
  if (is_ttmp) text.remove_prefix(3);
  if (text.size() < 2 || !(is_ttmp || StartsWith(text, {"s", "v", "a"}))) return {};
  const int file = is_ttmp          ? kFirstTtmp
                   : text[0] == 's' ? 0
                   : text[0] == 'v' ? RegisterRange::kFirstVgpr
                                    : RegisterRange::kFirstAgpr;
  if (std::isdigit(text[1]) != 0) return {file + LeadingNumber(text.substr(1)), 1};
  if (text[1] != '[') return {};
  const int first = LeadingNumber(text.substr(2));
  return {file + first, LeadingNumber(text.substr(text.find(':') + 1)) - first + 1};
}

std::vector<RegisterRange> ParseOperands(std::string_view text) {
  std::vector<RegisterRange> operands;
  // The commas within a modifier's list have no space after them.
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(", ", start), text.size());
    operands.push_back(ParseOperand(text.substr(start, end - start)));
    start = end + 2;
  }
  return operands;
}

Unit UnitOf(std::string_view opcode) {
  if (StartsWith(opcode, {"v_mfma", "v_smfmac"})) return Unit::kMatrix;
  if (opcode.starts_with("v_")) return Unit::kVector;
  if (opcode.starts_with("s_")) return Unit::kScalar;
  return opcode.starts_with("ds_") ? Unit::kLds : Unit::kVectorMemory;
}

bool ShiftsResult(const Instruction& instruction) {
  const std::string_view text = instruction.text;
  if (Has(text, {"dst_sel:BYTE", "dst_sel:WORD", "byte_sel:", "_mixhi_"})) return true;
  const size_t list = text.find("op_sel:[");
  // Where results are pairs or mixed, op_sel chooses only among the sources.
  if (list == text.npos || StartsWith(text, {"v_pk_", "v_fma_mix", "v_dot"})) return false;
  return text[text.find(']', list) - 1] == '1' || Has(instruction.opcode, {"_sr_", "_fp4_f"});
}

void DescribeVector(Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const std::vector<RegisterRange>& operands = instruction.operands;
  const bool swaps = Has(opcode, {"swap"});
  const bool carries = Has(opcode, {"_co_", "div_scale", "mad_u64", "mad_i64"});
  // RDNA's v_cmpx writes only EXEC.
  const bool has_no_result = opcode.starts_with("v_cmpx") && operands.size() == 2;
  instruction.result_count = swaps || carries ? 2 : has_no_result ? 0 : 1;
  if (StartsWith(opcode, {"v_div_fmas", "v_dual_cndmask"})) instruction.hidden_source = kVcc;
  instruction.is_transcendental =
      StartsWith(opcode, {"v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_", "v_sin_", "v_cos_"});
  instruction.is_dot = opcode.starts_with("v_dot");
  instruction.is_dpp = opcode.ends_with("_dpp");
  instruction.moves_one_lane = StartsWith(opcode, {"v_readlane", "v_readfirstlane", "v_writelane"});
  instruction.shifts_result = ShiftsResult(instruction);
  instruction.narrows_to_fp8 = opcode.starts_with("v_cvt") && Has(opcode, {"p8_f", "f8_f", "8_bf"});
  instruction.writes_exec = opcode.starts_with("v_cmpx") || instruction.Writes(kExec);
  instruction.reads_results =
      swaps || instruction.is_dpp ||
      Has(opcode, {"mac_", "c_f32_", "c_i32_", "writelane", "_mixlo_", "_mixhi_", "8_f32"}) ||
      (instruction.shifts_result && !Has(instruction.text, {"UNUSED_PAD"}));
  if (StartsWith(opcode, {"v_readlane", "v_writelane"})) instruction.lane_select = operands.back();
  if (StartsWith(opcode, {"v_addc", "v_subb", "v_cndmask"}))
    instruction.lane_mask = operands.back();
}

// A number, or the names of the counters that are not at their most.
uint16_t AluCountsIn(std::string_view text) {
  uint16_t counts = 0xffff;
  if (!Has(text, {"("})) {
    const bool is_hex = text.starts_with("0x");
    std::from_chars(text.data() + (is_hex ? 2 : 0), text.data() + text.size(), counts,
                    is_hex ? 16 : 10);
  }
  for (const auto& [name, counter] : {std::pair{"sa_sdst(0)", AluCounter::kScalarResults},
                                      {"va_vcc(0)", AluCounter::kVectorVcc},
                                      {"va_sdst(0)", AluCounter::kVectorSgprs},
                                      {"va_vdst(0)", AluCounter::kVectorResults}}) {
    if (Has(text, {name})) counts &= ~static_cast<uint16_t>(counter);
  }
  return counts;
}

void DescribeScalar(Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const std::string_view rest = absl::StripAsciiWhitespace(instruction.text.substr(opcode.size()));
  instruction.result_count = StartsWith(opcode, {"s_cmp", "s_bitcmp", "s_setpc"}) ? 0 : 1;
  instruction.reads_results =
      StartsWith(opcode, {"s_addk", "s_mulk", "s_bitset", "s_cmov", "s_fmac"});
  instruction.indexes_registers = opcode == "s_set_gpr_idx_on";
  instruction.needs_m0 = StartsWith(opcode, {"s_sendmsg", "s_movrel"});
  if (opcode.starts_with("s_cbranch_vcc")) instruction.hidden_source = kVcc;
  if (opcode == "s_nop") instruction.wait_states += LeadingNumber(rest) % 16;
  if (opcode == "s_wait_alu" || opcode == "s_waitcnt_depctr")
    instruction.alu_counts = AluCountsIn(rest);
}

// Both results come first, and then everything that either half reads.
void JoinHalves(Instruction& instruction, size_t between) {
  const Instruction first(instruction.text.substr(0, between));
  const Instruction second(instruction.text.substr(between + kBetweenHalves.size()));
  instruction.operands = {first.operands.at(0), second.operands.at(0)};
  instruction.result_count = 2;
  for (const Instruction* half : {&first, &second}) {
    std::ranges::copy(half->sources(), std::back_inserter(instruction.operands));
    instruction.operands.push_back(half->hidden_source);
  }
}

void DescribeVectorMemory(Instruction& instruction) {
  const std::string_view opcode = instruction.opcode;
  const std::vector<RegisterRange>& operands = instruction.operands;
  const bool is_buffer = Has(opcode, {"buffer_"});
  const bool is_atomic = Has(opcode, {"_atomic_"});
  instruction.needs_m0 = Has(instruction.text, {"_lds_", " lds"});
  const bool loads = is_atomic ? Has(instruction.text, {" glc", " sc0"}) : Has(opcode, {"_load_"});
  instruction.result_count = loads && !instruction.needs_m0 ? 1 : 0;
  if (!is_atomic && !Has(opcode, {"_store_"})) return;
  instruction.has_scalar_offset = is_buffer && operands.back().is_scalar();
  const RegisterRange data = operands.at(is_buffer ? 0 : instruction.result_count + 1);
  if (data.is_vector() && data.count > 2) instruction.late_data = data;
}

}  // namespace

Instruction::Instruction(std::string_view line)
    : text(line),
      opcode(line.substr(0, line.find(' '))),
      unit(UnitOf(opcode)),
      operands(ParseOperands(line.substr(opcode.size()))) {
  is_f64 = Has(opcode, {"_f64"});
  sets_mode = StartsWith(opcode, {"s_setreg", "s_setvskip", "s_set_gpr_idx_off"});
  if (operands.empty()) return;
  switch (unit) {
    case Unit::kScalar:
      DescribeScalar(*this);
      break;
    case Unit::kVector:
      if (const size_t between = line.find(kBetweenHalves); between != line.npos) {
        JoinHalves(*this, between);
      } else {
        DescribeVector(*this);
      }
      break;
    case Unit::kMatrix:
      result_count = 1;
      reads_results = opcode.starts_with("v_smfmac");
      break;
    case Unit::kVectorMemory:
      DescribeVectorMemory(*this);
      break;
    case Unit::kLds:
      result_count = Has(opcode, {"read", "permute", "swizzle", "_rtn"}) ? 1 : 0;
      needs_m0 = Has(text, {"addtid", " gds"});
      break;
  }
}

bool Instruction::Writes(const RegisterRange& range) const {
  return std::ranges::any_of(results(), [&](const auto& each) { return each.Overlaps(range); });
}

bool Instruction::Reads(const RegisterRange& range) const {
  return std::ranges::any_of(sources(), [&](const auto& each) { return each.Overlaps(range); });
}

}  // namespace jitattn::amd
