#include "compiler/targets/nvidia/pipes/traffic.h"

#include "compiler/targets/nvidia/chips.h"

namespace jitattn::nvidia {

using tile::Expr;
using tile::Matrix;
using Role = tile::SpecializedTiles::Role;

void Traffic::OpenAnyMailbox(int takers) {
  if (plan_.blueprint.queue != 0 && plan_.blueprint.persistent != 0)
    mailbox_.emplace(thread_.Mbarrier(plan_, plan_.spare_mbarrier), thread_, takers);
}

void Traffic::Produce(const Role& role) {
  producer_threads_ = std::max(plan_.copiers, role.kind == Role::Kind::kProducer ? 1 : kWarpLanes);
  If(thread_.team.member < producer_threads_, role.body);
  producer_threads_ = 0;
}

Expr Traffic::Agree(const std::function<Expr()>& choose) const {
  return producer_threads_ > 0 ? mailbox_->Post(choose, producer_threads_) : mailbox_->Take();
}

SharedTile Traffic::StripOf(const MatrixNeed& result) const {
  return plan_.ResultAt(thread_.shared + thread_.strip(plan_) * plan_.strip_bytes, result);
}

void Traffic::SendOut(const SharedTile& strip, const MatrixNeed& result, const Matrix& to) const {
  const Matrix rows = BlockOf(to, thread_.strip(plan_) * plan_.strip_rows, plan_.strip_rows);
  if (plan_.StoresByTma(result)) return StoreByTma(strip, rows);
  const int threads = plan_.blueprint.slices * ptx::kWarpgroupThreads;
  strip.Drain(rows, {thread_.slice(plan_) * ptx::kWarpgroupThreads + MemberAfresh(), threads});
}

// TMA drops the rows past the last.
void Traffic::StoreByTma(const SharedTile& from, const Matrix& to) const {
  If((MemberAfresh() == 0) & (thread_.slice(plan_) == 0), [&] {
    const tile::Place& at = to.place;
    for (int byte = 0; byte < from.row_bytes; byte += from.panel_bytes()) {
      ptx::StoreBox(from.address + byte * from.rows, thread_.MapOf(*plan_.BoxOf(to.name)),
                    {byte / SizeOf(from.dtype), at.row, at.plane, at.batch});
    }
    ptx::WaitForStoredBoxes();
  });
}

}  // namespace jitattn::nvidia
