#include "compiler/targets/nvidia/pipes/copier.h"

#include "compiler/targets/nvidia/chips.h"

namespace jitattn::nvidia {

using tile::Expr;
using tile::Matrix;

void Copier::Sync() const {
  ptx::SyncWarp();
  if (plan_.copiers > kWarpLanes) ptx::Sync(kProducerBarrier, plan_.copiers);
}

void Copier::Publish(const Expr& mbarrier) const {
  ptx::FenceAsyncProxy();
  Sync();
  IfLeader([&] { ptx::Arrive(mbarrier); });
}

void Copier::Copy(const Matrix& block, const Expr& buffer, const Expr& mbarrier) const {
  const int strips = ring_.held ? plan_.strips : 1;
  const auto each_strip = [&](const std::function<void(const SharedTile&, const Matrix&)>& fill) {
    tile::For({0, strips}, 1, [&](const Expr& strip) {
      fill(ring_.ArrivingAt(buffer + strip * ring_.stride),
           ring_.held ? BlockOf(block, strip * ring_.rows, ring_.rows) : block);
    });
  };
  if (ring_.conversion == PipePlan::Conversion::kDecodes) {
    // The same threads decode it, after a barrier that orders any plain stores too.
    Fill(ring_.StoredAt(buffer), block, plan_.aligned, team());
    return ptx::ArriveAfterCopies(mbarrier);
  }
  if (ring_.copy != PipePlan::Copy::kTma) {
    const bool lands_later = ring_.copy == PipePlan::Copy::kAsync;
    Sync();
    each_strip(
        [&](const SharedTile& to, const Matrix& from) { to.Fill(from, lands_later, team()); });
    if (lands_later) return ptx::ArriveAfterCopies(mbarrier);
    ptx::FenceAsyncProxy();
    return ptx::Arrive(mbarrier);
  }

  const auto by_threads = [&] {
    Sync();
    each_strip([&](const SharedTile& to, const Matrix& from) { to.FillInALoop(from, team()); });
    ptx::CommitCopies();
    ptx::WaitForCopies(0);
    Publish(mbarrier);
  };
  const auto by_tma = [&] {
    const SharedTile to = ring_.ArrivingAt(buffer);
    const tile::Place& at = block.place;
    ptx::ArriveExpecting(mbarrier, strips * to.bytes());
    for (int row = 0; row < strips * to.rows; row += ring_.box_rows) {
      const int start = row / to.rows * ring_.stride + row % to.rows * to.panel_bytes();
      for (int byte = 0; byte < to.row_bytes; byte += to.panel_bytes()) {
        ptx::LoadBox(buffer + (start + byte * to.rows), thread_.MapOf(*plan_.BoxOf(block.name)),
                     {byte / SizeOf(to.dtype), at.row + row, at.plane, at.batch}, mbarrier);
      }
    }
  };
  If(ring_.zeroes_tail ? block.rows.end < strips * ring_.rows : tile::Bool(false), by_threads,
     [&] { IfLeader(by_tma); });
}

}  // namespace jitattn::nvidia
