// The dependencies between ALU instructions that RDNA does not check.
//
//   A WMMA multiplies the result of the WMMA before   RDNA3.5 guide 7.9.1, RDNA4 guide 7.12.1
//   A new value of an SGPR that a VALU has read       RDNA4 guide 5.7
//   A transcendental's result, on gfx1100 to gfx1103  LLVM's fixVALUTransUseHazard
//   v_permlane straight after v_cmpx                  LLVM's fixVcmpxPermlaneHazards
//
// The guide does not say that buffer and scalar memory instructions finish the writes to SGPRs, or
// that a scalar read finishes a VALU's. LLVM's AMDGPUWaitSGPRHazards relies on both.

#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <optional>
#include <span>

#include "tools/simulator/gcn/chips.h"
#include "tools/simulator/gcn/statement.h"

namespace jitattn::sim::gcn {

struct Kernel;

// What those rules need to know of an instruction.
struct AluUse {
  using Scalars = std::bitset<kFirstVgpr>;
  using Vectors = std::bitset<kFirstAgpr - kFirstVgpr>;

  AluUse() = default;
  // Of one statement, or of the two that issue together.
  AluUse(std::span<const Statement> statements, const Chip& chip);

  bool is_vector = false;
  bool is_nop = false;
  bool is_product = false;
  bool is_slow_transcendental = false;
  bool is_permlane = false;
  bool compares_into_exec = false;
  Scalars scalars_read;
  Scalars scalar_pairs_read;
  Scalars scalars_written;
  Vectors vectors_read;  // Of a product, only its factors.
  Vectors vectors_written;

  // The writes that are over once it has issued.
  bool finishes_vector_writes = false;
  Scalars finishes_from_scalar_unit;
  Scalars finishes_from_vector_unit;
};

// One wave's unfinished writes.
class AluHazards {
 public:
  // Faults if the instruction comes too soon.
  void Issue(const Kernel& kernel, uint32_t pc);

 private:
  struct Transcendental {
    uint32_t pc;
    int64_t time;  // In vector instructions.
  };

  void IssueToVectorUnit(const Kernel& kernel, uint32_t pc);
  void UseScalars(const Kernel& kernel, uint32_t pc);

  int64_t now_ = 0;
  std::optional<uint32_t> product_;  // If it is the latest vector instruction.
  std::optional<uint32_t> comparison_;
  std::array<std::optional<Transcendental>, 2> transcendentals_;  // The latest first.
  AluUse::Scalars read_by_vector_unit_;
  AluUse::Scalars from_scalar_unit_;
  AluUse::Scalars from_vector_unit_;
  std::array<uint32_t, kFirstVgpr> writers_{};
};

}  // namespace jitattn::sim::gcn
