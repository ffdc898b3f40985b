#pragma once

#include "compiler/tile/tile_kind.h"

namespace jitattn {

// Works out where the rows of this block and the next lie, once for all the warps. A row outside
// the range stands for the nearest one inside it.
class AddressChannel final : public tile::Channel {
 public:
  // Each warp has a plane of its own.
  AddressChannel(tile::Stream stream, int planes);

  std::vector<tile::Matrix> Acquire(const tile::Expr& first_row) override;

  // Says that a warp has done one of so many equal parts of its work on this block, and asks for as
  // much of the next. The sources are asked for side by side, each in the order of memory, since a
  // core's prefetcher draws more from two runs of addresses than from one.
  void Progress(int parts) const;

 private:
  void MoveOn(const tile::Expr& next_block) const;
  void AskForARow() const;

  tile::Stream stream_;
  int planes_;
  std::vector<tile::Expr> offsets_;
  tile::Variable asked_{0};
  tile::Variable owed_{0};  // In parts of a row.
};

// This warp's plane of a block.
tile::Matrix OwnPlane(const tile::Matrix& block);

}  // namespace jitattn
