#include "compiler/targets/amd/amd_primitives.h"

#include "compiler/targets/amd/gcn.h"
#include "compiler/targets/amd/matrix/fragments.h"
#include "compiler/targets/amd/packing.h"
#include "compiler/targets/gpu/runtime_compiler.h"
#include "compiler/tile/emitter.h"

namespace jitattn::amd {

using tile::Emitter;
using tile::Expr;
using tile::Scalar;

AmdPrimitives::AmdPrimitives(const Chip& chip, const LaunchShape& shape)
    : chip_(chip),
      shape_(shape),
      parameters_(
          Emitter::Current().Open({{Scalar::kPointer, 1, gcn::kConstantSpace}, tile::kI32})),
      thread_(gcn::Call("workitem.id.x", tile::kI32) % shape.threads),
      warp_(shape.threads == chip.lanes() ? 0 : gcn::Uniform(thread_ / chip.lanes())) {}

Expr AmdPrimitives::ArgumentsAfresh() {
  return Emitter::Current().Assembly("", "=s,0", {Arguments().type()}, {Arguments()})[0];
}

Expr AmdPrimitives::BlockIndex() {
  return gcn::Call("workgroup.id.x", tile::kI32) + parameters_[1];
}

void AmdPrimitives::SyncBlock() { gcn::SyncBlockAndMemory(); }

tile::Storage AmdPrimitives::Allocate(int values, tile::Lifetime /*lifetime*/) {
  return {tile::kF32, Emitter::Current().Reserve(tile::kF32, values, gcn::kPrivateSpace)};
}

Expr AmdPrimitives::WordFromLane(const Expr& word, const Expr& lane) {
  return gcn::Call("ds.bpermute", tile::kI32, {lane * gcn::kWordBytes, word});
}

Expr AmdPrimitives::ExchangeLanes(const Expr& value, int mask) {
  const Expr word = Bitcast(value, tile::kI32);
  const bool swaps_halves = chip_.rdna > 0 && mask == chip_.lanes() / 2;
  return Bitcast(swaps_halves ? gcn::FromOtherHalf(word) : WordFromLane(word, LaneIndex() ^ mask),
                 value.type());
}

Expr AmdPrimitives::AnyLane(const Expr& condition) {
  const Expr votes = Ballot(condition);
  return votes != Expr::Constant(votes.type(), 0);
}

Expr AmdPrimitives::Ballot(const Expr& condition) {
  return gcn::Call("ballot", chip_.lanes() == 64 ? tile::kI64 : tile::kI32, {condition});
}

Expr AmdPrimitives::Call(const std::string& name, const std::string& source, tile::Type result,
                         const std::vector<Expr>& operands) {
  Emitter::Current().Attach(RuntimeCompiler::Hiprtc().Compile(chip_.name, source));
  return Emitter::Current().Call(name, result, operands);
}

Expr AmdPrimitives::Divide(const Expr& a, const Expr& b) {
  return a * gcn::Call("rcp", tile::kF32, {b});
}

Expr AmdPrimitives::Exp2(const Expr& x) { return gcn::Call("exp2", tile::kF32, {x}); }

static Expr EachLane(const Expr& vector, const std::function<Expr(const Expr&)>& function) {
  tile::Registers lanes = gcn::Parted(vector);
  std::ranges::transform(lanes, lanes.begin(), function);
  return gcn::Joined(lanes);
}

Expr AmdPrimitives::Widen(const Expr& stored, DType dtype) {
  if (!chip_.IsNativeFp8(dtype)) return Primitives::Widen(stored, dtype);
  return EachLane(stored, [&](const Expr& code) {
    return Unpack(chip_, std::array{ZeroExtend(code, Scalar::kI32)}, dtype)[0];
  });
}

Expr AmdPrimitives::Narrow(const Expr& value, DType dtype) {
  // LLVM would fuse a product into the conversion by adding +0 to it, which loses a -0.
  if (dtype == DType::kF16) return Primitives::Narrow(EachLane(value, gcn::Opaque), dtype);
  if (!chip_.IsNativeFp8(dtype)) return Primitives::Narrow(value, dtype);
  return EachLane(value, [&](const Expr& one) {
    return Cast(Pack(chip_, tile::Registers(gcn::kWordBytes, one), dtype, Values::kAny)[0],
                Scalar::kI8);
  });
}

// A probe's block reads as much in one step as L1 holds.
std::vector<Expr> AmdPrimitives::ReadChunk(const Expr& address) {
  return gcn::Parted(Load({Scalar::kF32, gcn::kChunkWords}, address, kChunkBytes));
}

std::vector<Expr> AmdPrimitives::KeepMultiplying(std::vector<Expr> sums, const Factors& factors,
                                                 bool /*wide*/) {
  const Fragments fragments(chip_, chip_.rdna > 0 ? 16 : 32);
  const MatrixInstruction instruction =
      fragments.Instruction(DType::kF16, DType::kF16, gcn::kChunkWords);
  // An operand that is repeated takes both chunks.
  Factors sides = factors;
  for (const int side : {0, 1})
    std::ranges::copy(factors[1 - side], std::back_inserter(sides[side]));
  // The sides change places, so that no instruction has the operands of the one before.
  const auto part = [&](size_t side, int word) {
    return std::span(sides[side % 2]).subspan(word, instruction.words);
  };
  for (size_t i = 0; i < sums.size(); i += instruction.sums) {
    for (int word = 0; word < fragments.words(); word += instruction.words) {
      instruction.Accumulate(std::span(sums).subspan(i, instruction.sums),
                             part(i / instruction.sums, word),
                             part(i / instruction.sums + 1, word));
    }
  }
  return sums;
}

}  // namespace jitattn::amd
