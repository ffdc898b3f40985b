#include "tools/simulator/gcn/decoder.h"

#include "tools/simulator/gcn/spelling.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

void Insert(RegisterSet& set, const Operand& operand) {
  for (int number = operand.first; number < operand.first + operand.count; ++number) {
    if (operand.part != Operand::Part::kHighHalf) set.set(number);
    if (operand.part != Operand::Part::kLowHalf && number >= kFirstVgpr && number < kFirstAgpr) {
      set.set(kRegisters + number - kFirstVgpr);
    }
  }
}

Instruction DecodeOne(Statement& statement, const Chip& chip) {
  static const Decoders& decoders = *[] {
    auto* all = new Decoders;
    for (const auto add : {AddScalar, AddControl, AddIntegers, AddFloats, AddConversions,
                           AddCrossLane, AddMatrix, AddLds, AddMemory, AddAtomics}) {
      add(*all);
    }
    return all;
  }();
  Respell(statement, chip);
  const auto found = decoders.find(statement.opcode);
  if (found == decoders.end()) statement.Refuse("the opcode is not simulated");
  Instruction instruction = found->second(statement, chip);
  if (!statement.modifiers.empty()) {
    statement.Refuse(statement.modifiers.begin()->first + " is not simulated");
  }
  for (size_t i = instruction.loaded.any() ? 1 : 0; i < statement.operands.size(); ++i) {
    Insert(instruction.used, statement.operands[i]);
  }
  return instruction;
}

// Both read their sources before either writes.
Instruction Together(Instruction first, int first_result, Instruction second) {
  return {.run =
              [x = std::move(first.run), y = std::move(second.run), first_result](Wave& wave) {
                Row other = wave.Vector(first_result);
                x(wave);
                std::swap(other, wave.Vector(first_result));
                y(wave);
                wave.Vector(first_result) = other;
              },
          .category = first.category,
          .used = first.used | second.used};
}

}  // namespace

Instruction Load(Operation run, Queue queue, const Statement& statement,
                 std::string_view category) {
  Instruction instruction{std::move(run), category, queue};
  Insert(instruction.loaded, statement.operands.at(0));
  return instruction;
}

Instruction Decode(std::span<Statement> statements, const Chip& chip) {
  Statement& first = statements.front();
  Instruction instruction = DecodeOne(first, chip);
  if (statements.size() > 1) {
    instruction =
        Together(std::move(instruction), first.operands[0].first, DecodeOne(statements[1], chip));
  }
  if (chip.rdna > 0) {
    instruction.alu_use = AluUse(statements, chip);
  } else {
    instruction.timing = TimingOf(first, chip, instruction.loaded.any());
  }
  return instruction;
}

}  // namespace jitattn::sim::gcn
