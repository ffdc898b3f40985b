#include "compiler/tile/primitives.h"

#include "compiler/tile/convert.h"
#include "compiler/tile/math.h"
#include "compiler/tile/tile_kind.h"
#include "support/error.h"

namespace jitattn::tile {
namespace {

thread_local Primitives* current = nullptr;

}  // namespace

Expr Storage::Address(const Expr& index) const {
  const Expr mine = Advance(Advance(base, offset), Primitives::Current().WarpIndex() * warp_stride);
  return Advance(mine, Cast(index, Scalar::kI64) * type.bytes());
}

Expr Storage::Read(const Expr& index) const { return Load(type, Address(index), type.bytes()); }

void Storage::Write(const Expr& index, const Expr& value) const {
  Store(Splat(value, type.lanes), Address(index), type.bytes());
}

Primitives::Primitives() { current = this; }
Primitives::~Primitives() { current = nullptr; }

void Primitives::Adopt(std::unique_ptr<TileKind> tiles) { tiles_ = std::move(tiles); }

Primitives& Primitives::Current() {
  Check(current != nullptr, "no target is emitting a kernel");
  return *current;
}

int Primitives::warp_lanes() {
  int lanes = 1;
  for (const Digit& digit : tiles().ProductLayout(Axis::kStream, 64).lanes) lanes *= digit.size;
  return lanes;
}

Expr Primitives::AcrossLanes(Expr value,
                             const std::function<Expr(const Expr&, const Expr&)>& combine) {
  for (int other = 1; other < warp_lanes(); other *= 2)
    value = combine(value, ExchangeLanes(value, other));
  return value;
}

void Primitives::InOneLane(const Expr& value, const std::function<void(const Expr&)>& body) {
  if (lanes_per_value() > 1) return body(Lane(value, 0));
  If(LaneIndex() == 0, [&] { body(value); });
}

Expr Primitives::LoadPointer(const Expr& address) { return Load({Scalar::kPointer}, address); }
Expr Primitives::BlockCount() { Fail(Fault::kInternal, "this target has no persistent grid"); }
void Primitives::SyncBlock() { Fail(Fault::kInternal, "this target's block is one thread"); }
Expr Primitives::Increment(const Expr& /*address*/) {
  Fail(Fault::kInternal, "this target has no persistent grid");
}
Expr Primitives::AnyLane(const Expr& /*condition*/) { return Bool(true); }
Expr Primitives::Maximum(const Expr& a, const Expr& b) { return Max(a, b); }
Expr Primitives::Divide(const Expr& a, const Expr& b) { return a / b; }
Expr Primitives::Exp(const Expr& x, bool coarse) { return PolynomialExp(x, coarse); }
Expr Primitives::Exp2(const Expr& x) { return PolynomialExp2(x); }
Expr Primitives::RoughTanh(const Expr& x) { return Tanh(x); }

Primitives::Misses Primitives::CountMisses(const std::function<Expr(const Expr&)>& hits) {
  return {Select(hits(0), 0, 1), 1};
}

Expr Primitives::Call(const std::string& /*name*/, const std::string& /*source*/, Type /*result*/,
                      const std::vector<Expr>& /*operands*/) {
  Fail(Fault::kInternal, "this target has no C++ compiler");
}

Expr Primitives::Widen(const Expr& stored, DType dtype) {
  if (dtype != DType::kF16 || !converts_f16()) return WidenByBits(stored, dtype);
  return Cast(Bitcast(stored, stored.type().With(Scalar::kF16)), Scalar::kF32);
}

Expr Primitives::Narrow(const Expr& value, DType dtype) {
  if (dtype != DType::kF16 || !converts_f16()) return NarrowByBits(value, dtype);
  return Bitcast(Cast(value, Scalar::kF16), value.type().With(Scalar::kI16));
}

}  // namespace jitattn::tile
