#pragma once

#include <bitset>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/simulator/core/fault.h"
#include "tools/simulator/core/operation.h"
#include "tools/simulator/gcn/chips.h"
#include "tools/simulator/gcn/hazards/alu_hazards.h"
#include "tools/simulator/gcn/hazards/wait_states.h"
#include "tools/simulator/gcn/statement.h"

namespace jitattn::sim::gcn {

struct Wave;
using Operation = BasicOperation<Wave&>;
// A VGPR's own number stands for its lower half. The upper halves follow all the registers.
using RegisterSet = std::bitset<kRegisters + kFirstAgpr - kFirstVgpr>;

// The queues that waits count. Before gfx12 the last two share lgkmcnt, and only the last is out of
// order. RDNA counts stores apart, and no register depends on one, so there they join no queue.
enum class Queue { kVectorMemory, kLds, kScalarMemory, kNone };

struct Instruction {
  Operation run;
  std::string_view category;
  Queue queue = Queue::kNone;
  RegisterSet loaded;  // Filled when it leaves its queue.
  RegisterSet used;    // Its other operands.
  uint32_t smallest_lds_access = 16;
  Timing timing;   // On CDNA.
  AluUse alu_use;  // On RDNA.
};

struct Argument {
  uint32_t offset;
  uint32_t bytes;
  std::string kind;
};

struct Kernel {
  const Chip& chip;
  std::string name;
  std::vector<Instruction> code;
  std::vector<SourceLine> source;         // Each `line` is the instruction's offset in the file.
  std::map<uint32_t, uint32_t> index_at;  // By address.
  RegisterSet registers;                  // That any instruction names.

  std::vector<Argument> arguments;
  uint32_t argument_bytes = 0;
  uint32_t max_threads = 0;

  // From the kernel descriptor.
  uint32_t static_lds_bytes = 0;
  uint32_t private_bytes = 0;
  uint32_t resource_word_2 = 0;
  uint32_t properties = 0;
};

}  // namespace jitattn::sim::gcn
