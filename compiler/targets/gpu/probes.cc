#include "compiler/targets/gpu/probes.h"

#include "compiler/tile/control_flow.h"
#include "support/error.h"

namespace jitattn {
namespace {

using tile::Expr;

constexpr int kChains = 32;
constexpr int kThreads = 256;
constexpr int kBytesInAStep = kThreads * kChains * sizeof(float);
constexpr int kExpsInAStep = 8;

bool IsMatrix(Probe probe) { return probe == Probe::kMatrix || probe == Probe::kWideMatrix; }

// Different for each thread and chain, and below 1.
Expr Seed(const Expr& thread, int chain) {
  return Cast(thread + chain, tile::Scalar::kF32) * 1e-3F;
}

// A chain must neither overflow nor settle on one value. This one is chaotic between -1.9 and 1.71.
Expr NextProduct(const Expr& x) { return Fma(x, x, -1.9F); }

// Exponentials do settle, so each run of them starts from somewhere else.
Expr NextExponentials(GpuPrimitives& target, Expr x, const Expr& push) {
  x = x + push;
  for (int i = 0; i < kExpsInAStep; ++i) x = target.Exp2(-0.0F - x);  // A negation, which is free.
  return x;
}

// Threads that are 16 apart read the same, since some matrix instructions need that.
GpuPrimitives::Factors ReadFactors(GpuPrimitives& target, const Expr& mine) {
  const Expr start = Advance(mine, (target.ThreadIndex() & 16) * -kChunkBytes);
  GpuPrimitives::Factors factors;
  for (int side = 0; side < std::ssize(factors); ++side) {
    for (const Expr& word : target.ReadChunk(Advance(start, side * kThreads * kChunkBytes)))
      factors[side].push_back(Bitcast(word, tile::kI32));
  }
  return factors;
}

// `start` is the first of some chunks that no other thread of the block reads.
std::vector<Expr> Step(Probe probe, GpuPrimitives& target, std::vector<Expr> chains,
                       const GpuPrimitives::Factors& factors, const Expr& start) {
  switch (probe) {
    case Probe::kFma:
      for (Expr& chain : chains) chain = NextProduct(chain);
      break;
    case Probe::kExp:
      for (int i = 0; i < kChains; ++i)
        chains[i] = NextExponentials(target, chains[i], Seed(target.ThreadIndex(), i));
      break;
    case Probe::kMatrix:
    case Probe::kWideMatrix:
      return target.KeepMultiplying(chains, factors, probe == Probe::kWideMatrix);
    case Probe::kRead:
      for (int i = 0; i < kChains; i += 4) {
        const std::vector<Expr> read =
            target.ReadChunk(Advance(start, i / 4 * kThreads * kChunkBytes));
        for (int word = 0; word < 4; ++word) chains[i + word] = chains[i + word] + read[word];
      }
      break;
  }
  return chains;
}

}  // namespace

Blueprint ProbeBlueprint(const GpuTarget& target) {
  return {.block_q = kThreads, .block_k = 1, .warps = kThreads / target.warp_lanes()};
}

double WorkInAStep(Probe probe, const GpuTarget& target) {
  switch (probe) {
    case Probe::kFma:
      return kThreads * kChains * 2;
    case Probe::kExp:
      return kThreads * kChains * kExpsInAStep;
    case Probe::kMatrix:
    case Probe::kWideMatrix:
      return kThreads * kChains * 2 * target.ProbeDepth(probe == Probe::kWideMatrix);
    case Probe::kRead:
      return kBytesInAStep;
  }
  Fail(Fault::kInternal, "unknown probe");
}

void EmitProbe(Probe probe, GpuPrimitives& target) {
  const auto field = [&](size_t offset) {
    return Advance(target.Arguments(), static_cast<int>(offset));
  };
  const Expr steps = Load(tile::kI32, field(offsetof(ProbeArgs, steps)));
  const Expr pieces = Load(tile::kI32, field(offsetof(ProbeArgs, pieces)));
  const Expr thread = target.ThreadIndex();
  const Expr mine =
      Advance(target.LoadPointer(field(offsetof(ProbeArgs, input))), thread * kChunkBytes);

  std::vector<tile::Variable> chains;
  chains.reserve(kChains);
  for (int i = 0; i < kChains; ++i) chains.emplace_back(Seed(thread, i));
  const auto factors = IsMatrix(probe) ? ReadFactors(target, mine) : GpuPrimitives::Factors();
  if (probe == Probe::kWideMatrix) target.ShareFactors(factors);
  tile::For({0, steps}, 1, [&](const Expr& step) {
    const Expr piece = Cast((target.BlockIndex() * steps + step) % pieces, tile::Scalar::kI64);
    const std::vector<Expr> values =
        Step(probe, target, ValuesOf(chains), factors, Advance(mine, piece * kBytesInAStep));
    for (int i = 0; i < kChains; ++i) chains[i].Set(values[i]);
  });
  if (probe == Probe::kWideMatrix) target.StopMultiplying();
  Expr total = 0.0F;
  for (const tile::Variable& chain : chains) total = total + chain.Get();
  Store(total, Advance(target.LoadPointer(field(offsetof(ProbeArgs, totals))),
                       thread * tile::kF32.bytes()));
}

}  // namespace jitattn
