#pragma once

#include "compiler/targets/nvidia/pipes/pipe_thread.h"

namespace jitattn::nvidia {

// Fills a CopyRing's stages by TMA. The block's first thread starts each copy, and every thread
// waits for the stage's mbarrier.
class BoxLoader {
 public:
  struct Shape {
    int mbarrier_offset;
    int first_box;  // That of the first stream, among LaunchShape::boxes.
    int barrier_timeout_ms;
  };

  // For the whole block, and once in a kernel.
  BoxLoader(const Shape& shape, int stages);

  // Blocks are awaited in the order in which they are fetched.
  void Fetch(const std::vector<SharedTile>& buffers, const std::vector<tile::Matrix>& blocks) const;
  void Await() const;

 private:
  tile::Expr Mbarrier(const tile::Expr& stage) const;

  const Shape shape_;
  const PipeThread thread_;
  const Cursor fetched_;
  const Cursor awaited_;
};

}  // namespace jitattn::nvidia
