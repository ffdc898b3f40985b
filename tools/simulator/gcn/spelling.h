#pragma once

#include "tools/simulator/gcn/chips.h"
#include "tools/simulator/gcn/statement.h"

namespace jitattn::sim::gcn {

// RDNA has new names for many of CDNA's instructions, and leaves some operands unsaid. This gives
// a statement the opcode and the operands that the decoders know.
void Respell(Statement& statement, const Chip& chip);

}  // namespace jitattn::sim::gcn
