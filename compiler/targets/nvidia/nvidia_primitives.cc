#include "compiler/targets/nvidia/nvidia_primitives.h"

#include "compiler/targets/gpu/runtime_compiler.h"
#include "compiler/targets/nvidia/chips.h"
#include "compiler/targets/nvidia/hopper_ptx.h"
#include "compiler/tile/emitter.h"

namespace jitattn::nvidia {

using tile::Emitter;
using tile::Expr;
using tile::Scalar;

NvidiaPrimitives::NvidiaPrimitives(const Chip& chip, const LaunchShape& shape,
                                   const Blueprint& blueprint)
    : chip_(chip),
      shape_(shape),
      persistent_(blueprint.persistent != 0),
      pairs_floats_(blueprint.routine == RoutineId::kTcgen05) {
  const std::vector<Expr> parameters = Emitter::Current().Open(
      std::vector(shape.tensor_maps > 0 ? 2 : 1, tile::Type{Scalar::kPointer}));
  arguments_ = parameters[0];
  tensor_maps_ = parameters.back();
  thread_ = ptx::SpecialRegister("tid.x");
  lane_ = thread_ % kWarpLanes;
  warp_ = ptx::Broadcast(thread_ / kWarpLanes);
}

Expr NvidiaPrimitives::ThreadIndex() { return ptx::SpecialRegister("tid.x"); }
Expr NvidiaPrimitives::BlockIndex() { return ptx::SpecialRegister("ctaid.x"); }

Expr NvidiaPrimitives::LaneIndex() {
  // The epilogue's addresses would be hoisted out of the loop over items, and spill.
  return persistent_ ? ptx::LaneAfresh() : lane_;
}

Expr NvidiaPrimitives::BlockCount() { return ptx::SpecialRegister("nctaid.x"); }

void NvidiaPrimitives::SyncBlock() { ptx::SyncBlock(); }

Expr NvidiaPrimitives::Increment(const Expr& address) {
  return ptx::Emit("atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", {tile::kI32}, {address})[0];
}

tile::Storage NvidiaPrimitives::Allocate(int values, tile::Lifetime /*lifetime*/) {
  return {tile::kF32, Emitter::Current().Reserve(tile::kF32, values)};
}

Expr NvidiaPrimitives::ExchangeLanes(const Expr& value, int mask) {
  return ptx::ShuffleXor(value, mask);
}

Expr NvidiaPrimitives::WordFromLane(const Expr& word, const Expr& lane) {
  return ptx::Shuffle(word, lane);
}

Expr NvidiaPrimitives::AnyLane(const Expr& condition) { return ptx::VoteAny(condition); }

Expr NvidiaPrimitives::Ballot(const Expr& condition) {
  return ptx::Emit("vote.sync.ballot.b32 $0, $1, -1;", {tile::kI32}, {condition})[0];
}

Expr NvidiaPrimitives::Call(const std::string& name, const std::string& source, tile::Type result,
                            const std::vector<Expr>& operands) {
  if (!splices_.contains(name)) {
    splices_[name] = SpliceOf(RuntimeCompiler::Nvrtc().Compile(chip_.name, source), name);
    Emitter::Current().Attach(splices_[name].declarations);
  }
  return ptx::Emit(splices_[name].statements, {result}, operands)[0];
}

Expr NvidiaPrimitives::Divide(const Expr& a, const Expr& b) {
  return ptx::DivideApproximately(a, b);
}

Expr NvidiaPrimitives::Exp2(const Expr& x) {
  std::vector<Expr> lanes(x.type().lanes);
  for (int i = 0; i < std::ssize(lanes); ++i) lanes[i] = ptx::Exp2(LanesOf(x, i, 1));
  return Concatenate(lanes);
}

// LLVM 21 joins a vector's conversion to f16 with its store, and if that is misaligned it writes as
// many bytes as the f32s had.
Expr NvidiaPrimitives::Narrow(const Expr& value, DType dtype) {
  if (dtype != DType::kF16 || value.type().lanes == 1) return Primitives::Narrow(value, dtype);
  std::vector<Expr> lanes(value.type().lanes);
  for (int i = 0; i < std::ssize(lanes); ++i) lanes[i] = Primitives::Narrow(Lane(value, i), dtype);
  return MakeVector(lanes);
}

Expr NvidiaPrimitives::RoughTanh(const Expr& x) {
  return ptx::Emit("tanh.approx.f32 $0, $1;", {tile::kF32}, {x})[0];
}

std::vector<Expr> NvidiaPrimitives::ReadChunk(const Expr& address) {
  return ptx::Emit("ld.global.cg.v4.f32 {$0, $1, $2, $3}, [$4];", std::vector(4, tile::kF32),
                   {address});
}

void NvidiaPrimitives::ShareFactors(const Factors& factors) {
  const Expr mine = Emitter::Current().DynamicMemory(kSharedSpace) + ThreadIndex() * kChunkBytes;
  for (int chunk = 0; chunk < std::ssize(factors); ++chunk)
    ptx::StoreShared(mine + chunk * shape_.threads * kChunkBytes, factors[chunk]);
  ptx::FenceAsyncProxy();
  ptx::SyncBlock();
  if (chip_.has_tensor_memory) probe_.emplace();
}

void NvidiaPrimitives::StopMultiplying() {
  if (probe_) probe_->Stop();
}

std::vector<Expr> NvidiaPrimitives::KeepMultiplying(std::vector<Expr> sums, const Factors& factors,
                                                    bool wide) {
  if (!wide) {
    for (size_t i = 0; i < sums.size() / 4; ++i) {
      ptx::MultiplyAccumulate(
          std::span(sums).subspan(4 * i).first<4>(), std::span(factors[i % 2]).first<4>(),
          std::span(factors[1 - i % 2]).subspan(i % 3).first<2>(), DType::kF16, DType::kF16);
    }
    return sums;
  }
  if (probe_) {
    probe_->Step();
    return sums;
  }
  constexpr int64_t kSwizzled = int64_t{1} << 62 | int64_t{64} << 32;
  const Expr shared = Emitter::Current().DynamicMemory(kSharedSpace);
  const Expr right = (shared & 0x3ffff) >> 4;
  const ptx::Wgmma shape{2 * static_cast<int>(sums.size()), DType::kF16, DType::kF16, false};
  sums = ptx::FenceWgmma(sums);
  for (int i = 0; i < kWgmmasInAProbeStep; ++i) {
    // A descriptor counts in 16 bytes, and a row holds four steps of the depth.
    sums = ptx::IssueWgmma(shape, sums, factors[i % 2], {right, kSwizzled + int64_t{i % 4} * 2});
  }
  ptx::CommitWgmma();
  return ptx::WaitForWgmma(0, sums);
}

}  // namespace jitattn::nvidia
