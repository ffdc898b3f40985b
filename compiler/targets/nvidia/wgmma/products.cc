#include "compiler/targets/nvidia/wgmma/products.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"

namespace jitattn::nvidia {

using tile::Expr;
using tile::Registers;

void StoreSquares(const Registers& packed, const SharedTile& to, const Expr& first_row,
                  const Expr& first_byte) {
  const Expr lane = tile::Primitives::Current().LaneIndex();
  const Expr row = first_row + lane % kFragment;
  const Expr own = lane / kFragment * kChunkBytes;
  for (int square = 0; square < std::ssize(packed) / 4; ++square) {
    const int byte = 2 * kFragment * square;
    const Expr address = first_byte.known() == 0 ? to.Address(row, own, 0, byte)
                                                 : to.Address(row, own + first_byte + byte);
    ptx::StoreMatrices(address, {&packed[4 * square], &packed[4 * square] + 4});
  }
}

Products::Products(const WgmmaPlan& plan, const PipeThread& thread) : plan_(plan), thread_(thread) {
  If(thread_.is_first(), [&] { ptx::InitMbarrier(IdleMbarrier(), 1); });
}

// Within a basic block ptxas hoists a wait above the work that should hide it, and keeps several
// products' sums alive at once. A wait that is already over ends the block, for two instructions.
void Products::EndBasicBlock() const { ptx::Wait(IdleMbarrier(), 1); }

Expr Products::IdleMbarrier() const {
  return thread_.shared + (plan_.shared_bytes - ptx::kMbarrierBytes);
}

Products::Wait Products::Issue(const ptx::Wgmma& shape, int steps,
                               const std::function<Sides(int)>& sides, Registers sums) {
  sums = ptx::FenceWgmma(sums);
  for (int k = 0; k < steps; ++k) {
    const auto [left, right] = sides(k);
    sums = ptx::IssueWgmma(shape, sums, left, right);
  }
  ptx::CommitWgmma();
  // Only a product of two streams has no other work to hide.
  return [this, sums, group = ++committed_, hides = plan_.rings[0].held] {
    if (hides && group == committed_) EndBasicBlock();
    return ptx::WaitForWgmma(committed_ - group, sums);
  };
}

Expr Products::Pool(const Registers& packed) const {
  SharedTile buffer = plan_.ExchangeAt(thread_.shared + plan_.exchange_offset);
  if (plan_.exchanges == 1) {
    SyncConsumers(plan_);
  } else {
    buffer.address = buffer.address + exchange_.stage() * buffer.bytes();
    exchange_.Advance();
  }
  StoreSquares(packed, buffer,
               thread_.strip(plan_) * kWarpgroupRows + thread_.team.member / kWarpLanes * kFragment,
               thread_.slice(plan_) * (buffer.row_bytes / plan_.blueprint.slices));
  ptx::FenceAsyncProxy();
  SyncConsumers(plan_);
  return buffer.address;
}

}  // namespace jitattn::nvidia
