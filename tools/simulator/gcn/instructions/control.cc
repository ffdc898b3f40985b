// Branches, waits and barriers.

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

using u32 = uint32_t;

constexpr size_t kAny = SIZE_MAX;

void Jump(Wave& wave, u32 address) {
  const std::map<u32, u32>& index_at = wave.block.kernel.index_at;
  const auto found = index_at.find(address);
  wave.next_pc = found != index_at.end() ? found->second : UINT32_MAX;
  ++wave.jumps;
}

void AddBranches(Decoders& decoders) {
  using Condition = bool (*)(const Wave&);
  for (const auto& [name, holds] : std::map<std::string, Condition>{
           {"s_branch", [](const Wave&) { return true; }},
           {"s_cbranch_scc0", [](const Wave& wave) { return !wave.scc; }},
           {"s_cbranch_scc1", [](const Wave& wave) { return wave.scc; }},
           {"s_cbranch_vccz",
            [](const Wave& wave) { return (wave.Pair(kVcc) & wave.all_lanes) == 0; }},
           {"s_cbranch_vccnz",
            [](const Wave& wave) { return (wave.Pair(kVcc) & wave.all_lanes) != 0; }},
           {"s_cbranch_execz", [](const Wave& wave) { return wave.exec() == 0; }},
           {"s_cbranch_execnz", [](const Wave& wave) { return wave.exec() != 0; }}}) {
    decoders[name] = [holds](Statement& statement, const Chip&) -> Instruction {
      statement.ExpectOperands(1);
      const u32 to =
          statement.next_address + 4 * static_cast<int16_t>(statement.operands[0].integer);
      return {[=](Wave& wave) {
                if (holds(wave)) Jump(wave, to);
              },
              "control"};
    };
  }
  decoders["s_getpc_b64"] = [](Statement& statement, const Chip&) -> Instruction {
    return {[result = statement.operands.at(0), next = statement.next_address](Wave& wave) {
              wave.SetScalar(result, next);
            },
            "control"};
  };
  decoders["s_setpc_b64"] = [](Statement& statement, const Chip&) -> Instruction {
    return {[to = statement.operands.at(0)](Wave& wave) { Jump(wave, wave.Scalar(to)); },
            "control"};
  };
}

// Until no more than so many of each kind are left. Scalar loads finish in any order, so only a
// count of 0 says anything of them.
Instruction Wait(size_t vector_memory, size_t lds, size_t scalar_memory) {
  return {[=](Wave& wave) {
            wave.waits.Drain(wave, Queue::kVectorMemory, vector_memory);
            wave.waits.Drain(wave, Queue::kLds, lds);
            if (scalar_memory == 0) wave.waits.Drain(wave, Queue::kScalarMemory, 0);
          },
          "barrier"};
}

Instruction WaitForNamedCounters(Statement& statement, const Chip& chip) {
  if (chip.rdna >= 4) statement.Refuse("RDNA4 has a wait for each counter");
  const auto count = [&](const std::string& counter) -> size_t {
    return statement.modifiers.contains(counter) ? statement.TakeInteger(counter) : kAny;
  };
  count("expcnt");
  const size_t others = count("lgkmcnt");
  return Wait(count("vmcnt"), others, others);
}

// Section 5.6 of the RDNA3 guide, and 5.7 of the RDNA4 guide.
void AddWaits(Decoders& decoders) {
  decoders["s_waitcnt"] = WaitForNamedCounters;
  for (const auto& [name, make] : std::map<std::string, Instruction (*)(size_t)>{
           {"s_wait_loadcnt", [](size_t count) { return Wait(count, kAny, kAny); }},
           {"s_wait_dscnt", [](size_t count) { return Wait(kAny, count, kAny); }},
           {"s_wait_kmcnt", [](size_t count) { return Wait(kAny, kAny, count); }},
           {"s_wait_loadcnt_dscnt", [](size_t both) { return Wait(both >> 8, both & 0xff, kAny); }},
           {"s_wait_storecnt_dscnt", [](size_t both) { return Wait(kAny, both & 0xff, kAny); }}}) {
    decoders[name] = [make](Statement& statement, const Chip&) {
      return make(statement.first_word & 0xffff);
    };
  }
  for (const char* name : {"s_waitcnt_vscnt", "s_wait_storecnt", "s_wait_samplecnt",
                           "s_wait_bvhcnt", "s_wait_expcnt"}) {
    decoders[name] = [](Statement&, const Chip&) { return Wait(kAny, kAny, kAny); };
  }
}

void Signal(Wave& wave) {
  if (std::exchange(wave.has_signalled, true)) {
    throw Fault(FaultKind::kIllegalOperand, 0, "the wave has not waited since its last signal");
  }
  wave.waits.Publish(wave.index, wave.block.barrier);
}

void AwaitOthers(Wave& wave) {
  if (!std::exchange(wave.has_signalled, false)) {
    throw Fault(FaultKind::kDeadlock, 0, "the wave waits at a barrier that it has not signalled");
  }
  wave.state = Wave::State::kAtBarrier;
}

// A wave that has ended counts as having arrived.
void End(Wave& wave) {
  wave.waits.Drain(wave, Queue::kLds, 0);
  Signal(wave);
  wave.state = Wave::State::kEnded;
}

// A barrier only counts arrivals, wherever they are. RDNA4 splits it in two (section 5.6), and
// orders only what came before the signal.
void AddBarriers(Decoders& decoders) {
  decoders["s_barrier"] = [](Statement&, const Chip&) -> Instruction {
    return {[](Wave& wave) {
              Signal(wave);
              AwaitOthers(wave);
            },
            "barrier"};
  };
  for (const auto& [name, half] :
       {std::pair{"s_barrier_signal", Signal}, {"s_barrier_wait", AwaitOthers}}) {
    decoders[name] = [half](Statement& statement, const Chip&) -> Instruction {
      if (static_cast<int16_t>(statement.operands.at(0).integer) != -1) {
        statement.Refuse("only the block's own barrier is simulated");
      }
      return {[half](Wave& wave) { half(wave); }, "barrier"};
    };
  }
  decoders["s_endpgm"] = [](Statement&, const Chip&) -> Instruction {
    return {[](Wave& wave) { End(wave); }, "control"};
  };
}

Instruction SetMode(Statement& statement, const Chip& /*chip*/) {
  if (statement.text.find("_MODE, 23, 1)") == std::string::npos) {
    statement.Refuse("only MODE.FP16_OVFL is simulated");
  }
  return {
      [on = statement.operands.at(1).integer != 0](Wave& wave) { wave.saturates_conversions = on; },
      "control"};
}

// These change only when instructions issue. The hazard checks see those that matter to them.
Instruction Hint(Statement& statement, const Chip& /*chip*/) {
  statement.modifiers.clear();
  return {[](Wave&) {}, "control"};
}

Instruction SendMessage(Statement& statement, const Chip& chip) {
  if (statement.text.find("MSG_DEALLOC_VGPRS") == std::string::npos) {
    statement.Refuse("the message is not simulated");
  }
  return Hint(statement, chip);
}

}  // namespace

void AddControl(Decoders& decoders) {
  AddBranches(decoders);
  AddWaits(decoders);
  AddBarriers(decoders);
  decoders["s_setreg_imm32_b32"] = SetMode;
  decoders["s_sendmsg"] = SendMessage;
  for (const char* name : {"s_nop", "v_nop", "s_setprio", "s_sleep", "s_clause", "s_delay_alu",
                           "s_wait_alu", "s_waitcnt_depctr", "s_set_inst_prefetch_distance"}) {
    decoders[name] = Hint;
  }
}

}  // namespace jitattn::sim::gcn
