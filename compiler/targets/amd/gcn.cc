#include "compiler/targets/amd/gcn.h"

#include "compiler/targets/amd/amd_primitives.h"
#include "compiler/tile/emitter.h"
#include "support/text.h"

namespace jitattn::amd::gcn {
namespace {

using tile::Emitter;
using tile::Scalar;

void Run(std::string_view name, const std::vector<Expr>& operands = {}) {
  Emitter::Current().Intrinsic(Format("llvm.amdgcn.{}", name), {}, operands);
}

// RDNA counts stores apart from loads (RDNA3 ISA guide, section 5.6; RDNA4, section 5.7).
void AwaitMemory() {
  const int rdna = CurrentChip().rdna;
  if (rdna >= 4) {
    for (const char* counter : {"s.wait.loadcnt", "s.wait.storecnt"})
      Run(counter, {Expr::Constant({Scalar::kI16}, 0)});
    return;
  }
  Run("s.waitcnt", {0});
  if (rdna == 3) Emitter::Current().Assembly("s_waitcnt_vscnt null, 0", "", {}, {});
}

void Meet(bool fenced) {
  if (fenced) Emitter::Current().Fence(/*release=*/true);
  // At the top of a loop, LLVM 21 drops a fence's own wait if the way in has nothing pending.
  AwaitLds();
  Run("s.barrier");
  if (fenced) Emitter::Current().Fence(/*release=*/false);
}

}  // namespace

const Chip& CurrentChip() { return static_cast<AmdPrimitives&>(GpuPrimitives::Current()).chip(); }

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

Expr OpaqueScalar(const Expr& word) {
  return Emitter::Current().Assembly("", "=s,0", {word.type()}, {word})[0];
}

Expr PermuteBytes(const Expr& low, const Expr& high, std::array<int, 4> bytes) {
  return Call("perm", tile::kI32,
              {high, low, bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24});
}

Expr FromOtherHalf(const Expr& word) {
  constexpr int kLanes0To7 = 0x76543210;
  constexpr int kLanes8To15 = static_cast<int>(0xfedcba98);
  return Call("permlanex16", tile::kI32,
              {word, word, kLanes0To7, kLanes8To15, tile::Bool(false), tile::Bool(true)});
}

// On RDNA a block's waves use two L0 caches, so a fence waits for every load and empties the cache
// (LLVM's AMDGPUUsage, "Memory Model GFX10-GFX11"). LDS needs neither, and LLVM moves no access
// across the wait or the barrier, which may touch any memory for all it knows.
void SyncBlock() { Meet(/*fenced=*/CurrentChip().rdna == 0); }

void SyncBlockAndMemory() {
  AwaitMemory();
  Meet(/*fenced=*/true);
}

void TakeTurn(int priority) {
  Run("sched.barrier", {0});
  SyncBlock();
  Run("s.setprio", {Expr::Constant({Scalar::kI16}, priority)});
  Run("sched.barrier", {0});
}

void Nap() { Run("s.sleep", {1}); }

// Each family packs the counters in its own way. A full one means no wait.
void AwaitLds(int pending) {
  constexpr int kOthersOnCdna = 0xc07f;
  constexpr int kOthersOnRdna3 = 0xfc07;
  const int rdna = CurrentChip().rdna;
  const int count = std::min(pending, rdna > 0 ? 62 : 14);
  if (rdna >= 4) return Run("s.wait.dscnt", {Expr::Constant({Scalar::kI16}, count)});
  Run("s.waitcnt", {rdna == 3 ? kOthersOnRdna3 | count << 4 : kOthersOnCdna | count << 8});
}

void AwaitLoads() {
  constexpr int kOtherCounters = 0x0f70;
  Run("s.waitcnt", {kOtherCounters});
}

Registers LoadLds(const Expr& address, int words) {
  return Parted(Load({Scalar::kI32, words}, SharedPointer(address), words * kWordBytes));
}

Registers LoadLdsTransposed(const Expr& address) {
  const Expr column = Call("ds.read.tr16.b64", {Scalar::kI16, 4}, {SharedPointer(address)});
  return Parted(Bitcast(column, {Scalar::kI32, 2}));
}

void StoreLds(const Expr& address, std::span<const Expr> words) {
  Store(Joined(words), SharedPointer(address), words.size() * kWordBytes);
}

Expr Buffer(const Expr& start, const Expr& bytes) {
  constexpr int kResourceSpace = 8;
  constexpr int kRawWords = 0x27000;  // A format that is not "invalid"; raw loads ignore the rest.
  // RDNA compares the end of each word with the size only if OOB_SELECT is 3. With zero there,
  // every load would be out of range (RDNA3 and RDNA4 ISA guides, sections 9.4.1 and 9.6). Bit 24
  // does nothing to a load, and makes it the word that MLIR and Triton use.
  constexpr int kRdnaRawWords = kRawWords | 3 << 28 | 1 << 24;
  return Call("make.buffer.rsrc", {Scalar::kPointer, 1, kResourceSpace},
              {Uniform(start), Expr::Constant({Scalar::kI16}, 0), Uniform(bytes),
               CurrentChip().rdna > 0 ? kRdnaRawWords : kRawWords});
}

// The scalar offset stays zero, since CDNA's bounds check leaves it out.
Registers LoadFromBuffer(const Expr& buffer, const Expr& offset, int words) {
  return Parted(Call("raw.ptr.buffer.load", {Scalar::kI32, words}, {buffer, offset, 0, 0}));
}

void LoadFromBufferToLds(const Expr& buffer, const Expr& offset, int bytes, const Expr& address) {
  Run("raw.ptr.buffer.load.lds", {buffer, SharedPointer(address), bytes, offset, 0, 0, 0});
}

void AddToBuffer(const Expr& buffer, const Expr& offset, const Expr& value) {
  // That is the least scope of an atomic before RDNA 4.
  constexpr int kDeviceScope = 2 << 3;
  Call("raw.ptr.buffer.atomic.fadd", tile::kF32,
       {value, buffer, offset, 0, CurrentChip().rdna >= 4 ? kDeviceScope : 0});
}

void KeepInOrder(bool arithmetic_too) {
  constexpr int kScalar = 0x4;
  constexpr int kVectorAndTranscendental = 0x402;
  Run("sched.barrier", {kScalar | (arithmetic_too ? 0 : kVectorAndTranscendental)});
}

}  // namespace jitattn::amd::gcn
