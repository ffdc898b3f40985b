// Each PTX instruction that LLVM would not choose by itself, wrapped once.
//
// A shared memory address is an i32. A register that holds two 16-bit floats is an i32 too.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/targets/gpu/gpu_primitives.h"
#include "support/dtype.h"

namespace jitattn::nvidia::ptx {

using tile::Expr;

// One instruction. In `text`, $0 and up are the results and then the operands. The first `tied`
// operands share their registers with the results.
std::vector<Expr> Emit(std::string_view text, const std::vector<tile::Type>& results,
                       const std::vector<Expr>& operands, size_t tied = 0);

// "tid.x", "ctaid.x".
Expr SpecialRegister(std::string_view name);
// LLVM cannot share or hoist what is worked out from this, so it holds no register beforehand.
Expr LaneAfresh();
void SyncBlock();
void SyncWarp();
Expr ShuffleXor(const Expr& value, int mask);
Expr Shuffle(const Expr& value, const Expr& lane);
// Lane 0's value. It tells ptxas that the result is the same for the whole warp.
Expr Broadcast(const Expr& value);

Expr VoteAny(const Expr& condition);

Expr Exp2(const Expr& x);
Expr DivideApproximately(const Expr& a, const Expr& b);
Expr FmaTowardZero(const Expr& a, const Expr& b, const Expr& c);
// Rounds two f32 to f16 or bf16 in an i32, or to e4m3 or e5m2 in an i16; `low` comes first in
// memory.
Expr Pack(const Expr& low, const Expr& high, DType dtype);

// The four bytes of a word, as two registers of f16. It needs Chip::converts_fp8.
std::vector<Expr> WidenFp8(const Expr& word, DType dtype);
Expr MultiplyHalves(const Expr& a, const Expr& b);

// `value` is an i16, an i32 or four i32.
void StoreShared(const Expr& address, const std::vector<Expr>& value);
std::vector<Expr> LoadSharedChunk(const Expr& address);
// One word or two.
std::vector<Expr> LoadShared(const Expr& address, int words);

// Starts copying 4, 8 or 16 bytes. If not `present`, it reads nothing and writes zeros.
void CopyAsync(const Expr& shared, const Expr& global, const Expr& present, int bytes = 16);
void CommitCopies();
// Until no more than `groups` of this thread's committed groups are unfinished.
void WaitForCopies(int groups);

// Four 8 x 8 matrices of 16-bit elements; lane 8 m + r gives the address of matrix m's row r.
std::vector<Expr> LoadMatrices(const Expr& address, bool transpose);
// c (16 x 8, f32) += a (16 x 32 bytes) b (32 bytes x 8). f32 is read as TF32.
void MultiplyAccumulate(std::span<Expr, 4> c, std::span<const Expr, 4> a,
                        std::span<const Expr, 2> b, DType of_a, DType of_b);

}  // namespace jitattn::nvidia::ptx
