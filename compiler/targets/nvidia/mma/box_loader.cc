#include "compiler/targets/nvidia/mma/box_loader.h"

namespace jitattn::nvidia {

using tile::Expr;

BoxLoader::BoxLoader(const Shape& shape, int stages)
    : shape_(shape),
      thread_(PipeThread::Current(shape.barrier_timeout_ms)),
      fetched_(stages),
      awaited_(stages) {
  If(thread_.is_first(), [&] {
    for (int stage = 0; stage < stages; ++stage) ptx::InitMbarrier(Mbarrier(stage), 1);
  });
  ptx::FenceAsyncProxy();
  ptx::SyncBlock();
}

Expr BoxLoader::Mbarrier(const Expr& stage) const {
  return thread_.shared + shape_.mbarrier_offset + stage * ptx::kMbarrierBytes;
}

void BoxLoader::Fetch(const std::vector<SharedTile>& buffers,
                      const std::vector<tile::Matrix>& blocks) const {
  const Expr mbarrier = Mbarrier(fetched_.stage());
  fetched_.Advance();
  If(thread_.is_first(), [&] {
    int bytes = 0;
    for (const SharedTile& buffer : buffers) bytes += buffer.bytes();
    ptx::ArriveExpecting(mbarrier, bytes);
    for (int i = 0; i < std::ssize(buffers); ++i) {
      const SharedTile& to = buffers[i];
      const tile::Place& at = blocks[i].place;
      for (int byte = 0; byte < to.row_bytes; byte += to.panel_bytes()) {
        ptx::LoadBox(to.address + byte * to.rows, thread_.MapOf(shape_.first_box + i),
                     {byte / SizeOf(to.dtype), at.row, at.plane, at.batch}, mbarrier);
      }
    }
  });
}

void BoxLoader::Await() const {
  ptx::Wait(Mbarrier(awaited_.stage()), awaited_.parity(), shape_.barrier_timeout_ms);
  awaited_.Advance();
}

}  // namespace jitattn::nvidia
