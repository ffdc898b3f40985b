#include "compiler/targets/gpu/gpu_primitives.h"

#include <numbers>

#include "compiler/tile/control_flow.h"
#include "compiler/tile/emitter.h"

namespace jitattn {

using tile::Expr;

Expr SharedPointer(const Expr& address) {
  return tile::Emitter::Current().Op("llvm.inttoptr", {tile::Scalar::kPointer, 1, kSharedSpace},
                                     {address});
}

Expr GpuPrimitives::LoadPointer(const Expr& address) {
  return Load({tile::Scalar::kPointer, 1, kGlobalSpace}, address);
}

void GpuPrimitives::Spread(int count, bool /*adjacent*/, const Share& body) {
  tile::For({ThreadIndex(), count}, launch_shape().threads,
            [&](const Expr& index) { body(index, 1); });
}

Expr GpuPrimitives::FromLane(const Expr& value, const Expr& lane) {
  const Expr words = Bitcast(value, {tile::Scalar::kI32, 2});
  return Bitcast(
      tile::MakeVector({WordFromLane(Lane(words, 0), lane), WordFromLane(Lane(words, 1), lane)}),
      tile::kI64);
}

GpuPrimitives::Misses GpuPrimitives::CountMisses(const std::function<Expr(const Expr&)>& hits) {
  const Expr votes = Ballot(hits(LaneIndex()));
  const Expr zeros = tile::Emitter::Current().Intrinsic("llvm.cttz", {votes.type()},
                                                        {votes, tile::Bool(false)})[0];
  return {Cast(zeros, tile::Scalar::kI32), 8 * votes.type().bytes()};
}

Expr GpuPrimitives::Maximum(const Expr& a, const Expr& b) {
  return tile::Emitter::Current().Op("llvm.intr.maxnum", tile::kF32, {a, b});
}

Expr GpuPrimitives::Exp(const Expr& x, bool /*coarse*/) {
  return Exp2(x * std::numbers::log2e_v<float>);
}

}  // namespace jitattn
