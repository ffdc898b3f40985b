#include "compiler/targets/amd/gcn.h"

#include <algorithm>

#include "compiler/tile/emitter.h"
#include "support/text.h"

namespace jitattn::amd::gcn {
namespace {

using tile::Emitter;
using tile::Scalar;

void Run(std::string_view name, const std::vector<Expr>& operands = {}) {
  Emitter::Current().Intrinsic(Format("llvm.amdgcn.{}", name), {}, operands);
}

bool IsE5m2(DType dtype) { return Info(dtype).mantissa_bits == 2; }

}  // namespace

Expr Call(std::string_view name, tile::Type result, const std::vector<Expr>& operands) {
  return Emitter::Current().Intrinsic(Format("llvm.amdgcn.{}", name), {result}, operands)[0];
}

Expr Joined(std::span<const Expr> registers) {
  return registers.size() == 1 ? registers[0]
                               : tile::MakeVector({registers.begin(), registers.end()});
}

Registers Parted(const Expr& joined) {
  Registers registers(joined.type().lanes, joined);
  for (int i = 0; i < std::ssize(registers) && registers.size() > 1; ++i) {
    registers[i] = Lane(joined, i);
  }
  return registers;
}

Expr Uniform(const Expr& value) { return Call("readfirstlane", value.type(), {value}); }

Expr Opaque(const Expr& word) {
  return Emitter::Current().Assembly("", "=v,0", {word.type()}, {word})[0];
}

Expr PermuteBytes(const Expr& low, const Expr& high, std::array<int, 4> bytes) {
  return Call("perm", tile::kI32,
              {high, low, bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24});
}

void SyncBlock() {
  Emitter::Current().Fence(/*release=*/true);
  // At the top of a loop, LLVM 21 drops the fence's own wait if the way in has nothing pending.
  constexpr int kNoLdsPending = 0xc07f;
  Run("s.waitcnt", {kNoLdsPending});
  Run("s.barrier");
  Emitter::Current().Fence(/*release=*/false);
}

Registers LoadLdsChunk(const Expr& address) {
  return Parted(Load({Scalar::kI32, kChunkWords}, SharedPointer(address), kChunkBytes));
}

void StoreLds(const Expr& address, std::span<const Expr> words) {
  Store(Joined(words), SharedPointer(address), words.size() * kWordBytes);
}

Expr Buffer(const Expr& start, const Expr& bytes) {
  constexpr int kResourceSpace = 8;
  constexpr int kRawWords = 0x27000;  // A format that is not "invalid"; raw loads ignore the rest.
  return Call("make.buffer.rsrc", {Scalar::kPointer, 1, kResourceSpace},
              {Uniform(start), Expr::Constant({Scalar::kI16}, 0), Uniform(bytes), kRawWords});
}

// The scalar offset stays zero, since the bounds check leaves it out.
Registers LoadFromBuffer(const Expr& buffer, const Expr& offset, int words) {
  return Parted(Call("raw.ptr.buffer.load", {Scalar::kI32, words}, {buffer, offset, 0, 0}));
}

Mfma::Mfma(const Chip& chip, int side, DType left, DType right, int words_in_all)
    : generation(chip.generation), square(side), a_dtype(left), b_dtype(right), words(2) {
  const int widest = IsFp8(left) ? 8 : 4;
  if (generation >= 4 && words_in_all % widest == 0) words = widest;
}

void Mfma::Accumulate(std::span<Expr> c, std::span<const Expr> a, std::span<const Expr> b) const {
  const int depth = words * kWordBytes / SizeOf(a_dtype) * kWaveLanes / square;
  const std::string shape = Format("f32.{0}x{0}x{1}", square, depth);
  const auto format = [](DType dtype) { return IsE5m2(dtype) ? "bf8" : "fp8"; };
  std::string name;
  tile::Type type{Scalar::kI32, words};
  std::vector<Expr> controls = {0, 0, 0};
  if (!IsFp8(a_dtype)) {
    const bool half = a_dtype == DType::kF16;
    name = words == 2 ? Format("mfma.{}{}", shape, half ? "f16" : "bf16.1k")
                      : Format("mfma.{}.{}", shape, half ? "f16" : "bf16");
    type = {half ? Scalar::kF16 : words == 2 ? Scalar::kI16 : Scalar::kBF16, 2 * words};
  } else if (words == 2) {
    name = Format("mfma.{}.{}.{}", shape, format(a_dtype), format(b_dtype));
    type = tile::kI64;
  } else {
    // With scales of zero, LLVM picks the form that has none.
    name = Format("mfma.scale.{}.f8f6f4", shape);
    controls = {IsE5m2(a_dtype) ? 1 : 0, IsE5m2(b_dtype) ? 1 : 0, 0, 0, 0, 0};
  }
  std::vector<Expr> operands = {Bitcast(Joined(a), type), Bitcast(Joined(b), type), Joined(c)};
  operands.insert(operands.end(), controls.begin(), controls.end());
  std::ranges::copy(Parted(Call(name, {Scalar::kF32, sums()}, operands)), c.begin());
}

void ScheduleNext(Unit unit, int count, int id) {
  Run("sched.group.barrier", {static_cast<int>(unit), count, id});
}

}  // namespace jitattn::amd::gcn
