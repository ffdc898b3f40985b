#pragma once

#include "compiler/targets/nvidia/pipes/pipe_plan.h"

namespace jitattn::nvidia {

inline constexpr int kWarpgroupRows = 64;

// How the wgmma routine shares out an SM. After the pipes' buffers comes what the consumers
// exchange.
struct WgmmaPlan : PipePlan {
  WgmmaPlan(const Needs& needs, const Blueprint& choices);

  // Where the consumers pool a left side, which has a row for each of the block's.
  SharedTile ExchangeAt(const tile::Expr& address) const;

  // The columns of the sums in one product. fp8 sums are inexact, so each block's start from zero.
  int sum_chunk;
  int exchanges = 0;  // Buffers, which are used in turn.
  int exchange_offset = 0;
  int row_exchange_offset = 0;

  int launch_registers = 0;
  int producer_registers = 0;
  int consumer_registers = 0;
  int needed_registers = 0;  // An estimate.

 private:
  void LayOutMemory(const Needs& needs);
  void ShareOutRegisters(const Needs& needs);
};

}  // namespace jitattn::nvidia
