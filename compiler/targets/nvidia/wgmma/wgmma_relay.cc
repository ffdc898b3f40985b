#include "compiler/targets/nvidia/wgmma/wgmma_relay.h"

#include "compiler/targets/nvidia/fragments.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Registers;
using tile::Tile;

// Where one lane's four elements of 16 columns lie, and which of its registers they are.
struct Quad {
  Expr address;
  std::array<int, 4> registers;
};

// For each of a lane's two rows that the totals have.
void ForEachRow(const Matrix& totals, const tile::Layout& layout,
                const std::function<void(const std::vector<Quad>&)>& visit) {
  const Axis axis = layout.lanes[0].axis;
  const Expr row = Tile::Origin(layout, Axis::kRow);
  const Matrix mine = totals.At(row, PlaceInQuads(Tile::Origin(layout, axis)));
  for (const int half : {0, 1}) {
    If(row < totals.rows.end - 8 * half, [&] {
      std::vector<Quad> quads;
      for (int first = 0; first < layout.Extent(axis); first += kFragment) {
        const int i = first / 2 + 2 * half;
        quads.push_back({mine.Address(8 * half, first), {i, i + 1, i + 4, i + 5}});
      }
      visit(quads);
    });
  }
}

}  // namespace

WgmmaRelay::WgmmaRelay(const WgmmaPlan& plan, const WgmmaThread& thread, Products& products)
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
  ForEachRow(totals, product.layout(), [&](const std::vector<Quad>& quads) {
    for (const auto& [address, at] : quads)
      ptx::AddChunk(address, std::array{x[at[0]], x[at[1]], x[at[2]], x[at[3]]});
  });
  ArriveAsAWarp(Added());
  turn_.Advance();
}

Tile WgmmaRelay::Read(const Matrix& totals, const tile::Layout& layout) {
  const std::vector<tile::Variable> values = tile::MakeVariables(layout.RegisterCount(), 0.0F);
  ForEachRow(totals, layout, [&](const std::vector<Quad>& quads) {
    for (const auto& [address, at] : quads) {
      const Expr chunk = Load({tile::Scalar::kF32, 4}, address, kChunkBytes);
      for (int i = 0; i < 4; ++i) values[at[i]].Set(Lane(chunk, i));
    }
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
