#pragma once

#include <optional>
#include <vector>

#include "compiler/contract/needs.h"
#include "compiler/targets/nvidia/shared_tile.h"

namespace jitattn::nvidia {

inline constexpr int kWarpgroupRows = 64;

// How the wgmma routine shares out an SM. Shared memory holds, in order: a buffer for each strip of
// the results, which is the first held operand's unless there is an outbox; those of held operands;
// the stages of each stream; what the consumers exchange; and the mbarriers.
struct WgmmaPlan {
  WgmmaPlan(const Needs& needs, const Blueprint& choices);

  // How an input leaves global memory.
  enum class Copy : uint8_t {
    kTma,
    kAsync,      // By cp.async, since each row has to be looked up.
    kRegisters,  // Its rows are strided or unaligned, or only arithmetic can widen it.
  };
  // What the producer then does with it, from one buffer to another.
  enum class Conversion : uint8_t {
    kNone,
    kTransposes,  // An fp8 wgmma wants both sides to run along the depth.
    kWidens,      // From fp8 to 16 bits.
    kDecodes,     // From StoredRows.
  };

  // The buffers of one input.
  struct Ring {
    SharedTile At(const tile::Expr& address) const;
    SharedTile ArrivingAt(const tile::Expr& address) const;
    StoredRows StoredAt(const tile::Expr& address) const {
      return {address, rows, input.format, input.width};
    }

    MatrixNeed input;
    bool held = false;
    bool nested = false;  // It has no buffers, and reads the first columns of the ring before it.
    bool shared = false;  // It is that ring.
    Copy copy = Copy::kTma;
    Conversion conversion = Conversion::kNone;
    // TMA cannot stop at a matrix's end, and what follows may be NaN. So where a product sums over
    // the rows, the last block comes by cp.async.
    bool zeroes_tail = false;
    int numbers = 0;  // For each row. They follow its stage's tile.

    DType dtype = DType::kNone;  // As the products read it.
    int rows = 0;
    int box_rows = 0;
    int column_parts = 1;  // Consumers that each take a part of its columns.
    int stages = 1;
    int offset = 0;
    int stride = 0;           // From stage to stage, or from one strip to the next.
    int arriving_offset = 0;  // Of two stages, if there is a conversion.
    int arriving_stride = 0;
    int first_mbarrier = 0;
  };

  const Ring& RingOf(std::string_view name) const;
  // The place of an input or a result among LaunchShape::boxes, if it is one.
  std::optional<int> BoxOf(std::string_view name) const;
  // Whether a result passes through shared memory, and whether TMA then takes it from there.
  bool Stages(const MatrixNeed& result) const;
  bool StoresByTma(const MatrixNeed& result) const;
  SharedTile ResultAt(const tile::Expr& address, const MatrixNeed& result) const;
  // Where the consumers pool a left side, which has a row for each of the block's.
  SharedTile ExchangeAt(const tile::Expr& address) const;

  Blueprint blueprint;
  std::vector<MatrixNeed> results;
  bool aligned;
  int consumers;
  int strips;  // Of 64 rows. Slices share one.
  bool fp8;
  DType left_dtype;
  // The columns of the sums in one product. fp8 sums are inexact, so each block's start from zero.
  int sum_chunk;
  // The producer's threads that copy: one, a warp, or all of them.
  int copiers = 1;
  // A relay's product is shared out by its columns, unless there are rows enough for each consumer.
  int relay_parts;

  int strip_bytes = 0;  // Of the results' buffers.
  std::vector<Ring> rings;
  int exchanges = 0;  // Buffers, which are used in turn.
  int exchange_offset = 0;
  int row_exchange_offset = 0;
  int spare_mbarrier = 0;  // From here on they are a relay's or a mailbox's.
  int mbarrier_offset = 0;
  int shared_bytes = 0;

  int launch_registers = 0;
  int producer_registers = 0;
  int consumer_registers = 0;
  int needed_registers = 0;  // An estimate.

 private:
  Ring RingFor(const Needs& needs, const MatrixNeed& input, bool held, size_t place) const;
  void LayOutMemory(const Needs& needs);
  void ShareOutRegisters(const Needs& needs);
};

}  // namespace jitattn::nvidia
