#pragma once

#include <array>

#include "compiler/targets/nvidia/mma/arithmetic.h"
#include "compiler/targets/nvidia/mma/box_loader.h"
#include "compiler/tile/tile_kind.h"

namespace jitattn::nvidia {

// A channel of cp.async stages, with one barrier for each block. That barrier says both that this
// block has landed and that the last one is finished with, so its stage is refilled at once. A
// stream that has to be decoded takes a second barrier.
//
// The last stage is not written before the first Acquire.
class CopyRing final : public tile::Channel {
 public:
  struct Shape {
    tile::Expr address;
    int stages;
    int stage_bytes;
    std::array<Arithmetic, 2> sources;
    bool aligned;
    std::optional<BoxLoader::Shape> boxes;  // For TMA in place of cp.async.
  };

  // Starts fetching the first blocks.
  CopyRing(tile::Stream stream, const Shape& shape, const Team& team);

  // Each matrix's `data` is the address of a SharedTile.
  std::vector<tile::Matrix> Acquire(const tile::Expr& first_row) override;

 private:
  struct Buffers {
    SharedTile tile;
    std::optional<StoredRows> stored;  // If the tile is decoded from these.
  };

  std::vector<Buffers> Stage(const tile::Expr& offset) const;
  void Fetch(const tile::Expr& first_row, const tile::Expr& offset) const;

  tile::Stream stream_;
  Shape shape_;
  Team team_;
  std::optional<BoxLoader> boxes_;
  tile::Variable next_;  // The offset of the stage that the next Acquire returns.
  tile::Variable free_;  // And of the one that it refills.
};

}  // namespace jitattn::nvidia
