// An instruction as LLVM's disassembler prints it, parsed.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace jitattn::sim::gcn {

class InvalidCodeObject : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

// All registers share one numbering: the hardware's for the scalar ones, then VGPRs, then AGPRs.
inline constexpr int kVcc = 106;
inline constexpr int kFirstTtmp = 108;
inline constexpr int kM0 = 124;
inline constexpr int kExec = 126;
inline constexpr int kFirstVgpr = 128;
inline constexpr int kFirstAgpr = kFirstVgpr + 256;
inline constexpr int kRegisters = kFirstAgpr + 256;

struct Operand {
  enum class Kind { kRegister, kInteger, kReal, kOff, kOther };
  enum class Part { kWhole, kLowHalf, kHighHalf };

  bool is_vector() const { return kind == Kind::kRegister && first >= kFirstVgpr; }
  bool is_scalar() const { return kind == Kind::kRegister && first < kFirstVgpr; }
  // A constant's bits, for an operand of this many.
  uint64_t Bits(int width) const;

  Kind kind = Kind::kOther;
  int first = 0;
  int count = 0;
  int64_t integer = 0;
  double real = 0;
  bool negated = false;
  bool absolute = false;
  bool sign_extended = false;
  Part part = Part::kWhole;  // Of a VGPR, as in v1.h.
};

struct Statement {
  explicit Statement(std::string_view line);

  // Each modifier must be taken, or the instruction is refused.
  std::optional<std::string> Take(const std::string& modifier);
  int64_t TakeInteger(const std::string& modifier);
  // A list such as op_sel:[0,1], with its first entry in bit 0.
  uint32_t TakeBits(const std::string& modifier, uint32_t otherwise = 0);

  // Whether the form has any of these parts.
  bool Named(std::initializer_list<std::string_view> parts) const;
  bool IsTranscendental() const;
  // How many of an ALU instruction's first operands it writes, if it writes any.
  size_t ResultCount() const;

  void ExpectOperands(size_t count) const;
  [[noreturn]] void Refuse(std::string_view why) const;

  std::string text;
  std::string form;    // The opcode as it is printed, without its encoding's suffix.
  std::string opcode;  // The same, as the decoders know it.
  std::vector<Operand> operands;
  std::map<std::string, std::string> modifiers;
  uint32_t first_word = 0;  // Of its encoding.
  uint32_t next_address = 0;
  bool is_uniform = false;        // It works on SGPRs and SCC, whatever EXEC holds.
  bool keeps_other_half = false;  // Of the register that a 16-bit result goes to.
};

}  // namespace jitattn::sim::gcn
