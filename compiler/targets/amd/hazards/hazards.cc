#include "compiler/targets/amd/hazards/hazards.h"

#include <algorithm>
#include <optional>

namespace jitattn::amd {
namespace {

using Unit = Instruction::Unit;

constexpr int kMostPasses = 16;
constexpr size_t kAddend = 3;  // SrcC, among an MFMA's operands.

// Of the products that kernels use. DeviceCode may hold others, which get the longest waits.
std::optional<int> PassesOf(const Chip& chip, std::string_view opcode) {
  const auto is = [&](std::string_view shape) {
    return opcode.substr(opcode.find_first_of("0123456789")).starts_with(shape);
  };
  const int slowness = chip.cdna == 2 ? 2 : 1;
  if (is("32_16x16x128")) return 8;
  if (is("32_32x32x64")) return 16;
  if (!opcode.starts_with("v_mfma_f32")) return std::nullopt;
  if (is("32_16x16x4_f32") || is("32_16x16x4f32")) return 8;
  if (is("32_32x32x2_f32") || is("32_32x32x2f32")) return 16;
  if (is("32_16x16x16") || is("32_16x16x32")) return 4 * slowness;
  if (is("32_32x32x8") || is("32_32x32x16")) return 8 * slowness;
  return std::nullopt;
}

bool IsSgemm(const Instruction& product) { return product.opcode.ends_with("f32"); }

class Pair {
 public:
  Pair(const Chip& chip, const Instruction& first, const Instruction& second)
      : chip_(chip), first_(first), second_(second) {}

  Hazard Worst() {
    switch (first_.unit) {
      case Unit::kScalar:
        AfterScalar();
        break;
      case Unit::kVector:
        for (const RegisterRange& result : first_.results()) {
          result.is_vector() ? AfterVgprWrite(result) : AfterSgprWrite(result);
        }
        if (first_.writes_exec) AfterExecWrite();
        break;
      case Unit::kMatrix:
        AfterMatrix();
        break;
      case Unit::kVectorMemory:
        AfterStore();
        break;
      case Unit::kLds:
        break;
    }
    return worst_;
  }

 private:
  bool since_cdna3() const { return chip_.cdna >= 3; }
  bool swaps_lanes() const { return second_.opcode.starts_with("v_permlane"); }

  void Row(bool applies, int wait_states, std::string_view name) {
    if (applies && wait_states > worst_.wait_states) worst_ = {wait_states, name};
  }

  void AfterScalar() {
    Row(second_.needs_m0 && first_.Writes(kM0), 1, "M0 is used");
    // This stands for five rows, which name particular registers and fields.
    Row(first_.sets_mode &&
            (second_.unit != Unit::kScalar || second_.sets_mode ||
             second_.opcode.starts_with("s_getreg") || second_.opcode.starts_with("s_rfe")),
        2, "a hardware register is used");
  }

  void AfterStore() {
    // The guides exempt a store with a scalar offset. LLVM has found that it needs one wait fewer.
    const int waits =
        (since_cdna3() && second_.is_valu() ? 2 : 1) - (first_.has_scalar_offset ? 1 : 0);
    Row(second_.Writes(first_.late_data), waits, "a wide store's data is overwritten");
  }

  void AfterSgprWrite(const RegisterRange& result) {
    const bool reads = second_.Reads(result);
    Row(reads && second_.unit == Unit::kVectorMemory, 5, "memory reads a VALU's SGPR");
    if (!second_.is_valu()) return;
    Row(second_.lane_select.Overlaps(result), 4, "a VALU's SGPR selects a lane");
    Row(reads && since_cdna3(), 2, "a VALU reads a VALU's SGPR");
    if (result != kVcc) return;
    Row(second_.Reads(kVcczOrExecz), 5, "a VALU reads VCCZ or EXECZ");
    Row(second_.opcode.starts_with("v_div_fmas"), 4, "v_div_fmas reads a VALU's VCC");
    Row(reads && second_.lane_mask != kVcc, 1, "a VALU reads VCC as a constant");
  }

  void AfterExecWrite() {
    AfterSgprWrite(kExec);
    Row(second_.is_valu() && second_.Reads(kVcczOrExecz), 5, "a VALU reads VCCZ or EXECZ");
    Row(second_.is_dpp || second_.unit == Unit::kVectorMemory, 5,
        "DPP or memory follows a VALU's EXEC");
    Row(second_.unit == Unit::kMatrix, 4, "an MFMA follows a VALU's EXEC");
    Row(since_cdna3() && (second_.moves_one_lane || swaps_lanes()), 4,
        "a move between lanes follows a VALU's EXEC");
  }

  void AfterVgprWrite(const RegisterRange& result) {
    const bool reads = second_.Reads(result);
    if (!reads && !second_.Writes(result)) return;
    Row(first_.is_dot && !OnlyAddsTo(result), 3, "a dot product's result is used");
    Row(since_cdna3() && first_.shifts_result && second_.is_valu(), 1,
        "a VALU uses a result that SDWA or op_sel shifted");
    Row(first_.narrows_to_fp8 && second_.narrows_to_fp8, 1, "two conversions fill one register");
    if (!reads || !second_.is_valu()) return;
    Row(second_.unit == Unit::kMatrix, 2, "an MFMA reads a VALU's result");
    Row(second_.is_dpp || swaps_lanes(), 2, "DPP or v_permlane reads a VALU's result");
    if (!since_cdna3()) return;
    Row(second_.moves_one_lane && second_.operands[1].Overlaps(result), 1,
        "v_readlane reads a VALU's result");
    Row(first_.is_transcendental && !second_.is_transcendental, 1,
        "a VALU reads a transcendental's result");
  }

  // Whether the second is the same instruction, and neither of its factors is `result`.
  bool OnlyAddsTo(const RegisterRange& result) const {
    return second_.opcode == first_.opcode && !IsFactor(result);
  }

  bool IsFactor(const RegisterRange& result) const {
    for (size_t i = 1; i < second_.operands.size(); ++i) {
      if (i != kAddend && second_.operands[i].Overlaps(result)) return true;
    }
    return false;
  }

  void AfterMatrix() {
    const RegisterRange result = first_.operands[0];
    Row(first_.is_f64 && (second_.is_f64 || !(second_.is_valu() || second_.unit == Unit::kScalar)),
        2, "f64 arithmetic or memory follows an f64 MFMA");
    const bool uses_result =
        second_.Reads(result) || second_.Writes(result) || second_.indexes_registers;
    const bool overwrites_addend = second_.Writes(first_.operands[kAddend]);
    if (!uses_result && !overwrites_addend) return;
    const std::optional<int> known = PassesOf(chip_, first_.opcode);
    const int passes = known.value_or(kMostPasses);
    // Since CDNA3, a product of f32, which the guides call an SGEMM, has shorter rows of its own.
    const bool is_sgemm = known && since_cdna3() && IsSgemm(first_);
    const int written = passes + (is_sgemm ? 2 : chip_.cdna >= 4 ? 4 : 3);
    if (second_.unit != Unit::kMatrix) {
      Row(uses_result, written, "an MFMA's result is used");
      // LLVM allows passes - 1 on every chip, but section 7.2 of the CDNA2 guide asks for more.
      Row(overwrites_addend && !is_sgemm,
          second_.is_valu() && !since_cdna3() ? passes + 3 : passes - 1,
          "an MFMA's SrcC is overwritten");
      return;
    }
    const std::optional<int> next = PassesOf(chip_, second_.opcode);
    const bool forwarded = known && known == next && IsSgemm(first_) == IsSgemm(second_) &&
                           second_.operands[kAddend] == result;
    Row(IsFactor(result) || (!next && uses_result), written, "an MFMA multiplies an MFMA's result");
    Row(second_.Reads(result) && !forwarded,
        known ? passes + (is_sgemm ? 0 : chip_.cdna - 2) : written,
        "an MFMA adds to a part of an MFMA's result");
  }

  const Chip& chip_;
  const Instruction& first_;
  const Instruction& second_;
  Hazard worst_;
};

}  // namespace

int LongestWaitAfter(const Instruction& first) {
  return first.unit == Unit::kMatrix ? kMostPasses + 4 : 5;
}

Hazard HazardBetween(const Chip& chip, const Instruction& first, const Instruction& second) {
  return Pair(chip, first, second).Worst();
}

}  // namespace jitattn::amd
