#include "compiler/targets/amd/matrix/matrix_relay.h"

#include "compiler/targets/amd/matrix/multiplier.h"
#include "compiler/targets/amd/packing.h"
#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"

namespace jitattn::amd {
namespace {

using tile::Axis;
using tile::Emitter;
using tile::Expr;
using tile::Matrix;
using tile::Primitives;
using tile::Registers;
using tile::Tile;

constexpr std::string_view kWholeDevice = "agent";

MatrixPlan Unsliced(MatrixPlan plan) {
  plan.blueprint.slices = 1;
  return plan;
}

}  // namespace

MatrixRelay::MatrixRelay(const MatrixPlan& plan, const Team& block)
    : plan_(plan),
      unsliced_(Unsliced(plan)),
      block_(block),
      image_(unsliced_, {plan.blueprint.block_k, plan.blueprint.block_q, plan.held_dtype,
                         plan.fragments.adjacent_rows}) {}

Expr MatrixRelay::TakeTicket(const Expr& counter) {
  const Expr slot = plan_.relay_start();
  If(block_.member == 0, [&] {
    gcn::StoreLds(slot, std::array{Emitter::Current().FetchAdd(1, counter, kWholeDevice)});
  });
  gcn::SyncBlock();
  return gcn::Uniform(gcn::LoadLds(slot, 1)[0]);
}

void MatrixRelay::AwaitCount(const Expr& counter, const Expr& least) {
  If(Primitives::Current().WarpIndex() == 0, [&] {
    const auto seen = [&] {
      return gcn::Uniform(Emitter::Current().LoadAcquiring(counter, kWholeDevice));
    };
    tile::While([&] { return seen() < least; }, [] { gcn::Nap(); });
  });
  gcn::SyncBlock();
}

void MatrixRelay::Publish(const Expr& counter, const Expr& count) const {
  gcn::SyncBlockAndMemory();
  If((block_.member == 0) & (count > 0),
     [&] { Emitter::Current().StoreReleasing(count, counter, kWholeDevice); });
}

void MatrixRelay::PublishCount(const Expr& counter, const Expr& count) {
  if (count.known() == INT32_MAX) return Publish(counter, count);
  counter_->Set(counter);
  unpublished_->Set(count);
}

Expr MatrixRelay::ColumnIn(int square) const {
  Primitives& target = Primitives::Current();
  const int side = plan_.blueprint.square;
  return (target.WarpIndex() % plan_.relay_parts * plan_.relay_squares + square) * side +
         target.LaneIndex() % side;
}

void MatrixRelay::Hold(const Matrix& held) {
  counter_.emplace(held.data);
  unpublished_.emplace(0);
  const Expr own = Primitives::Current().LaneIndex() / plan_.blueprint.square * plan_.run;
  constexpr size_t kLoadsAtOnce = 32;
  Registers values;
  Registers words;
  const auto pack = [&] {
    // Hidden, so that LLVM packs them here and not at their first use.
    std::ranges::transform(
        Pack(plan_.chip, std::exchange(values, {}), plan_.held_dtype, Values::kTame),
        std::back_inserter(words), gcn::Opaque);
    gcn::KeepInOrder(/*arithmetic_too=*/true);
  };
  for (int square = 0; square < plan_.relay_squares; ++square) {
    const Expr column = ColumnIn(square);
    for (int i = 0; i < plan_.blueprint.block_q / plan_.groups; ++i) {
      const Expr row = own + (i / plan_.run * plan_.round() + i % plan_.run);
      const Expr value =
          held.Read(Max(Min(row, held.rows.end - 1), 0), Min(column, held.columns.end - 1));
      // As bits, since a mask in a scalar register for each row would spill.
      const Expr is_inside = 0 - ((((row - held.rows.begin) ^ -1) & (row - held.rows.end)) >> 31);
      values.push_back(Bitcast(Bitcast(value, tile::kI32) & gcn::Opaque(is_inside), tile::kF32));
      if (values.size() == kLoadsAtOnce) pack();
    }
  }
  pack();
  held_ = plan_.fragments.AsOperand(words);
}

void MatrixRelay::Give(const std::optional<Tile>& operand) {
  const tile::Layout layout =
      Primitives::Current().tiles().ProductLayout(Axis::kStream, plan_.blueprint.block_k);
  const int in_a_word = gcn::kWordBytes / SizeOf(plan_.held_dtype);
  const Registers words = operand ? Pack(plan_.chip, operand->At(), plan_.held_dtype, Values::kTame)
                                  : Registers(layout.RegisterCount() / in_a_word, 0);
  // Or LLVM would keep each address in a register through the loop.
  const Expr row = gcn::Opaque(Tile::Origin(layout, Axis::kStream));
  const Expr column = Tile::Origin(layout, Axis::kRow);
  If(plan_.Slice() == 0, [&] {
    for (int i = 0; i < layout.RegisterCount(); ++i) {
      const tile::Position on = layout.OffsetOf(i);
      const Expr& word = words[i / in_a_word];
      Store(in_a_word == 1 ? word : Cast(word >> i % 2 * 16, tile::Scalar::kI16),
            SharedPointer(image_.AddressOf(plan_.relay_start(), row, on[Axis::kStream],
                                           column + on[Axis::kRow])));
    }
  });
}

void MatrixRelay::AddTo(const Matrix& totals, const std::function<void()>& await_turn) {
  // Its barrier also says that the image is whole.
  Publish(counter_->Get(), unpublished_->Get());
  Primitives& target = Primitives::Current();
  const Blueprint& blueprint = plan_.blueprint;
  const int side = blueprint.square;
  // Waves that have the same columns share out the rows. Any that are left over add nothing.
  const int own_rows = std::max(blueprint.block_k * plan_.relay_parts / blueprint.warps, side);
  const Expr first_row = target.WarpIndex() / plan_.relay_parts * own_rows;
  const int each = own_rows / plan_.groups;
  const Registers sums =
      Multiplier(unsliced_,
                 image_.OverColumns(blueprint.block_q, first_row % blueprint.block_k, own_rows),
                 plan_.relay_start(), plan_.held_dtype, held_, plan_.held_dtype)
          .AddTo(Registers(static_cast<size_t>(plan_.relay_squares) * each, 0.0F), kOverRows);

  await_turn();
  const int adjacent = plan_.fragments.adjacent_rows;
  const Expr stride = Cast(totals.row_stride, tile::Scalar::kI32) * gcn::kWordBytes;
  const Expr buffer = gcn::Buffer(totals.data, Max(totals.rows.end, 0) * stride);
  // Or LLVM would keep each address in a register through the loop.
  const Expr own = gcn::Opaque(first_row + target.LaneIndex() / side * adjacent);
  for (int i = 0; i < std::ssize(sums); ++i) {
    const Expr row = own + (i % each / adjacent * adjacent * plan_.groups + i % adjacent);
    const Expr column = ColumnIn(i / each);
    constexpr int kOutside = gcn::kPastAnyBuffer / 2;
    const Expr down = Select(row >= totals.rows.begin, row * stride, kOutside);
    const Expr across = Select(column < totals.columns.end, column * gcn::kWordBytes, kOutside);
    gcn::AddToBuffer(buffer, down + across, sums[i]);
  }
}

}  // namespace jitattn::amd
