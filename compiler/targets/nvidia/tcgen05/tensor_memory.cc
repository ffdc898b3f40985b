#include "compiler/targets/nvidia/tcgen05/tensor_memory.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/tcgen05/blackwell_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {

using tile::Axis;
using tile::Expr;
using tile::Primitives;
using tile::Registers;
using tile::Tile;

tile::Layout RowLayout(const Blueprint& blueprint, Axis axis, int extent) {
  const tile::Layout layout{.lanes = {{Axis::kRow, kWarpLanes, 1}},
                            .warps = {{Axis::kRow, blueprint.warps, kWarpLanes}},
                            .swept = tile::Digit{axis, RoundUp(extent, kColumnGranule), 1}};
  return axis == Axis::kStream ? layout.Unrolled(layout.swept->size) : layout;
}

tile::Sweep RunsOf(const tile::Layout& layout) { return {{0, layout.swept->size}, {32}}; }

Registers PackRow(const Registers& values, DType dtype) {
  const auto pair = [&](size_t i) {
    if (Info(dtype).specials != Specials::kSignNan)
      return ptx::Pack(values[i], values[i + 1], dtype);
    const Expr codes =
        Primitives::Current().Narrow(tile::MakeVector({values[i], values[i + 1]}), dtype);
    return Bitcast(codes, {tile::Scalar::kI16});
  };
  Registers words;
  for (size_t i = 0; i < values.size(); i += tile::kWordBytes / SizeOf(dtype)) {
    const Expr low = pair(i);
    words.push_back(SizeOf(dtype) == 2 ? low
                                       : Bitcast(tile::MakeVector({low, pair(i + 2)}), tile::kI32));
  }
  return words;
}

TensorMemory::TensorMemory(const Tcgen05Plan& plan, const PipeThread& thread)
    : plan_(plan), thread_(thread) {
  If(thread_.is_first(),
     [&] { ptx::InitMbarrier(Mbarrier(finished_), plan_.blueprint.warps + 1); });
}

Expr TensorMemory::IsMultiplier() const {
  return Primitives::Current().WarpIndex() == plan_.blueprint.warps + ptx::kWarpgroupWarps - 1;
}

void TensorMemory::Allocate() {
  If(IsMultiplier(),
     [&] { ptx::AllocateColumns(Mbarrier(address_word_), plan_.allocated_columns()); });
  ptx::FenceBeforeSync();
  ptx::SyncBlock();
  ptx::FenceAfterSync();
  base_ = ptx::Broadcast(ptx::LoadShared(Mbarrier(address_word_), 1)[0]);
}

void TensorMemory::Leave() const { Signal(Mbarrier(finished_)); }

// The multiplier's own arrival keeps the block alive until its earlier ones have landed.
void TensorMemory::Free() const {
  ptx::ArriveAfterProducts(Mbarrier(finished_));
  Await(Mbarrier(finished_), 0);
  ptx::FreeColumns(base_, plan_.allocated_columns());
}

Expr TensorMemory::Address(const Expr& strip, const Expr& column) const {
  return base_ + strip * plan_.strip_columns() + column;
}

Expr TensorMemory::OwnAddress(const Expr& strip, const Expr& column) const {
  const Expr lane = Primitives::Current().WarpIndex() % ptx::kWarpgroupWarps * kWarpLanes;
  return Address(strip, lane << 16) + column;
}

int TensorMemory::Reserve(int count) { return std::exchange(reserved_, reserved_ + count); }

Expr TensorMemory::Mbarrier(const Expr& index) const {
  return thread_.shared + plan_.signals_offset + index * ptx::kMbarrierBytes;
}

void TensorMemory::Signal(const Expr& mbarrier) const {
  ptx::FenceBeforeSync();
  ptx::SyncWarp();
  ptx::IfElected([&] { ptx::Arrive(mbarrier); });
}

void TensorMemory::Await(const Expr& mbarrier, const Expr& parity) const {
  ptx::Wait(mbarrier, parity, thread_.barrier_timeout_ms);
  ptx::FenceAfterSync();
}

Tile TensorMemory::Read(const Expr& address, const tile::Layout& layout) {
  if (!layout.swept) return {layout, ptx::LoadColumns(address, layout.RegisterCount())};
  return {layout, RunsOf(layout), [address](const tile::Step& step) {
            return ptx::LoadColumns(address + step.first, step.count);
          }};
}

void TensorMemory::Write(const Expr& address, const Tile& value) {
  value.sweep().ForEachStep(
      [&](const tile::Step& step) { ptx::StoreColumns(address + step.first, value.At(step)); });
  ptx::WaitForStoredColumns();
}

}  // namespace jitattn::nvidia
