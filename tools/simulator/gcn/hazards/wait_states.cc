#include "tools/simulator/gcn/hazards/wait_states.h"

#include <algorithm>
#include <format>
#include <initializer_list>
#include <span>

#include "tools/simulator/gcn/kernel.h"

namespace jitattn::sim::gcn {
namespace {

constexpr Operand kVccPair{Operand::Kind::kRegister, kVcc, 2};
constexpr Operand kM0Word{Operand::Kind::kRegister, kM0, 1};

class Rules {
 public:
  Rules(const Statement& statement, const Chip& chip)
      : statement_(statement), operands_(statement.operands), cdna_(chip.cdna) {}

  Timing Apply(bool loads) {
    if (operands_.empty()) return timing_;
    if (statement_.opcode == "s_nop") {
      timing_.wait_states += operands_[0].integer % 16;
    } else if (statement_.opcode.starts_with("s_")) {
      if (operands_[0].first == kM0 && !Named({"cmp"})) Leave(Event::kScalarWrite, kM0Word);
    } else if (Named({"v_mfma"})) {
      Matrix();
    } else if (statement_.opcode.starts_with("v_")) {
      Vector();
    } else {
      Memory(loads);
    }
    return timing_;
  }

 private:
  bool Named(std::initializer_list<std::string_view> parts) const {
    return statement_.Named(parts);
  }
  bool Says(std::string_view text) const { return statement_.text.find(text) != std::string::npos; }

  void Leave(Event event, const Operand& operand) {
    timing_.stamps.push_back({event, operand.first, operand.count});
  }
  void Need(Event event, const Operand& operand, int wait_states, std::string_view what,
            bool is_forwarded = false) {
    if (operand.count == 0) return;
    timing_.needs.push_back(
        {{event, operand.first, operand.count}, wait_states, what, is_forwarded});
  }
  void NeedProduct(const Operand& operand) {
    if (!operand.is_vector()) return;
    Need(Event::kMatrixWrite, operand, cdna_ >= 4 ? 4 : 3, "an MFMA's result");
    Need(Event::kF32MatrixWrite, operand, cdna_ >= 3 ? 2 : 3, "an MFMA's result");
  }

  // A 32x32 product takes 8 passes and a 16x16 one 4, or twice that on CDNA2, in f32 and at the
  // greatest depth of fp8. The guides call a product of f32 an SGEMM, and give it rows of its own.
  void Matrix() {
    const bool is_f32 = statement_.form.ends_with("f32");
    timing_.passes =
        (Named({"32x32"}) ? 8 : 4) * (cdna_ == 2 || is_f32 || Named({"f8f6f4"}) ? 2 : 1);
    for (const Operand& source : operands_.subspan(1)) {
      Need(Event::kVectorWrite, source, 2, "a VALU's result, in an MFMA");
    }
    NeedProduct(operands_[1]);
    NeedProduct(operands_[2]);
    Need(Event::kMatrixWrite, operands_[3], is_f32 ? std::min(cdna_ - 2, 1) : cdna_ - 2,
         "a part of an MFMA's result, as SrcC",
         /*is_forwarded=*/true);
    if (is_f32 || cdna_ < 4) {
      Need(Event::kF32MatrixWrite, operands_[3], 0, "a part of an MFMA's result, as SrcC",
           /*is_forwarded=*/true);
    }
    Leave(is_f32 ? Event::kF32MatrixWrite : Event::kMatrixWrite, operands_[0]);
    if (!is_f32 || cdna_ == 2) Leave(Event::kAddendRead, operands_[3]);
  }

  void Vector() {
    const bool swaps = Named({"swap"});
    const size_t results = statement_.ResultCount();
    const bool is_transcendental = statement_.IsTranscendental();
    const bool makes_fp8 = Named({"8_f32"});
    // A carry is forwarded at once.
    const size_t end = operands_.size() - (Named({"v_addc", "v_subb", "v_cndmask"}) ? 1 : 0);
    const size_t begin = swaps || makes_fp8 || Named({"v_fmac", "v_mac"}) ? 0 : results;
    for (const Operand& source : operands_.subspan(begin, end - begin)) {
      VectorSource(source, is_transcendental);
    }
    if (Named({"v_readlane", "v_writelane"})) {
      Need(Event::kVectorWrite, operands_[2], 4, "a VALU's SGPR, to select a lane");
    }
    if (Says("_dpp ")) Need(Event::kVectorWrite, operands_[results], 2, "a VALU's result, by DPP");
    if (Named({"v_div_fmas"})) Need(Event::kVectorWrite, kVccPair, 4, "a VALU's VCC");
    // The guides ask for a wait between the two halves of a conversion to fp8. Triton leaves none.
    for (const Operand& result : operands_.first(results)) {
      Overwrite(result, cdna_ >= 3 ? 2 : 1);
      Leave(Event::kVectorWrite, result);
    }
    if (is_transcendental) Leave(Event::kTranscendentalWrite, operands_[0]);
    if (Says("dst_sel:BYTE") || Says("dst_sel:WORD") ||
        (makes_fp8 && Says("1]") && Says("op_sel"))) {
      Leave(Event::kShiftedWrite, operands_[0]);
    }
  }

  void VectorSource(const Operand& source, bool is_transcendental) {
    NeedProduct(source);
    if (cdna_ < 3) return;
    if (source.is_scalar()) return Need(Event::kVectorWrite, source, 2, "a VALU's SGPR, in a VALU");
    Need(Event::kShiftedWrite, source, 1, "a result that SDWA or op_sel shifted");
    if (!is_transcendental)
      Need(Event::kTranscendentalWrite, source, 1, "a transcendental's result");
    if (Named({"v_readlane", "v_readfirstlane", "v_permlane"})) {
      Need(Event::kVectorWrite, source, Named({"v_permlane"}) ? 2 : 1,
           "a VALU's result, across lanes");
    }
  }

  void Overwrite(const Operand& result, int after_a_store) {
    if (!result.is_vector()) return;
    NeedProduct(result);
    // The CDNA2 guide asks for four more, which LLVM's kernels, such as Triton's, do not leave.
    Need(Event::kAddendRead, result, -1, "an MFMA's SrcC, to overwrite it");
    if (after_a_store > 0)
      Need(Event::kStoreRead, result, after_a_store, "a wide store's data, to overwrite it");
  }

  void Memory(bool loads) {
    // A load's data cannot arrive before a store has read its own.
    if (loads) Overwrite(operands_[0], /*after_a_store=*/0);
    for (const Operand& source : operands_.subspan(loads ? 1 : 0)) {
      NeedProduct(source);
      if (source.is_scalar()) Need(Event::kVectorWrite, source, 5, "a VALU's SGPR, in an address");
    }
    if (Named({"_lds_"}) || Says(" lds")) Need(Event::kScalarWrite, kM0Word, 1, "M0");
    const bool is_buffer = Named({"buffer_"});
    if (Named({"store_dwordx3", "store_dwordx4"}) && !(is_buffer && operands_.back().is_scalar())) {
      Leave(Event::kStoreRead, operands_[is_buffer ? 0 : 1]);
    }
  }

  const Statement& statement_;
  std::span<const Operand> operands_;
  int cdna_;
  Timing timing_;
};

}  // namespace

Timing TimingOf(const Statement& statement, const Chip& chip, bool loads) {
  return Rules(statement, chip).Apply(loads);
}

void Scoreboard::Issue(const Kernel& kernel, uint32_t pc) {
  const Timing& timing = kernel.code[pc].timing;
  for (const Timing::Need& need : timing.needs) {
    if (now_ >= latest_[static_cast<size_t>(need.after.event)] + need.wait_states) continue;
    for (const Entry& entry : std::span(EntriesOf(need.after), need.after.count)) {
      if (now_ >= entry.ready + need.wait_states) continue;
      const Timing& earlier = kernel.code[entry.pc].timing;
      if (need.is_forwarded && earlier.passes == timing.passes && earlier.stamps[0] == need.after) {
        break;
      }
      const SourceLine& line = kernel.source[entry.pc];
      throw Fault(FaultKind::kWaitStates, 0,
                  std::format("it takes {} after {} of {} wait states from line {}: {}", need.what,
                              now_ - entry.ready + earlier.passes,
                              earlier.passes + need.wait_states, line.line, line.text));
    }
  }
  now_ += timing.wait_states;
  for (const Timing::Stamp& stamp : timing.stamps) {
    std::fill_n(EntriesOf(stamp), stamp.count, Entry{now_ + timing.passes, pc});
    int64_t& latest = latest_[static_cast<size_t>(stamp.event)];
    latest = std::max(latest, now_ + timing.passes);
  }
}

}  // namespace jitattn::sim::gcn
