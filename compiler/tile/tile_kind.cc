#include "compiler/tile/tile_kind.h"

#include "support/error.h"

namespace jitattn::tile {
namespace {

class VariableHome final : public Accumulator::Home {
 public:
  explicit VariableHome(Layout layout) : sums_(std::move(layout)) {}
  Tile Get() const override { return sums_.Get(); }
  void Set(const Tile& value) const override { sums_.Set(value); }

 private:
  TileVariable sums_;
};

}  // namespace

void Exchange::Multiply(const Matrix& left, const Matrix& right) {
  Open();
  Add(left, right);
  Send();
}

Accumulator TileKind::NewAccumulator(Axis axis, int extent) const {
  return {axis, std::make_shared<VariableHome>(ProductLayout(axis, extent))};
}

Tile TileKind::RowDots(const Matrix& left, const Matrix& right) {
  const int columns = left.MostColumns();
  const Layout layout = ProductLayout(Axis::kColumn, columns);
  const Tile a = Load(left, layout);
  const Tile b = Load(right, layout);
  if (!layout.swept) {
    return Tile::Map(
               {a, b, Tile::Coordinates(layout, Axis::kColumn)},
               [&](std::span<const Expr> x) { return Select(x[2] < columns, x[0] * x[1], 0.0F); })
        .Reduce(Axis::kColumn, Reduction::kSum);
  }
  const auto sums = MakeVariables(layout.RegisterCount(),
                                  Splat(Expr(0.0F), Primitives::Current().lanes_per_value()));
  For({0, columns}, 1, [&](const Expr& column) {
    const Registers x = a.At({column});
    const Registers y = b.At({column});
    for (size_t i = 0; i < sums.size(); ++i) sums[i].Set(Fma(x[i], y[i], sums[i].Get()));
  });
  return {layout.Without(Axis::kColumn), ValuesOf(sums)};
}

PendingSum TileKind::Into(const Accumulator& sums, PendingTile total) {
  return PendingSum([sums, total]() mutable { sums.sums_->Set(std::move(total).Await()); });
}

PendingSum TileKind::MultiplyInto(const Accumulator& sums, const Tile& left, const Matrix& right,
                                  const std::optional<Tile>& scale) {
  return Into(sums, Mma(left, right, scale ? sums.Read() * *scale : sums.Read()));
}

PendingSum TileKind::MultiplyInto(const Accumulator& sums, const Matrix& left,
                                  const Matrix& right) {
  return Into(sums, Product(left, right, sums.Read()));
}

SequentialRelay& SequentialTiles::relay() { Fail(Fault::kInternal, "this routine has no relay"); }

PendingTile DelegatedTiles::Mma(const Tile& /*left*/, const Matrix& /*right*/,
                                const std::optional<Tile>& /*addend*/) {
  Fail(Fault::kInternal, "this routine multiplies only through an exchange");
}

PendingTile DelegatedTiles::Product(const Matrix& /*left*/, const Matrix& right,
                                    const Tile& addend) {
  return Mma(addend, right, std::nullopt);
}

}  // namespace jitattn::tile
