#include "compiler/targets/amd/gcn.h"

#include "compiler/tile/emitter.h"
#include "support/text.h"

namespace jitattn::amd::gcn {
namespace {

using tile::Emitter;
using tile::Scalar;

void Run(std::string_view name, const std::vector<Expr>& operands = {}) {
  Emitter::Current().Intrinsic(Format("llvm.amdgcn.{}", name), {}, operands);
}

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

void ScheduleNext(Unit unit, int count, int id) {
  Run("sched.group.barrier", {static_cast<int>(unit), count, id});
}

}  // namespace jitattn::amd::gcn
