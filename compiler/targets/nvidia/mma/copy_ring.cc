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
  if (shape.boxes) boxes_.emplace(*shape.boxes, shape.stages);
  for (int stage = 0; stage < shape.stages - 1; ++stage) {
    Fetch(stream_.Ahead(stream_.rows.begin, stage), stage * shape.stage_bytes);
  }
}

std::vector<CopyRing::Buffers> CopyRing::Stage(const Expr& offset) const {
  std::vector<Buffers> buffers;
  Expr arriving = shape_.address + offset;
  Expr decoded = shape_.address + shape_.stages * shape_.stage_bytes;
  for (size_t i = 0; i < stream_.sources.size(); ++i) {
    const Matrix& source = stream_.sources[i];
    const Arithmetic& arithmetic = shape_.sources[i];
    if (stream_.nested && i > 0) {
      buffers.push_back({arithmetic.Staging(buffers[0].tile.address, source, stream_.block)});
      continue;
    }
    Expr& next = arithmetic.decodes ? decoded : arriving;
    Buffers& own = buffers.emplace_back(Buffers{arithmetic.Staging(next, source, stream_.block)});
    next = next + own.tile.bytes();
    if (!arithmetic.decodes) continue;
    own.stored.emplace(arriving, stream_.block, source.format(), source.MostColumns());
    arriving = arriving + own.stored->bytes();
  }
  return buffers;
}

void CopyRing::Fetch(const Expr& first_row, const Expr& offset) const {
  If(first_row < stream_.rows.end, [&] {
    const std::vector<Buffers> buffers = Stage(offset);
    if (boxes_) {
      const auto block = [&](int i) {
        return BlockOf(stream_.sources[i], first_row, stream_.block);
      };
      return boxes_->Fetch({buffers[0].tile, buffers[1].tile}, {block(0), block(1)});
    }
    for (size_t i = 0; i < buffers.size() - (stream_.nested ? 1 : 0); ++i) {
      const auto& [tile, stored] = buffers[i];
      const Matrix block = BlockOf(stream_.sources[i], first_row, stream_.block).AsStaged();
      stored ? Fill(*stored, block, shape_.aligned, team_)
             : tile.Fill(block, shape_.aligned, team_);
    }
  });
  // Even an empty group, so that every wait counts the same.
  if (!boxes_) ptx::CommitCopies();
}

std::vector<Matrix> CopyRing::Acquire(const Expr& first_row) {
  boxes_ ? boxes_->Await() : ptx::WaitForCopies(std::max(shape_.stages - 2, 0));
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
  const std::vector<Buffers> buffers = Stage(offset);
  std::vector<Matrix> blocks;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto& [tile, stored] = buffers[i];
    if (stored) tile.Decode(*stored, team_);
    blocks.push_back(
        BlockOf(stream_.sources[i], first_row, stream_.block).StagedAt(tile.address, tile.dtype));
  }
  if (buffers.front().stored || buffers.back().stored) ptx::SyncBlock();
  return blocks;
}

}  // namespace jitattn::nvidia
