// Each AMDGCN instruction that LLVM would not choose by itself, wrapped once. All are intrinsics:
// LLVM puts no waits around inline assembly.
//
// An LDS address is an i32. So is a *word*, which holds two or four narrow floats.
#pragma once

#include <span>
#include <string_view>

#include "compiler/targets/amd/chips.h"
#include "compiler/targets/gpu/gpu_primitives.h"
#include "compiler/tile/tile.h"

namespace jitattn::amd::gcn {

using tile::Expr;
using tile::Registers;

inline constexpr int kConstantSpace = 4;
inline constexpr int kPrivateSpace = 5;
using tile::kWordBytes;
inline constexpr int kChunkWords = kChunkBytes / kWordBytes;

// That of the kernel which is being emitted.
const Chip& CurrentChip();

// llvm.amdgcn.NAME
Expr Call(std::string_view name, tile::Type result, const std::vector<Expr>& operands = {});

// Adjacent registers as one value, and back.
Expr Joined(std::span<const Expr> registers);
Registers Parted(const Expr& joined);

// The first lane's value, in a scalar register.
Expr Uniform(const Expr& value);
// The same word in a vector register. LLVM neither reuses nor hoists what is made from it.
Expr Opaque(const Expr& word);
// Likewise in a scalar register, for a word that is the same in every lane.
Expr OpaqueScalar(const Expr& word);
// Byte i of the result is byte `bytes[i]` of the eight that `low` and `high` make.
Expr PermuteBytes(const Expr& low, const Expr& high, std::array<int, 4> bytes);

// The word of the lane that is 16 from this one. Only for waves of 32.
Expr FromOtherHalf(const Expr& word);

// All the block's waves meet, and then see what the others stored in LDS. Loads stay in flight.
void SyncBlock();
// The same, for what they stored in global memory too.
void SyncBlockAndMemory();
// A barrier that no instruction crosses, after which this wave has that priority on its SIMD.
void TakeTurn(int priority);
// Leaves the SIMD to other waves for a moment.
void Nap();
// Waits for all this wave's accesses to LDS but so many of the latest.
void AwaitLds(int pending = 0);
// And for all its loads from memory. Only for CDNA.
void AwaitLoads();

Registers LoadLds(const Expr& address, int words);
// Each 16 lanes fetch a 4 x 16 matrix of 16-bit elements, four at each lane's address and row by
// row. Each lane gets a column (CDNA4 ISA guide, section 11.4). Every lane must ask.
Registers LoadLdsTransposed(const Expr& address);
void StoreLds(const Expr& address, std::span<const Expr> words);

// Memory whose bounds the hardware checks. Loads past them give zeros.
Expr Buffer(const Expr& start, const Expr& bytes);
Registers LoadFromBuffer(const Expr& buffer, const Expr& offset, int words);
// Each lane's bytes go to LDS, after those of the lane before. The first lane's go to `address`.
void LoadFromBufferToLds(const Expr& buffer, const Expr& offset, int bytes, const Expr& address);
// Adds an f32 atomically for the whole device, or past the bounds does nothing.
void AddToBuffer(const Expr& buffer, const Expr& offset, const Expr& value);
inline constexpr int kPastAnyBuffer = 0x7fff0000;

// The scheduler moves no product and no access to LDS across this.
void KeepInOrder(bool arithmetic_too);

}  // namespace jitattn::amd::gcn
