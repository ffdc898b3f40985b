#include "compiler/targets/cpu/cpu_primitives.h"

#include "compiler/tile/control_flow.h"
#include "compiler/tile/emitter.h"
#include "support/integers.h"

namespace jitattn {

using tile::Expr;
using tile::Scalar;

CpuPrimitives::CpuPrimitives(const CpuIsa& isa, const LaunchShape& shape,
                             const Blueprint& blueprint)
    : converts_f16_(isa.converts_f16),
      native_lanes_(isa.lanes),
      blueprint_(blueprint),
      shape_(shape),
      parameters_(
          tile::Emitter::Current().Open({{Scalar::kPointer}, tile::kI32, {Scalar::kPointer}})) {
  lane_ = tile::Ramp(blueprint.lanes);
}

void CpuPrimitives::ForEachWarp(const Expr& busy, const std::function<void()>& body) {
  tile::For({0, blueprint_.warps == 1 ? 1 : busy}, 1, [&](const Expr& warp) {
    warp_ = warp;
    body();
  });
  warp_ = 0;
}

void CpuPrimitives::Spread(int count, bool adjacent, const Share& body) {
  const int lanes = adjacent && count >= blueprint_.lanes ? blueprint_.lanes : 1;
  tile::For({0, count}, lanes, [&](const Expr& first) { body(Min(first, count - lanes), lanes); });
}

std::optional<Expr> CpuPrimitives::LookUp(const Expr& table, const Expr& indices) {
  constexpr int kAvx2Lanes = 8;
  if (native_lanes_ < kAvx2Lanes) return std::nullopt;
  return tile::Emitter::Current().Intrinsic("llvm.x86.avx2.pshuf.b", {indices.type()},
                                            {tile::Concatenate({table, table}), indices})[0];
}

// The bits of an fp8 number, lined up with f16's, make the same number but for the exponent's bias.
Expr CpuPrimitives::Widen(const Expr& stored, DType dtype) {
  if (!converts_f16_ || (dtype != DType::kE4M3 && dtype != DType::kE5M2))
    return Primitives::Widen(stored, dtype);
  const auto bits = [](int value) {
    return Expr::Constant({Scalar::kI16}, static_cast<int16_t>(value));
  };
  const Expr code = Cast(stored, Scalar::kI16);
  if (dtype == DType::kE5M2) return Primitives::Widen(code << bits(8), DType::kF16);
  const Expr lined_up = code << bits(7) & bits(0xbfff);
  // Only NaN carries into the exponent's top bit.
  const Expr nan = (lined_up + bits(0x80)) & bits(0x4000);
  return Primitives::Widen(lined_up | nan, DType::kF16) * 256.0F;
}

tile::Storage CpuPrimitives::Allocate(int values, tile::Lifetime lifetime) {
  const tile::Type type{Scalar::kF32, blueprint_.lanes};
  const int bytes = RoundUp(values * type.bytes(), CpuTarget::kScratchAlignment);
  const bool per_warp = lifetime == tile::Lifetime::kWarp;
  const tile::Storage storage{type, parameters_[2], shape_.scratch_bytes, per_warp ? bytes : 0};
  shape_.scratch_bytes += per_warp ? bytes * blueprint_.warps : bytes;
  return storage;
}

Expr CpuPrimitives::ExchangeLanes(const Expr& value, int mask) {
  std::vector<int> sources(value.type().lanes);
  for (int lane = 0; lane < std::ssize(sources); ++lane) sources[lane] = lane ^ mask;
  return tile::Emitter::Current().Shuffle(value, value, sources);
}

}  // namespace jitattn
