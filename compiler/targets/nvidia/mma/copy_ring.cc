#include "compiler/targets/nvidia/mma/copy_ring.h"

#include "compiler/targets/nvidia/ptx.h"

namespace jitattn::nvidia {

using tile::Expr;
using tile::Matrix;

CopyRing::CopyRing(tile::Stream stream, const Shape& shape, const Team& team)
    : stream_(std::move(stream)),
      shape_(shape),
      team_(team),
      next_(0),
      free_((shape.stages - 1) * shape.stage_bytes) {
  for (int stage = 0; stage < shape.stages - 1; ++stage) {
    Fetch(stream_.Ahead(stream_.rows.begin, stage), stage * shape.stage_bytes);
  }
}

std::vector<SharedTile> CopyRing::Stage(const Expr& offset) const {
  std::vector<SharedTile> tiles;
  Expr address = shape_.address + offset;
  for (size_t i = 0; i < stream_.sources.size(); ++i) {
    tiles.push_back(shape_.sources[i].Staging(stream_.nested ? shape_.address + offset : address,
                                              stream_.sources[i], stream_.block));
    address = address + tiles.back().bytes();
  }
  return tiles;
}

void CopyRing::Fetch(const Expr& first_row, const Expr& offset) const {
  If(first_row < stream_.rows.end, [&] {
    const std::vector<SharedTile> tiles = Stage(offset);
    for (size_t i = 0; i < tiles.size() - (stream_.nested ? 1 : 0); ++i) {
      tiles[i].Fill(BlockOf(stream_.sources[i], first_row, stream_.block).AsStaged(),
                    shape_.aligned, team_);
    }
  });
  // Even an empty group, so that every wait counts the same.
  ptx::CommitCopies();
}

std::vector<Matrix> CopyRing::Acquire(const Expr& first_row) {
  ptx::WaitForCopies(std::max(shape_.stages - 2, 0));
  ptx::SyncBlock();
  Fetch(stream_.Ahead(first_row, shape_.stages - 1), free_.Get());
  if (shape_.stages == 1) {
    ptx::WaitForCopies(0);
    ptx::SyncBlock();
  }

  const Expr offset = next_.Get();
  free_.Set(offset);
  next_.Set(
      Select(offset == (shape_.stages - 1) * shape_.stage_bytes, 0, offset + shape_.stage_bytes));
  const std::vector<SharedTile> tiles = Stage(offset);
  std::vector<Matrix> blocks;
  for (size_t i = 0; i < tiles.size(); ++i) {
    blocks.push_back(BlockOf(stream_.sources[i], first_row, stream_.block));
    blocks.back().data = tiles[i].address;
    blocks.back().dtype = tiles[i].dtype;
  }
  return blocks;
}

}  // namespace jitattn::nvidia
