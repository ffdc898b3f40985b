#include "compiler/targets/nvidia/wgmma/wgmma_tiles.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/error.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::PendingTile;
using tile::Registers;
using tile::Tile;

// Weights are at most 1 and e4m3 reaches 448, so this keeps 8 more binades of small ones.
constexpr float kFp8WeightScale = 256;

}  // namespace

WgmmaTiles::WgmmaTiles(const WgmmaPlan& plan, const PipeThread& thread)
    : plan_(plan), thread_(thread) {
  if (plan_.blueprint.relay != 0) relay_.emplace(plan_, thread_, products_);
  traffic_.OpenAnyMailbox(plan_.blueprint.warps);
  ptx::FenceAsyncProxy();
  ptx::SyncBlock();
}

tile::Layout WgmmaTiles::ProductLayout(Axis axis, int extent) const {
  const int slices = plan_.blueprint.slices;
  const int each = RoundUp(CeilDiv(extent, slices), kFragment);
  tile::Layout layout = AccumulatorLayout(plan_.blueprint, axis, each);
  if (slices > 1)
    layout.warps = {{Axis::kRow, ptx::kWarpgroupWarps, kFragment}, {axis, slices, each}};
  return layout;
}

Expr WgmmaTiles::StripOf(const Expr& warp) const {
  return plan_.blueprint.slices > 1 ? warp % ptx::kWarpgroupWarps : warp;
}

// The values are those of a lane's two rows, and are the same in each lane of a quad.
std::vector<Registers> WgmmaTiles::FromEachSlice(const Registers& values) {
  const int bytes = tile::kF32.bytes();
  const auto at = [&, stage = row_exchange_.stage()](const Expr& slice, int half) {
    const Expr row = thread_.team.member / 4 * 2 + half;
    return thread_.shared + plan_.row_exchange_offset +
           ((stage * plan_.consumers + slice) * kWarpgroupRows + row) * bytes;
  };
  If(thread_.team.member % 4 == 0, [&] {
    for (const int half : {0, 1}) ptx::StoreShared(at(thread_.warpgroup, half), {values.at(half)});
  });
  SyncStrip();
  std::vector<Registers> slices(plan_.blueprint.slices);
  for (int slice = 0; slice < std::ssize(slices); ++slice) {
    for (const int half : {0, 1})
      slices[slice].push_back(Bitcast(ptx::LoadShared(at(slice, half), 1)[0], tile::kF32));
  }
  row_exchange_.Advance();
  return slices;
}

void WgmmaTiles::Specialize(std::span<const Role> roles) {
  const Expr& member = thread_.team.member;
  const auto play_role = [&](const Role& role) {
    switch (role.kind) {
      case Role::Kind::kProducer:
      case Role::Kind::kVotingProducer:
        return traffic_.Produce(role);
      case Role::Kind::kMultiplier:
        Fail(Fault::kInternal, "these consumers start their own products");
      case Role::Kind::kUsher:
        return If(member == kWarpLanes, role.body);
      case Role::Kind::kConsumer:
        return role.body();
    }
  };
  const auto play = [&](bool consumes) {
    // A lone consumer has all the registers that it can use from the start.
    if (plan_.consumers > 1) {
      ptx::SetRegisterLimit(consumes ? plan_.consumer_registers : plan_.producer_registers,
                            /*grows=*/consumes);
    }
    // The last consumer hands the first its opening turn.
    if (consumes) If(thread_.warpgroup == plan_.consumers - 1, [&] { PassTurn(); });
    for (const Role& role : roles) {
      if ((role.kind == Role::Kind::kConsumer) == consumes) play_role(role);
    }
  };
  If(thread_.warpgroup == plan_.consumers, [&] { play(false); }, [&] { play(true); });
}

void WgmmaTiles::TakeTurn() {
  if (plan_.blueprint.turns == 0) return;
  ptx::Sync(thread_.warpgroup + kFirstTurnBarrier, 2 * ptx::kWarpgroupThreads);
}

void WgmmaTiles::PassTurn() {
  if (plan_.blueprint.turns == 0) return;
  ptx::ArriveWithoutWaiting((thread_.warpgroup + 1) % plan_.consumers + kFirstTurnBarrier,
                            2 * ptx::kWarpgroupThreads);
}

void WgmmaTiles::SyncStrip() const {
  // A relay's product reads every strip.
  if (plan_.blueprint.slices > 1 || relay_) return SyncConsumers(plan_);
  ptx::Sync(thread_.warpgroup + kFirstConsumerBarrier, ptx::kWarpgroupThreads);
}

void WgmmaTiles::Store(const Tile& tile, const Matrix& matrix) {
  const MatrixNeed* result = plan_.StagedResult(matrix);
  if (result == nullptr) return Scatter(tile, matrix);
  if (result->home == MatrixNeed::Home::kDirectory) return StoreByWarps(tile, matrix);
  const SharedTile strip = traffic_.StripOf(*result);
  // The other warps may still be multiplying the held operand, or storing another result.
  SyncStrip();
  const SharedTile own = strip.Slice(thread_.slice(plan_), plan_.blueprint.slices);
  const Expr first_row = MemberAfresh() / kWarpLanes * kFragment;
  if (IsFp8(own.dtype)) {
    StoreAccumulator(tile, own, first_row, /*converts_fp8=*/true);
  } else {
    StoreSquares(OperandRegisters(tile, own.dtype), own, first_row, 0);
  }
  ptx::FenceAsyncProxy();
  SyncStrip();
  traffic_.SendOut(strip, *result, matrix);
}

void WgmmaTiles::StoreByWarps(const Tile& tile, const Matrix& matrix) const {
  tile::Primitives& target = tile::Primitives::Current();
  SharedTile buffer(thread_.shared, kFragment, matrix.width, matrix.dtype);
  buffer.address = buffer.address + target.WarpIndex() * buffer.bytes();
  ptx::SyncWarp();
  StoreAccumulator(tile, buffer, 0, /*converts_fp8=*/false);
  ptx::SyncWarp();
  buffer.Drain(BlockOf(matrix, target.WarpIndex() * kFragment, kFragment),
               {target.LaneIndex(), kWarpLanes});
}

Tile WgmmaTiles::AsOperand(const Tile& weights) {
  if (!weights.At()[0].type().is_float()) return weights;
  Registers packed = plan_.fp8 ? OperandRegisters(weights * kFp8WeightScale, DType::kE4M3)
                               : OperandRegisters(weights, plan_.left_dtype);
  if (plan_.blueprint.slices > 1) packed = {products_.Pool(packed)};
  // Only the products look inside, so the layout is just a count.
  return {tile::Layout{.registers = {{Axis::kStream, static_cast<int>(packed.size()), 1}}}, packed};
}

PendingTile WgmmaTiles::Multiply(const Matrix& left, const Matrix& right) {
  const SharedTile a = plan_.Staged(left);
  SharedTile b = plan_.Staged(right);
  const int columns = b.rows / plan_.blueprint.slices;
  b.address = b.address + thread_.slice(plan_) * (columns * b.panel_bytes());
  const auto sides = [&](int k) -> Products::Sides {
    return {DescriptorAt(a, false, k), DescriptorAt(b, false, k)};
  };
  const int steps = CeilDiv(*right.columns.end.known() * SizeOf(b.dtype), 2 * kFragment);
  return PendingTile(
      [wait = products_.Issue({columns, a.dtype, b.dtype, false}, steps, sides, {}),
       layout = ProductLayout(right.row_axis, b.rows)] { return Tile(layout, wait()); });
}

PendingTile WgmmaTiles::Product(const Matrix& left, const Matrix& right, const Tile& addend) {
  const int depth = plan_.blueprint.block_k;
  SharedTile a = SharedTile::Staging(left.data, left, depth, left.dtype);
  const SharedTile b = SharedTile::Staging(right.data, right, depth, right.dtype);
  // A consumer's 64 rows are either rows of each panel, or one whole panel.
  a.address = a.address + thread_.warpgroup * (a.panel_bytes() *
                                               (left.staged_transposed() ? kWarpgroupRows : depth));
  const ptx::Wgmma shape{right.width, a.dtype, b.dtype, !right.staged_transposed(),
                         !left.staged_transposed()};
  const auto sides = [&](int k) -> Products::Sides {
    return {DescriptorAt(a, shape.transposes_left, k), DescriptorAt(b, shape.transposes_right, k)};
  };
  return PendingTile([wait = products_.Issue(shape, depth / kFragment, sides, addend.At()),
                      layout = addend.layout()] { return Tile(layout, wait()); });
}

Products::Wait WgmmaTiles::Issue(const Registers& left, const Matrix& right, int first, int columns,
                                 const Registers& sums) {
  const int depth = plan_.blueprint.block_k;
  const bool by_rows = right.row_axis == Axis::kStream;
  const SharedTile b = by_rows
                           ? plan_.Staged(right).Slice(thread_.slice(plan_), plan_.blueprint.slices)
                           : SharedTile(right.data, *right.rows.end.known(), depth, right.dtype);
  const auto sides = [&](int k) -> Products::Sides {
    return {plan_.blueprint.slices > 1
                ? ptx::LeftSide(DescriptorAt(plan_.ExchangeAt(left[0]), false, k))
                : Registers(&left[4 * k], &left[4 * k] + 4),
            by_rows ? DescriptorAt(b, true, k) : Descriptor(b, first, k * 2 * kFragment)};
  };
  return products_.Issue({columns, plan_.fp8 ? DType::kE4M3 : b.dtype, b.dtype, by_rows},
                         depth * SizeOf(b.dtype) / (2 * kFragment), sides, sums);
}

PendingTile WgmmaTiles::Mma(const Tile& left, const Matrix& right,
                            const std::optional<Tile>& addend) {
  const Registers a = AsOperand(left).At();
  const tile::Layout layout = addend->layout();
  const int columns = layout.Extent(layout.lanes[0].axis);
  if (!plan_.fp8) {
    return PendingTile([layout, wait = Issue(a, right, 0, columns, addend->At())] {
      return Tile(layout, wait());
    });
  }
  // The fp8 tensor cores keep only about 14 bits of a sum, so the running total stays out of them.
  const int chunk = plan_.sum_chunk;
  return PendingTile([=, this, first = Issue(a, right, 0, chunk, {})] {
    Registers totals = addend->At();
    for (int start = 0; start < columns; start += chunk) {
      const Registers part =
          start == 0 ? first() : Issue(a, right, start, std::min(chunk, columns - start), {})();
      Registers sums(part.size());
      for (size_t i = 0; i < part.size(); ++i)
        sums[i] = Fma(part[i], 1 / kFp8WeightScale, totals[start / 2 + i]);
      // Before the next chunk starts, so that only one is ever in registers.
      std::ranges::copy(ptx::Pin(sums), totals.begin() + start / 2);
    }
    return Tile(layout, totals);
  });
}

}  // namespace jitattn::nvidia
