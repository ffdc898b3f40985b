#include "compiler/targets/nvidia/tcgen05/tcgen05_tiles.h"

#include "support/error.h"

namespace jitattn::nvidia {

using tile::Axis;
using tile::Expr;
using tile::Matrix;
using tile::Registers;
using tile::Tile;

class Tcgen05Tiles::Sums final : public tile::Accumulator::Home {
 public:
  Sums(const Tcgen05Tiles& tiles, Axis axis, int extent)
      : tiles_(tiles), axis_(axis), layout_(tiles.ProductLayout(axis, extent)) {}

  Tile Get() const override { return TensorMemory::Read(SettledAddress(), layout_); }
  void Set(const Tile& value) const override {
    TensorMemory::Write(SettledAddress(), Tile::Map(layout_, RunsOf(layout_), {value},
                                                    [](std::span<const Expr> x) { return x[0]; }));
  }

 private:
  Expr SettledAddress() const {
    for (const TensorExchange& exchange : tiles_.exchanges_) exchange.AwaitAdded();
    return tiles_.memory_.OwnAddress(tiles_.thread_.warpgroup, tiles_.plan_.SumsAt(axis_));
  }

  const Tcgen05Tiles& tiles_;
  Axis axis_;
  tile::Layout layout_;
};

Tcgen05Tiles::Tcgen05Tiles(const Tcgen05Plan& plan, const PipeThread& thread)
    : plan_(plan), thread_(thread) {
  for (int i = 0; i < plan_.exchanges; ++i)
    exchanges_.emplace_back(i, plan_, thread_, memory_, strip_);
  traffic_.OpenAnyMailbox(plan_.blueprint.warps + 1);
  // The block synchronises when it allocates.
  ptx::FenceAsyncProxy();
}

tile::Accumulator Tcgen05Tiles::NewAccumulator(Axis axis, int extent) const {
  return {axis, std::make_shared<Sums>(*this, axis, extent)};
}

void Tcgen05Tiles::ForEachStrip(const std::function<void()>& body) {
  for (strip_ = 0; strip_ < plan_.strips; ++strip_) body();
}

void Tcgen05Tiles::Release(const Expr& mbarrier) const {
  is_multiplier_ ? ptx::ArriveAfterProducts(mbarrier) : ArriveAsAWarp(mbarrier);
}

void Tcgen05Tiles::Play(const Role& role) {
  switch (role.kind) {
    case Role::Kind::kProducer:
    case Role::Kind::kVotingProducer:
      return traffic_.Produce(role);
    case Role::Kind::kUsher:
      Fail(Fault::kInternal, "this routine has no relay");
    case Role::Kind::kMultiplier:
      is_multiplier_ = true;
      role.body();
      is_multiplier_ = false;
      return memory_.Free();
    case Role::Kind::kConsumer:
      role.body();
      if (plan_.blueprint.correct != 0) exchanges_[0].DismissCorrectors();
      return memory_.Leave();
  }
}

void Tcgen05Tiles::Specialize(std::span<const Role> roles) {
  using enum Role::Kind;
  const auto play = [&](std::initializer_list<Role::Kind> kinds) {
    for (const Role& role : roles) {
      if (std::ranges::count(kinds, role.kind) > 0) Play(role);
    }
  };
  const auto keep = [&](int registers) {
    if (plan_.launch_registers > 0)
      ptx::SetRegisterLimit(registers, registers > plan_.launch_registers);
  };
  const auto consume = [&] {
    keep(plan_.consumer_registers);
    play({kConsumer});
  };
  const auto correct = [&] {
    keep(plan_.corrector_registers);
    exchanges_[0].ServeCorrections();
  };
  const auto feed = [&] {
    keep(plan_.producer_registers);
    If(
        memory_.IsMultiplier(), [&] { play({kMultiplier}); },
        [&] { play({kProducer, kVotingProducer, kUsher}); });
  };
  memory_.Allocate();
  If(thread_.warpgroup < plan_.consumers, consume, [&] {
    If(plan_.blueprint.correct != 0 ? thread_.warpgroup > plan_.consumers : tile::Bool(false),
       correct, feed);
  });
}

void Tcgen05Tiles::SyncStrip() const {
  ptx::Sync(thread_.warpgroup + kFirstConsumerBarrier, ptx::kWarpgroupThreads);
}

void Tcgen05Tiles::Store(const Tile& tile, const Matrix& matrix) {
  const MatrixNeed* result = plan_.StagedResult(matrix);
  if (result == nullptr) return Scatter(tile, matrix);
  const SharedTile strip = traffic_.StripOf(*result);
  // The last result may still be on its way out.
  SyncStrip();
  const Expr row = MemberAfresh();
  RunsOf(tile.layout()).ForEachStep([&](const tile::Step& step) {
    const Registers words = PackRow(tile.At(step), strip.dtype);
    for (int i = 0; i < std::ssize(words); i += 4) {
      ptx::StoreShared(strip.Address(row, step.first * SizeOf(strip.dtype) + i * tile::kWordBytes),
                       {&words[i], &words[i] + 4});
    }
  });
  ptx::FenceAsyncProxy();
  SyncStrip();
  traffic_.SendOut(strip, *result, matrix);
}

Tile Tcgen05Tiles::RowDots(const Matrix& left, const Matrix& right) {
  const int columns = left.MostColumns();
  const tile::Layout run = ProductLayout(Axis::kColumn, columns).Unrolled(kColumnGranule);
  const tile::TileVariable sums(run.Without(Axis::kColumn));
  sums.Set(0.0F);
  tile::For({0, columns}, kColumnGranule, [&](const Expr& first) {
    const auto load = [&](const Matrix& matrix) {
      Matrix rest = matrix.At(0, first);
      rest.columns = {0, columns - first};
      return Load(rest, run);
    };
    const Tile a = load(left);
    const Tile terms = Tile::Map(
        {a * load(right), Tile::Offsets(run, Axis::kColumn)},
        [&](std::span<const Expr> x) { return Select(x[1] < columns - first, x[0], 0.0F); });
    sums.Set(sums.Get() + terms.Reduce(Axis::kColumn, tile::Reduction::kSum));
  });
  return sums.Get();
}

}  // namespace jitattn::nvidia
