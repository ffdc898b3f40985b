#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "tools/simulator/gcn/kernel.h"

namespace jitattn::sim::gcn {

// Refuses an opcode, an operand or a modifier that is not simulated.
// There are two statements if the instruction is a VOPD.
Instruction Decode(std::span<Statement> statements, const Chip& chip);

// By opcode. Each family of instructions adds its own.
using Decoders = std::map<std::string, std::function<Instruction(Statement&, const Chip&)>>;

void AddScalar(Decoders& decoders);
void AddControl(Decoders& decoders);
void AddIntegers(Decoders& decoders);
void AddFloats(Decoders& decoders);
void AddConversions(Decoders& decoders);
void AddCrossLane(Decoders& decoders);
void AddMatrix(Decoders& decoders);
void AddLds(Decoders& decoders);
void AddMemory(Decoders& decoders);
void AddAtomics(Decoders& decoders);

// An instruction that fills its first operand some time after it is issued.
Instruction Load(Operation run, Queue queue, const Statement& statement,
                 std::string_view category = "load");

}  // namespace jitattn::sim::gcn
