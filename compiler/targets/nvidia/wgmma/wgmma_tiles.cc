#include "compiler/targets/nvidia/wgmma/wgmma_tiles.h"

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/fragments.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::PendingTile;
using tile::Registers;
using tile::Tile;

constexpr int kDepthBytes = 32;  // Of one wgmma.
// Weights are at most 1 and e4m3 reaches 448, so this keeps 8 more binades of small ones.
constexpr float kFp8WeightScale = 256;

// How wgmma finds a SharedTile, from the row and the byte given.
Expr Descriptor(const SharedTile& shared, int row, int byte) {
  const int64_t width = shared.panel_bytes();
  const int64_t swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
  const int64_t between_panels = shared.rows * width / 16;
  const int64_t between_eight_rows = 8 * width / 16;
  const int offset = (byte / width * shared.rows + row) * width + byte % width;
  // All in 16-byte units, and no sum carries out of the address's field.
  const Expr start = ZeroExtend((shared.address & 0x3ffff) >> 4, tile::Scalar::kI64);
  return start + (offset / 16 | between_panels << 16 | between_eight_rows << 32 | swizzle << 62);
}

}  // namespace

WgmmaTiles::WgmmaTiles(const WgmmaPlan& plan, const WgmmaThread& thread)
    : plan_(plan), thread_(thread) {
  for (int i = 0; i < std::ssize(plan_.rings); ++i) pipes_.push_back(OpenPipe(i, plan_, thread_));
  If(thread_.is_first(), [&] { ptx::InitMbarrier(IdleMbarrier(), 1); });
  if (plan_.blueprint.queue != 0 && plan_.blueprint.persistent != 0)
    mailbox_.emplace(IdleMbarrier() - Mailbox::kBytes, thread_, plan_.blueprint.warps);
  ptx::FenceAsyncProxy();
  ptx::SyncBlock();
}

tile::Layout WgmmaTiles::ProductLayout(Axis axis, int extent) const {
  return AccumulatorLayout(plan_.blueprint, axis, extent);
}

tile::Pipe& WgmmaTiles::PipeFor(std::string_view name) {
  const auto ring = std::ranges::find(plan_.rings, name,
                                      [](const WgmmaPlan::Ring& each) { return each.input.name; });
  return *pipes_.at(ring - plan_.rings.begin());
}

void WgmmaTiles::Specialize(std::span<const Role> roles) {
  if (roles.size() == 1) return Play(roles[0]);
  const bool consumes = roles[0].kind == Role::Kind::kConsumer;
  If(
      consumes ? thread_.warpgroup < plan_.consumers : thread_.warpgroup == plan_.consumers,
      [&] { Play(roles[0]); }, [&] { Specialize(roles.subspan(1)); });
}

void WgmmaTiles::Play(const Role& role) {
  const auto produce = [&](int threads) {
    ptx::SetRegisterLimit(plan_.producer_registers, /*grows=*/false);
    producer_threads_ = plan_.whole_producer ? ptx::kWarpgroupThreads : threads;
    If(plan_.whole_producer ? tile::Bool(true) : thread_.team.member < threads, role.body);
    producer_threads_ = 0;
  };
  switch (role.kind) {
    case Role::Kind::kProducer:
      return produce(1);
    case Role::Kind::kVotingProducer:
      return produce(kWarpLanes);
    case Role::Kind::kConsumer:
      ptx::SetRegisterLimit(plan_.consumer_registers, /*grows=*/true);
      // The last consumer hands the first its opening turn.
      If(thread_.warpgroup == plan_.consumers - 1, [&] { PassTurn(); });
      return role.body();
  }
}

Expr WgmmaTiles::Agree(const std::function<Expr()>& choose) {
  return producer_threads_ > 0 ? mailbox_->Post(choose, producer_threads_) : mailbox_->Take();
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

// Within a basic block ptxas hoists a wait above the work that should hide it, and keeps several
// products' sums alive at once. A wait that is already over ends the block, for two instructions.
void WgmmaTiles::EndBasicBlock() const { ptx::Wait(IdleMbarrier(), 1); }

Expr WgmmaTiles::IdleMbarrier() const {
  return thread_.shared + (plan_.shared_bytes - ptx::kMbarrierBytes);
}

void WgmmaTiles::SyncConsumer() const {
  ptx::Sync(thread_.warpgroup + kFirstConsumerBarrier, ptx::kWarpgroupThreads);
}

void WgmmaTiles::Store(const Tile& tile, const Matrix& matrix) {
  if (!plan_.stages_output || !tile.layout().Has(matrix.column_axis)) return Scatter(tile, matrix);
  if (plan_.result.home == MatrixNeed::Home::kDirectory) return StoreByWarps(tile, matrix);
  const SharedTile slice(thread_.shared + thread_.warpgroup * plan_.slice_bytes, kWarpgroupRows,
                         *matrix.columns.end.known(), matrix.dtype);
  // The other warps may still be multiplying the held operand.
  SyncConsumer();
  StoreAccumulator(tile, slice, thread_.team.member / kWarpLanes * kFragment,
                   /*converts_fp8=*/true);
  ptx::FenceAsyncProxy();
  SyncConsumer();
  const Expr first_row = thread_.warpgroup * kWarpgroupRows;
  // TMA drops the rows past the last.
  If(thread_.team.member == 0, [&] {
    const tile::Place& at = matrix.place;
    for (int byte = 0; byte < slice.row_bytes; byte += slice.panel_bytes()) {
      ptx::StoreBox(slice.address + byte * slice.rows, thread_.MapOf(kResultBox),
                    {byte / SizeOf(slice.dtype), at.row + first_row, at.plane, at.batch});
    }
    ptx::WaitForStoredBoxes();
  });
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
  Registers packed;
  if (plan_.fp8) {
    // A register takes a row's pair from each of two neighbouring fragments of 8 columns.
    const Registers x = (weights * kFp8WeightScale).At();
    for (size_t square = 0; square < x.size(); square += 8) {
      for (const size_t i : {square, square + 2}) {
        const Expr low = ptx::Pack(x[i], x[i + 1], DType::kE4M3);
        const Expr high = ptx::Pack(x[i + 4], x[i + 5], DType::kE4M3);
        packed.push_back(Bitcast(tile::MakeVector({low, high}), tile::kI32));
      }
    }
  } else {
    packed = OperandRegisters(weights, plan_.left_dtype);
  }
  // Only Mma looks inside, so the layout is just a count.
  return {tile::Layout{.registers = {{Axis::kStream, static_cast<int>(packed.size()), 1}}}, packed};
}

std::function<Registers()> WgmmaTiles::Commit(const Registers& sums) {
  ptx::CommitWgmma();
  return [this, sums, group = ++committed_] {
    if (group == committed_) EndBasicBlock();
    return ptx::WaitForWgmma(committed_ - group, sums);
  };
}

PendingTile WgmmaTiles::Multiply(const Matrix& left, const Matrix& right) {
  const int depth = *right.columns.end.known();
  const SharedTile a(left.data, kWarpgroupRows, depth, left.dtype);
  const SharedTile b(right.data, plan_.blueprint.block_k, depth, right.dtype);
  Registers sums = ptx::FenceWgmma({});
  for (int byte = 0; byte < a.row_bytes; byte += kDepthBytes) {
    sums = ptx::IssueWgmma({b.rows, a.dtype, b.dtype, false}, sums, {Descriptor(a, 0, byte)},
                           Descriptor(b, 0, byte));
  }
  return PendingTile([wait = Commit(sums), layout = ProductLayout(right.row_axis, b.rows)] {
    return Tile(layout, wait());
  });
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
  const auto at = [](const SharedTile& side, bool rows_are_depth, int k) {
    return rows_are_depth ? Descriptor(side, k * kFragment, 0)
                          : Descriptor(side, 0, k * kDepthBytes);
  };
  Registers sums = ptx::FenceWgmma(addend.At());
  for (int k = 0; k < depth / kFragment; ++k) {
    sums = ptx::IssueWgmma(shape, sums, {at(a, shape.transposes_left, k)},
                           at(b, shape.transposes_right, k));
  }
  ptx::CommitWgmma();
  return PendingTile(
      [sums, layout = addend.layout()] { return Tile(layout, ptx::WaitForWgmma(0, sums)); });
}

std::function<Registers()> WgmmaTiles::Issue(const Registers& left, const Matrix& right, int first,
                                             int columns, Registers sums) {
  const int depth = plan_.blueprint.block_k;
  const bool by_rows = right.row_axis == Axis::kStream;
  const int width = *(by_rows ? right.columns : right.rows).end.known();
  const SharedTile b(right.data, by_rows ? depth : width, by_rows ? width : depth, right.dtype);
  const ptx::Wgmma shape{columns, plan_.fp8 ? DType::kE4M3 : b.dtype, b.dtype, by_rows};
  sums = ptx::FenceWgmma(sums);
  for (int k = 0; k < std::ssize(left) / 4; ++k) {
    sums = ptx::IssueWgmma(
        shape, sums, Registers(&left[4 * k], &left[4 * k] + 4),
        by_rows ? Descriptor(b, k * kFragment, 0) : Descriptor(b, first, k * kDepthBytes));
  }
  return Commit(sums);
}

PendingTile WgmmaTiles::Mma(const Tile& left, const Matrix& right,
                            const std::optional<Tile>& addend) {
  const Registers a = AsOperand(left).At();
  const tile::Layout layout = addend->layout();
  const int columns = layout.Extent(Axis::kColumn);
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
