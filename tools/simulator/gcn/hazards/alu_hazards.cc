#include "tools/simulator/gcn/hazards/alu_hazards.h"

#include <format>

#include "tools/simulator/gcn/kernel.h"

namespace jitattn::sim::gcn {
namespace {

using Scalars = AluUse::Scalars;

constexpr int kTranscendentalDelay = 6;  // In vector instructions.
constexpr Operand kVccWord{Operand::Kind::kRegister, kVcc, 1};

Scalars VccBits() { return Scalars(3) << kVcc; }

void Insert(const Operand& operand, Scalars& scalars, AluUse::Vectors& vectors) {
  for (int number = operand.first; number < operand.first + operand.count; ++number) {
    if (number >= kFirstVgpr) vectors.set(number - kFirstVgpr);
    if (number < kM0) scalars.set(number);
  }
}

// The fields of s_wait_alu, which gfx11 calls s_waitcnt_depctr.
void DescribeWait(uint32_t counts, AluUse& use) {
  use.finishes_vector_writes = (counts & 0xf000) == 0;
  if ((counts & 0x0e00) == 0) use.finishes_from_vector_unit |= ~VccBits();
  if ((counts & 0x0002) == 0) use.finishes_from_vector_unit |= VccBits();
  if ((counts & 0x0001) == 0) use.finishes_from_scalar_unit.set();
}

void DescribeOperands(const Statement& statement, AluUse& use) {
  const std::span<const Operand> operands = statement.operands;
  const bool has_none = statement.Named({"s_cmp", "s_bitcmp", "s_setpc", "branch"});
  const size_t results = std::min(has_none ? 0 : statement.ResultCount(), operands.size());
  const bool reads_results =
      statement.Named({"swap", "fmac", "dot2acc", "writelane", "s_addk", "s_mulk", "s_bitset"});
  const size_t end = use.is_product ? 3 : operands.size();
  for (size_t i = reads_results ? 0 : results; i < end; ++i) {
    Insert(operands[i], use.scalars_read, use.vectors_read);
  }
  if (statement.Named({"div_fmas", "branch_vcc"})) {
    Insert(kVccWord, use.scalars_read, use.vectors_read);
  }
  for (const Operand& result : operands.first(results)) {
    Insert(result, use.scalars_written, use.vectors_written);
  }
}

[[noreturn]] void Report(const Kernel& kernel, uint32_t earlier, std::string_view what) {
  const SourceLine& line = kernel.source[earlier];
  throw Fault(FaultKind::kWaitStates, 0,
              std::format("it {} after line {}: {}", what, line.line, line.text));
}

}  // namespace

AluUse::AluUse(std::span<const Statement> statements, const Chip& chip) {
  const Statement& first = statements.front();
  if (first.Named({"s_wait_alu", "s_waitcnt_depctr"})) {
    DescribeWait(first.first_word, *this);
    return;
  }
  is_vector = first.form.starts_with("v_");
  if (!is_vector && (!first.form.starts_with("s_") || first.form.starts_with("s_load"))) {
    finishes_vector_writes = !first.form.starts_with("s_");
    if (first.Named({"buffer_", "s_load"})) {
      finishes_from_scalar_unit.set();
      finishes_from_vector_unit.set();
    }
    return;
  }
  is_nop = first.form == "v_nop";
  is_product = first.Named({"v_wmma"});
  is_slow_transcendental = first.IsTranscendental() && chip.target.starts_with("gfx110");
  is_permlane = first.Named({"v_permlane"});
  compares_into_exec = first.Named({"v_cmpx"});
  for (const Statement& statement : statements) DescribeOperands(statement, *this);
  for (int number = 0; number < kFirstVgpr; ++number) {
    scalar_pairs_read[number] = scalars_read[number] || scalars_read[number ^ 1];
  }
  if (is_vector) return;
  if ((scalars_read & VccBits()).any()) finishes_from_vector_unit |= VccBits();
  if ((scalars_read & ~VccBits()).any()) finishes_from_vector_unit |= ~VccBits();
}

void AluHazards::Issue(const Kernel& kernel, uint32_t pc) {
  const AluUse& use = kernel.code[pc].alu_use;
  if (use.finishes_vector_writes) transcendentals_ = {};
  if (use.is_vector) IssueToVectorUnit(kernel, pc);
  if (kernel.chip.rdna >= 4) UseScalars(kernel, pc);
}

void AluHazards::IssueToVectorUnit(const Kernel& kernel, uint32_t pc) {
  const AluUse& use = kernel.code[pc].alu_use;
  const auto reads_result_of = [&](uint32_t earlier) {
    return (use.vectors_read & kernel.code[earlier].alu_use.vectors_written).any();
  };
  if (use.is_product && product_ && reads_result_of(*product_)) {
    Report(kernel, *product_, "multiplies a WMMA's result with no vector instruction");
  }
  if (use.is_permlane && comparison_) {
    Report(kernel, *comparison_, "permutes lanes with no vector instruction");
  }
  for (const std::optional<Transcendental>& earlier : transcendentals_) {
    if (earlier && now_ - earlier->time <= kTranscendentalDelay && reads_result_of(earlier->pc)) {
      Report(kernel, earlier->pc, "takes a transcendental's result with no s_waitcnt_depctr");
    }
  }
  product_ = use.is_product ? std::optional(pc) : std::nullopt;
  if (!use.is_nop) comparison_ = use.compares_into_exec ? std::optional(pc) : std::nullopt;
  if (use.is_slow_transcendental)
    transcendentals_ = {Transcendental{pc, now_}, transcendentals_[0]};
  ++now_;
}

void AluHazards::UseScalars(const Kernel& kernel, uint32_t pc) {
  const AluUse& use = kernel.code[pc].alu_use;
  from_scalar_unit_ &= ~use.finishes_from_scalar_unit;
  from_vector_unit_ &= ~use.finishes_from_vector_unit;
  if (const Scalars early = use.scalars_read & (from_scalar_unit_ | from_vector_unit_);
      early.any()) {
    int number = 0;
    while (!early[number]) ++number;
    Report(kernel, writers_[number], "takes an SGPR with no s_wait_alu");
  }
  if (use.is_vector) read_by_vector_unit_ |= use.scalar_pairs_read;
  const Scalars written = use.scalars_written & read_by_vector_unit_;
  if (written.none()) return;
  (use.is_vector ? from_vector_unit_ : from_scalar_unit_) |= written;
  // LLVM remembers only the unit that wrote VCC last.
  if ((written & VccBits()).any()) {
    (use.is_vector ? from_scalar_unit_ : from_vector_unit_) &= ~VccBits();
  }
  for (int number = 0; number < kFirstVgpr; ++number) {
    if (written[number]) writers_[number] = pc;
  }
}

}  // namespace jitattn::sim::gcn
