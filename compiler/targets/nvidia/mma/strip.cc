#include "compiler/targets/nvidia/mma/strip.h"

#include <algorithm>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/targets/nvidia/mma/arithmetic.h"
#include "compiler/targets/nvidia/ptx.h"
#include "support/integers.h"

namespace jitattn::nvidia {
namespace {

using tile::Expr;
using tile::Primitives;
using tile::Registers;

constexpr int kInAChunk = 4;

int WarpBytes(const Blueprint& blueprint) {
  return blueprint.warp_rows() * blueprint.block_k * tile::kF32.bytes();
}

}  // namespace

int Strip::ExchangeBytes(const Blueprint& blueprint) {
  return blueprint.slices == 1 ? 0 : blueprint.warps * WarpBytes(blueprint);
}

Expr Strip::index() const { return Primitives::Current().WarpIndex() / blueprint_.slices; }

Expr Strip::slice() const {
  return blueprint_.slices == 1 ? 0 : Primitives::Current().WarpIndex() % blueprint_.slices;
}

Team Strip::team(const Expr& lane) const {
  return {slice() * kWarpLanes + lane, blueprint_.slices * kWarpLanes};
}

void Strip::Sync() const {
  if (blueprint_.slices == 1) return ptx::SyncWarp();
  if (blueprint_.slices == blueprint_.warps) return ptx::SyncBlock();
  ptx::Sync(index() + 1, blueprint_.slices * kWarpLanes);
}

Expr Strip::Address(const Expr& slice, int first) const {
  return exchange_ + index() * (blueprint_.slices * WarpBytes(blueprint_)) +
         Primitives::Current().LaneIndex() * kChunkBytes + slice * WarpBytes(blueprint_) +
         first / kInAChunk * kWarpLanes * kChunkBytes;
}

void Strip::Publish(Registers values) const {
  values.resize(RoundUp<size_t>(values.size(), kInAChunk), 0.0F);
  // Another slice may still be reading the last exchange.
  Sync();
  for (int i = 0; i < std::ssize(values); i += kInAChunk)
    ptx::StoreShared(Address(slice(), i), {values.begin() + i, values.begin() + i + kInAChunk});
  Sync();
}

Registers Strip::Read(int slice, int first) const {
  Registers values = ptx::LoadSharedChunk(Address(slice, first));
  for (Expr& value : values) value = Bitcast(value, tile::kF32);
  return values;
}

std::vector<Registers> Strip::FromEachSlice(const Registers& values) const {
  Publish(values);
  std::vector<Registers> all(blueprint_.slices);
  for (int slice = 0; slice < blueprint_.slices; ++slice) {
    for (int i = 0; i < std::ssize(values); i += kInAChunk)
      std::ranges::copy(Read(slice, i), std::back_inserter(all[slice]));
    all[slice].resize(values.size());
  }
  return all;
}

Registers Strip::SumOfSlices(const Registers& values) const {
  if (blueprint_.slices == 1) return values;
  Publish(values);
  Registers sums;
  // A chunk at a time, so that few terms are in registers at once.
  for (int i = 0; i < std::ssize(values); i += kInAChunk) {
    const auto add = [&](int slice, const std::optional<Registers>& sum) {
      Registers term = Read(slice, i);
      if (sum) std::ranges::transform(*sum, term, term.begin(), std::plus<Expr>());
      return term;
    };
    const Registers chunk = SumAsSlicesWould(blueprint_.slices, 1, add);
    sums.insert(sums.end(), chunk.begin(), chunk.end());
  }
  sums.resize(values.size());
  return sums;
}

}  // namespace jitattn::nvidia
