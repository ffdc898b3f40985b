#include "compiler/targets/nvidia/fragments.h"

#include "compiler/targets/nvidia/ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {

using tile::Axis;
using tile::Expr;
using tile::Primitives;
using tile::Registers;
using tile::Tile;

tile::Layout AccumulatorLayout(const Blueprint& blueprint, Axis axis, int extent) {
  return {.registers = {{axis, 2, 1},
                        {Axis::kRow, 2, 8},
                        {axis, RoundUp(extent, kFragment) / 8, 8},
                        {Axis::kRow, blueprint.warp_rows() / kFragment, kFragment}},
          .lanes = {{axis, 4, 2}, {Axis::kRow, 8, 1}},
          .warps = {{Axis::kRow, blueprint.warps, blueprint.warp_rows()}}};
}

Registers OperandRegisters(const Tile& left, DType dtype) {
  Registers values = left.At();
  if (!values[0].type().is_float()) return values;
  Registers packed;
  if (IsFp8(dtype)) {
    // A register takes a row's pair from each of two neighbouring fragments of 8 columns.
    for (size_t square = 0; square < values.size(); square += 8) {
      for (const size_t i : {square, square + 2}) {
        const Expr low = ptx::Pack(values[i], values[i + 1], dtype);
        const Expr high = ptx::Pack(values[i + 4], values[i + 5], dtype);
        packed.push_back(Bitcast(tile::MakeVector({low, high}), tile::kI32));
      }
    }
    return packed;
  }
  for (size_t i = 0; i < values.size(); i += 2)
    packed.push_back(ptx::Pack(values[i], values[i + 1], dtype));
  return packed;
}

void StoreAccumulator(const Tile& tile, const SharedTile& to, const Expr& first_row,
                      bool converts_fp8, const Expr& first_column) {
  Primitives& target = Primitives::Current();
  const Axis axis = tile.layout().lanes[0].axis;
  const int size = SizeOf(to.dtype);
  const Expr row = first_row + tile.layout().Origin(Axis::kRow, 0, target.LaneIndex());
  const Expr byte = (first_column + tile.layout().Origin(axis, 0, target.LaneIndex())) * size;
  const Registers values = tile.At();
  for (size_t i = 0; i < values.size(); ++i) {
    const tile::Position offset = tile.layout().OffsetOf(i);
    if (offset[axis] % 2 != 0) continue;
    tile::Position beside = offset;
    ++beside[axis];
    const size_t next = tile.layout().RegisterAt(beside);
    const auto code = [&](size_t n) {
      return ZeroExtend(target.Narrow(values[n], to.dtype), tile::Scalar::kI32);
    };
    const bool native =
        size == 2 || (converts_fp8 && Info(to.dtype).specials != Specials::kSignNan);
    const Expr pair = native ? ptx::Pack(values[i], values[next], to.dtype)
                             : Cast(code(i) | code(next) << 8, tile::Scalar::kI16);
    ptx::StoreShared(to.Address(row, byte, offset[Axis::kRow], offset[axis] * size), {pair});
  }
}

}  // namespace jitattn::nvidia
