#include "compiler/targets/nvidia/mma/mma_tiles.h"

#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/mma/copy_ring.h"
#include "compiler/targets/nvidia/mma/sides.h"
#include "compiler/targets/nvidia/ptx.h"

namespace jitattn::nvidia {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Primitives;
using tile::Registers;
using tile::Tile;

MmaTiles::MmaTiles(const MmaPlan& plan, const Blueprint& blueprint, const Expr& shared,
                   const Team& block)
    : plan_(plan),
      blueprint_(blueprint),
      shared_(shared),
      block_(block),
      strip_(blueprint, shared + plan.ring_bytes),
      fragments_(blueprint.warp_rows() / kFragment) {}

const Arithmetic& MmaTiles::ArithmeticOf(Axis axis) const {
  return plan_.streams[axis == Axis::kColumn ? 1 : 0];
}

tile::Layout MmaTiles::ProductLayout(Axis axis, int extent) const {
  const int slices = blueprint_.slices;
  const Arithmetic& arithmetic = ArithmeticOf(axis);
  const int granule = arithmetic.granule();
  tile::Layout layout = AccumulatorLayout(blueprint_, axis, extent);
  layout.warps = {{axis, slices, axis == Axis::kStream ? 0 : granule},
                  {Axis::kRow, blueprint_.warps / slices, blueprint_.warp_rows()}};
  if (axis == Axis::kStream) return layout;
  // Of fp8, one instruction has a square's even columns and the other its odd ones.
  const bool alternate = IsFp8(arithmetic.staged);
  layout.registers = {{axis, 2, alternate ? 2 : 1},
                      {Axis::kRow, 2, 8},
                      {axis, 2, alternate ? 1 : 8},
                      {axis, granule / kFragment, kFragment},
                      {axis, arithmetic.Padded(extent) / granule / slices, granule * slices},
                      {Axis::kRow, fragments_, kFragment}};
  layout.lanes[0].stride = alternate ? 4 : 2;
  return layout;
}

SharedTile MmaTiles::StripBuffer(int offset, const Matrix& matrix, DType dtype) const {
  SharedTile buffer(shared_ + offset, blueprint_.warp_rows(),
                    ArithmeticOf(matrix.column_axis).Padded(matrix.MostColumns()), dtype);
  buffer.address = buffer.address + strip_.index() * buffer.bytes();
  return buffer;
}

Matrix MmaTiles::StripRows(const Matrix& matrix) const {
  return BlockOf(matrix, strip_.index() * blueprint_.warp_rows(), blueprint_.warp_rows());
}

Tile MmaTiles::LoadOperand(const Matrix& matrix) {
  const SharedTile buffer =
      StripBuffer((blueprint_.stages - 1) * plan_.stage_bytes, matrix, plan_.held);
  buffer.Fill(StripRows(matrix), plan_.aligned, strip_.team(Primitives::Current().LaneIndex()));
  ptx::CommitCopies();
  ptx::WaitForCopies(0);
  strip_.Sync();
  const Registers held = Hold(ArithmeticOf(matrix.column_axis), buffer);
  // TMA is next to write this buffer.
  if (plan_.boxes) ptx::FenceAsyncProxy();
  // Only Mma looks inside, so the layout is just a count.
  return {tile::Layout{.registers = {{matrix.column_axis, static_cast<int>(held.size()), 1}}},
          held};
}

void MmaTiles::Store(const Tile& tile, const Matrix& matrix) {
  if (!plan_.stages_output || matrix.dtype == DType::kF32) return Scatter(tile, matrix);
  const SharedTile buffer = StripBuffer(0, matrix, matrix.dtype);
  // Other warps may still be reading the ring.
  ptx::SyncBlock();
  StoreAccumulator(tile, buffer, 0, /*converts_fp8=*/false,
                   strip_.slice() * ArithmeticOf(matrix.column_axis).granule());
  strip_.Sync();
  buffer.Drain(StripRows(matrix), strip_.team(ptx::LaneAfresh()));
}

// The diagonal of left x right^T, a square at a time.
Tile MmaTiles::RowDots(const Matrix& left, const Matrix& right) {
  const Arithmetic& arithmetic = ArithmeticOf(Axis::kColumn);
  if (!arithmetic.splits()) return TileKind::RowDots(left, right);
  const tile::Layout layout = ProductLayout(Axis::kColumn, left.MostColumns());
  const Expr lane = Primitives::Current().LaneIndex();
  const Expr row = lane / 4;
  Registers dots;
  for (int fragment = 0; fragment < fragments_; ++fragment) {
    const auto side = [&](const Matrix& matrix, bool is_left) {
      const Expr first = Tile::Origin(layout, Axis::kRow) + fragment * kFragment;
      return FloatsFromGlobal(arithmetic, matrix, first, strip_.slice(), is_left);
    };
    const Registers square = MultiplyOverColumns(arithmetic, side(left, true), side(right, false));
    // Rows r and r + 8 meet their own columns in lane r / 2 of their quad.
    for (const int even : {0, 6}) {
      dots.push_back(
          ptx::Shuffle(Select(row % 2 == 0, square[even], square[even + 1]), row * 4 + row / 2));
    }
  }
  return {layout.Without(Axis::kColumn), strip_.SumOfSlices(dots)};
}

std::unique_ptr<tile::Channel> MmaTiles::Open(const tile::Stream& stream) {
  tile::Stream staged = stream;
  staged.nested = plan_.nested;
  return std::make_unique<CopyRing>(staged,
                                    CopyRing::Shape{shared_, blueprint_.stages, plan_.stage_bytes,
                                                    plan_.streams, plan_.aligned, plan_.boxes},
                                    block_);
}

void MmaTiles::Settle() {
  ptx::WaitForCopies(0);
  ptx::SyncBlock();
}

tile::PendingTile MmaTiles::Mma(const Tile& left, const Matrix& right,
                                const std::optional<Tile>& addend) {
  Arithmetic arithmetic = ArithmeticOf(right.column_axis);
  arithmetic.swapped = std::ranges::count(plan_.held_names, right.name) > 0;
  const SharedTile staged = arithmetic.Staging(right.data, right, blueprint_.block_k);
  if (left.layout().Has(right.row_axis)) {
    const Tile weights = plan_.weight_gain == 1 ? left : left * plan_.weight_gain;
    return Tile(ProductLayout(right.column_axis, right.MostColumns()),
                MultiplySides(arithmetic, AccumulatorSide(arithmetic, weights, fragments_),
                              RightSide(arithmetic, staged, Depth::kRowsOfAnAccumulator),
                              addend ? std::optional(addend->At()) : std::nullopt));
  }
  const Registers held = left.At();
  const Registers part = MultiplyOverColumns(arithmetic, HeldSide(arithmetic, held, fragments_),
                                             RightSide(arithmetic, staged, Depth::kColumns));
  const Tile product(ProductLayout(right.row_axis, staged.rows),
                     strip_.SumOfSlices(Unscaled(held, fragments_, part)));
  return addend ? *addend + product : product;
}

tile::PendingTile MmaTiles::Product(const Matrix& left, const Matrix& right, const Tile& addend) {
  const Arithmetic& arithmetic = ArithmeticOf(right.column_axis);
  const auto staged = [&](const Matrix& side) {
    return arithmetic.Staging(side.data, side, blueprint_.block_k);
  };
  const auto depth = [](const Matrix& side) {
    return side.staged_transposed() ? Depth::kColumns : Depth::kRows;
  };
  const Side a = StagedLeftSide(staged(left), depth(left), strip_.index() * blueprint_.warp_rows(),
                                fragments_);
  const Side b = RightSide(arithmetic, staged(right), depth(right));
  return Tile(addend.layout(), MultiplySides(arithmetic, a, b, addend.At()));
}

}  // namespace jitattn::nvidia
