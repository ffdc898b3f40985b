#include "compiler/targets/nvidia/wgmma/wgmma_relay.h"

#include "compiler/targets/nvidia/fragments.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Axis;
using tile::Expr;
using tile::kWordBytes;
using tile::Matrix;
using tile::Registers;
using tile::Tile;

// Each strip of kRelayedRows totals lies as a warp's registers do, so that one instruction reaches
// 512 adjacent bytes. This visits each four of a lane's registers, if the totals have its strip.
void ForEachChunk(const Matrix& totals, const tile::Layout& layout,
                  const std::function<void(const Expr& address, int first_register)>& visit) {
  static_assert(kRelayedRows == kFragment);
  tile::Primitives& target = tile::Primitives::Current();
  const Axis axis = layout.lanes[0].axis;
  const Expr row = layout.Origin(Axis::kRow, target.WarpIndex(), 0);
  const Expr word =
      row * totals.row_stride + layout.Origin(axis, target.WarpIndex(), 0) * kRelayedRows;
  const Expr mine = Advance(totals.data, word * kWordBytes + target.LaneIndex() * kChunkBytes);
  If(row < totals.rows.end, [&] {
    for (int i = 0; i < layout.RegisterCount(); i += 4)
      visit(Advance(mine, layout.OffsetOf(i)[axis] * kRelayedRows * kWordBytes), i);
  });
}

}  // namespace

WgmmaRelay::WgmmaRelay(const WgmmaPlan& plan, const PipeThread& thread, Products& products)
    : plan_(plan), thread_(thread), products_(products) {
  If(thread_.is_first(), [&] {
    ptx::InitMbarrier(Admitted(), 1);
    ptx::InitMbarrier(Added(), plan_.blueprint.warps);
  });
}

Expr WgmmaRelay::TakeTicket(const Expr& counter) {
  const Expr slot = thread_.Mbarrier(plan_, plan_.spare_mbarrier + 4);
  If(thread_.is_first(),
     [&] { ptx::StoreShared(slot, {tile::Primitives::Current().Increment(counter)}); });
  ptx::SyncBlock();
  return ptx::Broadcast(ptx::LoadShared(slot, 1)[0]);
}

tile::PendingTile WgmmaRelay::Multiply(const Tile& operand, const Matrix& held) {
  const Registers packed = operand.At();
  SharedTile left = plan_.ExchangeAt(packed.size() == 1 ? packed[0] : products_.Pool(packed));
  const WgmmaPlan::Ring& ring = plan_.RingOf(held.name);
  SharedTile right = ring.At(thread_.shared + ring.offset);
  const bool by_columns = plan_.relay_parts > 1;
  (by_columns ? right : left) =
      (by_columns ? right : left).Slice(thread_.warpgroup, plan_.consumers);

  const int columns = right.row_bytes / 2;
  constexpr int kStepsInAStrip = kWarpgroupRows / kFragment;
  const auto sides = [&](int k) -> Products::Sides {
    ptx::Descriptor strip = DescriptorAt(right, true, k % kStepsInAStrip);
    strip.fields += k / kStepsInAStrip * ring.stride / 16;
    return {DescriptorAt(left, true, k), strip};
  };
  const Products::Wait wait = products_.Issue({columns, left.dtype, right.dtype, true, true},
                                              plan_.strips * kStepsInAStrip, sides, {});
  tile::Layout layout = AccumulatorLayout(plan_.blueprint, Axis::kDepth, columns);
  layout.warps = {{Axis::kRow, ptx::kWarpgroupWarps, kFragment},
                  by_columns ? tile::Digit{Axis::kDepth, plan_.consumers, columns}
                             : tile::Digit{Axis::kRow, plan_.consumers, kWarpgroupRows}};
  return tile::PendingTile([layout, wait] { return Tile(layout, wait()); });
}

void WgmmaRelay::Add(const Tile& product) {
  const Registers x = product.At();
  ptx::Wait(Admitted(), turn_.parity(), thread_.barrier_timeout_ms);
  const std::vector<Expr> note = ptx::LoadSharedChunk(Note());
  const int columns = RoundUp(plan_.rings[0].input.width, kRelayedColumns);
  const Matrix totals{.data = ptx::PointerFrom(note[0], note[1]),
                      .rows = {0, note[2]},
                      .row_stride = columns,
                      .column_stride = 1};
  ForEachChunk(totals, product.layout(), [&](const Expr& address, int i) {
    ptx::AddChunk(address, std::span(x).subspan(i).first<4>());
  });
  ArriveAsAWarp(Added());
  turn_.Advance();
}

Tile WgmmaRelay::Read(const Matrix& totals, const tile::Layout& layout) {
  const std::vector<tile::Variable> values = tile::MakeVariables(layout.RegisterCount(), 0.0F);
  ForEachChunk(totals, layout, [&](const Expr& address, int i) {
    const Expr chunk = Load({tile::Scalar::kF32, 4}, address, kChunkBytes);
    for (int lane = 0; lane < 4; ++lane) values[i + lane].Set(Lane(chunk, lane));
  });
  return {layout, ValuesOf(values)};
}

void WgmmaRelay::AwaitCount(const Expr& counter, const Expr& least) {
  tile::While([&] { return ptx::LoadAcquiring(counter) < least; }, [] {});
}

void WgmmaRelay::Admit(const Matrix& totals) {
  const std::vector<Expr> address = ptx::WordsOf(totals.data);
  ptx::StoreShared(Note(), {address[0], address[1], totals.rows.end, totals.rows.end});
  ptx::Arrive(Admitted());
  ptx::Wait(Added(), turn_.parity(), thread_.barrier_timeout_ms);
  turn_.Advance();
}

void WgmmaRelay::PublishCount(const Expr& counter, const Expr& count) {
  ptx::StoreReleasing(counter, count);
}

}  // namespace jitattn::nvidia
