// One line of AMDGCN assembly, in the terms that the ISA guides' hazard tables use.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace jitattn::amd {

// Adjacent registers. The scalar ones have the hardware's numbers, and VGPRs and AGPRs follow. An
// operand that is a constant has none.
struct RegisterRange {
  static constexpr int kFirstVgpr = 256;
  static constexpr int kFirstAgpr = 512;

  bool is_vector() const { return count > 0 && first >= kFirstVgpr; }
  bool is_scalar() const { return count > 0 && first < kFirstVgpr; }
  bool Overlaps(const RegisterRange& other) const {
    return count > 0 && other.count > 0 && first < other.first + other.count &&
           other.first < first + count;
  }
  bool operator==(const RegisterRange&) const = default;

  int first = 0;
  int count = 0;
};

inline constexpr RegisterRange kVcc{106, 2};
inline constexpr RegisterRange kM0{124, 1};
inline constexpr RegisterRange kExec{126, 2};
inline constexpr RegisterRange kVcczOrExecz{251, 2};

// The fields of RDNA's s_wait_alu, which gfx11 calls s_waitcnt_depctr.
enum class AluCounter : uint16_t {
  kScalarResults = 0x0001,
  kVectorVcc = 0x0002,
  kVectorSgprs = 0x0e00,
  kVectorResults = 0xf000,
};

struct Instruction {
  enum class Unit : uint8_t { kScalar, kVector, kMatrix, kVectorMemory, kLds };

  // `line` has no label and no comment, and must outlive the instruction. The two halves of a
  // VOPD become one instruction, with the operands of both.
  explicit Instruction(std::string_view line);

  bool is_valu() const { return unit == Unit::kVector || unit == Unit::kMatrix; }
  std::span<const RegisterRange> results() const { return std::span(operands).first(result_count); }
  // With the results, if it reads them too.
  std::span<const RegisterRange> sources() const {
    return std::span(operands).subspan(reads_results ? 0 : result_count);
  }
  bool Writes(const RegisterRange& range) const;
  bool Reads(const RegisterRange& range) const;
  bool Awaits(AluCounter counter) const {
    return (alu_counts & static_cast<uint16_t>(counter)) == 0;
  }

  std::string_view text;
  std::string_view opcode;
  Unit unit;
  std::vector<RegisterRange> operands;
  size_t result_count = 0;
  bool reads_results = false;
  int wait_states = 1;  // That it puts between its neighbours.

  bool is_transcendental = false;
  bool is_dot = false;
  bool is_dpp = false;
  bool moves_one_lane = false;  // v_readlane, v_readfirstlane and v_writelane.
  bool shifts_result = false;   // By SDWA or op_sel, into a part of the register.
  bool narrows_to_fp8 = false;
  bool is_f64 = false;
  bool indexes_registers = false;  // The instructions after it may touch any VGPR.
  bool has_scalar_offset = false;
  bool writes_exec = false;
  bool sets_mode = false;  // Or another hardware register.
  bool needs_m0 = false;
  uint16_t alu_counts = 0xffff;
  RegisterRange hidden_source;  // VCC, where no operand names it.
  RegisterRange lane_select;
  RegisterRange lane_mask;  // A carry, or the condition of v_cndmask.
  RegisterRange late_data;  // What a wide store reads after it has issued.
};

}  // namespace jitattn::amd
