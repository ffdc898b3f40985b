#include "tools/simulator/core/fault.h"

#include <format>

namespace jitattn::sim {
namespace {

std::string_view Name(FaultKind kind) {
  switch (kind) {
    case FaultKind::kOutOfBounds:
      return "out-of-bounds";
    case FaultKind::kMisaligned:
      return "misaligned";
    case FaultKind::kReadOnly:
      return "read-only";
    case FaultKind::kRace:
      return "race";
    case FaultKind::kUnfinishedCopy:
      return "unfinished-copy";
    case FaultKind::kUnfinishedProduct:
      return "unfinished-product";
    case FaultKind::kUnfinishedLoad:
      return "unfinished-load";
    case FaultKind::kUnfinishedStore:
      return "unfinished-store";
    case FaultKind::kUninitialized:
      return "uninitialised";
    case FaultKind::kLeak:
      return "leak";
    case FaultKind::kWaitStates:
      return "wait-states";
    case FaultKind::kMissingFence:
      return "missing-fence";
    case FaultKind::kDivergence:
      return "divergence";
    case FaultKind::kDeadlock:
      return "deadlock";
    case FaultKind::kIllegalOperand:
      return "illegal-operand";
    case FaultKind::kTrap:
      return "trap";
  }
  return "unknown";
}

}  // namespace

Fault Fault::At(const SourceLine& instruction, Dim3 block, Dim3 thread) const {
  return {kind_, lane_,
          std::format("{}: {}\n  at line {}: {}\n  in block ({}, {}, {}), thread ({}, {}, {})",
                      Name(kind_), what(), instruction.line, instruction.text, block[0], block[1],
                      block[2], thread[0], thread[1], thread[2])};
}

void ThrowAccessFault(FaultKind kind, const BadAccess& access, std::string_view remark) {
  throw Fault(
      kind, access.lane,
      std::format("{} of {} bytes at {} address {:#x}{}{}", access.is_write ? "write" : "read",
                  access.bytes, access.space, access.address, remark.empty() ? "" : "; ", remark));
}

void ThrowRangeFault(const BadAccess& access, uint64_t begin, uint64_t end) {
  if (access.address % access.bytes != 0) ThrowAccessFault(FaultKind::kMisaligned, access);
  ThrowAccessFault(FaultKind::kOutOfBounds, access,
                   std::format("the valid range is [{:#x}, {:#x})", begin, end));
}

}  // namespace jitattn::sim
