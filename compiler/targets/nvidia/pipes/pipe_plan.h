#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/contract/kernel_image.h"
#include "compiler/contract/needs.h"
#include "compiler/targets/nvidia/shared_tile.h"

namespace jitattn::nvidia {

inline constexpr int kWidest = 256;  // Both for a TMA box and for a product.

// What a routine decides of its pipes.
struct PipeStyle {
  int strip_rows;
  int most_copiers;
  bool transposes_fp8;  // Its fp8 products want both sides to run along the depth.
  bool overlaps;        // A block may be acquired before the last one is released.
  // The arrivals that free a buffer.
  int stream_releases;
  int held_releases;
  // A relay's product is shared out by its columns, unless there are rows enough for each consumer.
  int relay_parts = 1;
};

// How a routine with a producer uses shared memory. That holds, in order: a buffer for each strip
// of the results, which is the first held operand's unless there is an outbox; those of held
// operands; the stages of each stream; whatever the routine adds; and the mbarriers.
struct PipePlan : PipeStyle {
  PipePlan(const Needs& needs, const Blueprint& choices, const PipeStyle& style);

  // How an input leaves global memory.
  enum class Copy : uint8_t {
    kTma,
    kAsync,      // By cp.async, since each row has to be looked up.
    kRegisters,  // Its rows are strided or unaligned, or only arithmetic can widen it.
  };
  // What the producer then does with it, from one buffer to another.
  enum class Conversion : uint8_t {
    kNone,
    kTransposes,
    kWidens,   // From fp8 to 16 bits.
    kDecodes,  // From StoredRows.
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
  // The result that a matrix is part of, if it passes through.
  const MatrixNeed* StagedResult(const tile::Matrix& matrix) const;
  SharedTile ResultAt(const tile::Expr& address, const MatrixNeed& result) const;
  // A block that a pipe has given out.
  SharedTile Staged(const tile::Matrix& block) const;

  std::optional<std::string> WhyIllegal(const Needs& needs) const;
  // Its memory and boxes.
  LaunchShape Shape(const Needs& needs) const;
  bool widens() const;

  Blueprint blueprint;
  std::vector<MatrixNeed> results;
  bool aligned;
  int consumers;  // Warpgroups.
  int strips;     // Slices share one.
  bool fp8;
  DType left_dtype;
  // The producer's threads that copy: one, a warp, or the most that there are.
  int copiers = 1;

  int strip_bytes = 0;  // Of the results' buffers.
  std::vector<Ring> rings;
  int spare_mbarrier = 0;  // From here on they are a relay's or a mailbox's.
  int mbarrier_offset = 0;
  int shared_bytes = 0;

 protected:
  // So that a swizzle starts anew after them.
  static int Whole(int bytes);
  // A routine lays out the rings, takes its own bytes, and ends with the mbarriers.
  void LayOutRings(const Needs& needs);
  int Take(int bytes) { return std::exchange(shared_bytes, shared_bytes + bytes); }
  void LayOutMbarriers();

 private:
  Ring RingFor(const Needs& needs, const MatrixNeed& input, bool held, size_t place) const;
};

}  // namespace jitattn::nvidia
