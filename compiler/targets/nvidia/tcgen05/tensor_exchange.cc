#include "compiler/targets/nvidia/tcgen05/tensor_exchange.h"

#include "compiler/targets/nvidia/pipes/descriptors.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::kWordBytes;
using tile::Matrix;
using tile::Tile;

constexpr float kDismissal = -1;

}  // namespace

TensorExchange::TensorExchange(int index, const Tcgen05Plan& plan, const PipeThread& thread,
                               TensorMemory& memory, const int& strip)
    : index_(index),
      plan_(plan),
      thread_(thread),
      memory_(memory),
      strip_(strip),
      first_mbarrier_(memory.Reserve(plan.strips * mbarriers_in_a_strip_)) {
  for (int i = 0; i < plan.strips; ++i) places_.push_back({Cursor(plan.depth), Cursor(plan.depth)});
  constexpr int kWarps = ptx::kWarpgroupWarps;
  const std::array arrivals = {1, kWarps * (1 + plan.blueprint.correct), kWarps, 1};
  If(thread.is_first(), [&] {
    for (int each = 0; each < plan.strips; ++each) {
      for (int i = 0; i < mbarriers_in_a_strip_; ++i)
        ptx::InitMbarrier(Mbarrier(each, i), arrivals[i / plan.depth]);
    }
  });
}

Expr TensorExchange::Mbarrier(const Expr& strip, const Expr& index) const {
  return memory_.Mbarrier(strip * mbarriers_in_a_strip_ + first_mbarrier_) +
         index * ptx::kMbarrierBytes;
}

Expr TensorExchange::Full(const Expr& strip, const Cursor& slot) const {
  return Mbarrier(strip, slot.stage());
}

Expr TensorExchange::Given(const Expr& strip, const Cursor& slot) const {
  return Full(strip, slot) + plan_.depth * ptx::kMbarrierBytes;
}

Expr TensorExchange::Posted(const Expr& strip) const {
  return Full(strip, taken_) + 2 * plan_.depth * ptx::kMbarrierBytes;
}

Expr TensorExchange::Added(const Expr& strip) const { return Mbarrier(strip, 3 * plan_.depth); }

Expr TensorExchange::Column(const Cursor& slot) const {
  return plan_.SlotsAt(index_) + slot.stage() * plan_.slot_columns;
}

Expr TensorExchange::Factor(const Expr& strip) const {
  const Expr row = strip * plan_.strip_rows + thread_.team.member;
  return thread_.shared + plan_.factors_offset + row * kWordBytes +
         taken_.stage() * (plan_.blueprint.block_q * kWordBytes);
}

void TensorExchange::Open() {
  const Place& place = places_[strip_];
  memory_.Await(Given(strip_, place.opened), place.opened.parity() ^ 1);
  place.has_terms.Set(tile::Bool(false));
}

void TensorExchange::Issue(const ptx::TensorProduct& shape, const SharedTile& left,
                           const SharedTile& right, int depth) const {
  const Place& place = places_[strip_];
  const Expr sums = memory_.Address(strip_, Column(place.opened));
  ptx::IfElected([&] {
    for (int k = 0; k * kStepBytes < depth * SizeOf(right.dtype); ++k) {
      ptx::IssueProduct(shape, sums, DescriptorAt(left, shape.transposes_left, k),
                        DescriptorAt(right, shape.transposes_right, k),
                        k > 0 ? tile::Bool(true) : place.has_terms.Get());
    }
  });
  place.has_terms.Set(tile::Bool(true));
}

void TensorExchange::Add(const Matrix& left, const Matrix& right) {
  if (plan_.rings[0].held) {
    const PipePlan::Ring& held = plan_.RingOf(left.name);
    const SharedTile a = held.At(thread_.shared + (held.offset + strip_ * held.stride));
    const SharedTile b = plan_.Staged(right);
    return Issue({b.rows, a.dtype, b.dtype, false, false}, a, b, held.input.width);
  }
  const int depth = plan_.blueprint.block_k;
  SharedTile a = SharedTile::Staging(left.data, left, depth, left.dtype);
  const SharedTile b = SharedTile::Staging(right.data, right, depth, right.dtype);
  // A strip is either some rows of each panel, or whole panels.
  a.address = a.address + strip_ * (left.staged_transposed() ? plan_.strip_rows * a.panel_bytes()
                                                             : a.bytes() / plan_.strips);
  Issue({right.width, a.dtype, b.dtype, !left.staged_transposed(), !right.staged_transposed()}, a,
        b, depth);
}

void TensorExchange::Send() {
  const Cursor& slot = places_[strip_].opened;
  ptx::ArriveAfterProducts(Full(strip_, slot));
  slot.Advance();
}

void TensorExchange::MultiplyInto(const tile::Accumulator& sums, const Matrix& right) {
  const Cursor& slot = places_[strip_].used;
  const SharedTile b = plan_.Staged(right);
  const ptx::TensorProduct shape{RoundUp(plan_.RingOf(right.name).input.width, kColumnGranule),
                                 plan_.fp8 ? DType::kE4M3 : b.dtype, b.dtype, false, true};
  memory_.Await(Given(strip_, slot), slot.parity());
  ptx::IfElected([&] {
    for (int k = 0; k * kStepBytes < b.rows * SizeOf(b.dtype); ++k) {
      ptx::IssueProduct(shape, memory_.Address(strip_, plan_.SumsAt(sums.axis())),
                        memory_.Address(strip_, Column(slot)) + k * kStepBytes / kWordBytes,
                        DescriptorAt(b, true, k), tile::Bool(true));
    }
  });
  ptx::ArriveAfterProducts(Added(strip_));
  slot.Advance();
}

Tile TensorExchange::Take() {
  const Expr& strip = thread_.warpgroup;
  memory_.Await(Full(strip, taken_), taken_.parity());
  return TensorMemory::Read(memory_.OwnAddress(strip, Column(taken_)),
                            RowLayout(plan_.blueprint, plan_.slot_axis, plan_.slot_columns));
}

void TensorExchange::Correct(const Tile& factor) {
  ptx::StoreShared(Factor(thread_.warpgroup), factor.At());
  memory_.Signal(Posted(thread_.warpgroup));
}

void TensorExchange::Give(const std::optional<Tile>& left) {
  const Expr& strip = thread_.warpgroup;
  if (left) {
    ptx::StoreColumns(memory_.OwnAddress(strip, Column(taken_)),
                      PackRow(left->At(), plan_.fp8 ? DType::kE4M3 : plan_.left_dtype));
    ptx::WaitForStoredColumns();
    ptx::Wait(Added(strip), left_sides_.parity() ^ 1, thread_.barrier_timeout_ms);
    left_sides_.Advance();
  }
  memory_.Signal(Given(strip, taken_));
  taken_.Advance();
}

void TensorExchange::AwaitAdded(const Expr& strip) const {
  memory_.Await(Added(strip), left_sides_.parity() ^ 1);
}

// In short runs, since a corrector has few registers.
void TensorExchange::Rescale(int strip, const Expr& factor) const {
  AwaitAdded(strip);
  const Expr address = memory_.OwnAddress(strip, 0);
  const tile::Layout layout = RowLayout(plan_.blueprint, tile::Axis::kColumn, plan_.sum_columns);
  TensorMemory::Write(address, Tile::Map(layout, {{0, plan_.sum_columns}, {kColumnGranule}},
                                         {TensorMemory::Read(address, layout) * factor},
                                         [](std::span<const Expr> x) { return x[0]; }));
}

void TensorExchange::ServeCorrections() const {
  const tile::Variable serving(tile::Bool(true));
  const auto serve = [&](int strip) {
    memory_.Await(Posted(strip), taken_.parity());
    const Expr factor = Bitcast(ptx::LoadShared(Factor(strip), 1)[0], tile::kF32);
    serving.Set(ptx::VoteAny(factor != kDismissal));
    If(serving.Get(), [&] {
      If(ptx::VoteAny(factor != 1.0F), [&] { Rescale(strip, factor); });
      memory_.Signal(Given(strip, taken_));
    });
  };
  tile::While([&] { return serving.Get(); },
              [&] {
                for (int strip = 0; strip < plan_.strips; ++strip) serve(strip);
                taken_.Advance();
                left_sides_.Advance();
              });
}

void TensorExchange::DismissCorrectors() {
  // By then they have read the last factors.
  AwaitAdded();
  Correct(kDismissal);
}

}  // namespace jitattn::nvidia
