#include "compiler/targets/nvidia/ptx.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "compiler/targets/nvidia/chips.h"
#include "compiler/tile/emitter.h"
#include "support/text.h"

namespace jitattn::nvidia::ptx {
namespace {

using tile::Emitter;
using tile::kF32;
using tile::kI32;
using tile::Scalar;

std::string Constraint(tile::Type type) {
  if (type.scalar == Scalar::kBool) return "b";
  if (type.scalar == Scalar::kF32) return "f";
  return type.bytes() == 2 ? "h" : type.bytes() == 4 ? "r" : "l";
}

}  // namespace

std::vector<Expr> Emit(std::string_view text, const std::vector<tile::Type>& results,
                       const std::vector<Expr>& operands, size_t tied) {
  std::vector<std::string> constraints;
  constraints.reserve(results.size() + operands.size());
  for (const tile::Type result : results) constraints.push_back("=" + Constraint(result));
  for (size_t i = 0; i < operands.size(); ++i) {
    constraints.push_back(i < tied ? std::to_string(i) : Constraint(operands[i].type()));
  }
  return Emitter::Current().Assembly(text, absl::StrJoin(constraints, ","), results, operands);
}

Expr SpecialRegister(std::string_view name) {
  return Emitter::Current().Intrinsic(Format("llvm.nvvm.read.ptx.sreg.{}", name), {kI32}, {})[0];
}

void SyncBlock() { Emit("bar.sync 0;", {}, {}); }
void SyncWarp() { Emit("bar.warp.sync -1;", {}, {}); }

Expr ShuffleXor(const Expr& value, int mask) {
  return Emit(Format("shfl.sync.bfly.b32 $0, $1, {}, 31, -1;", mask), {value.type()}, {value})[0];
}

Expr Shuffle(const Expr& value, const Expr& lane) {
  return Emit("shfl.sync.idx.b32 $0, $1, $2, 31, -1;", {value.type()}, {value, lane})[0];
}

Expr LaneAfresh() { return Emit("mov.u32 $0, %laneid;", {tile::kI32}, {})[0] % kWarpLanes; }

Expr Broadcast(const Expr& value) {
  return Emit("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", {value.type()}, {value})[0];
}

Expr VoteAny(const Expr& condition) {
  return Emit("vote.sync.any.pred $0, $1, -1;", {tile::kBool}, {condition})[0];
}

Expr Exp2(const Expr& x) {
  // As assembly, so that LLVM cannot sink it past the wait for a product that it should overlap.
  return Emit("ex2.approx.ftz.f32 $0, $1;", {kF32}, {x})[0];
}

Expr DivideApproximately(const Expr& a, const Expr& b) {
  return Emitter::Current().Intrinsic("llvm.nvvm.div.approx.ftz.f", {kF32}, {a, b})[0];
}

Expr FmaTowardZero(const Expr& a, const Expr& b, const Expr& c) {
  return Emitter::Current().Intrinsic("llvm.nvvm.fma.rz.f", {kF32}, {a, b, c})[0];
}

Expr Pack(const Expr& low, const Expr& high, DType dtype) {
  return Emit(
      Format("cvt.rn.{}{}x2.f32 $0, $1, $2;", IsFp8(dtype) ? "satfinite." : "", Name(dtype)),
      {IsFp8(dtype) ? tile::Type{Scalar::kI16} : kI32}, {high, low})[0];
}

std::vector<Expr> WidenFp8(const Expr& word, DType dtype) {
  const Expr pairs = Bitcast(word, {Scalar::kI16, 2});
  const auto widen = [&](int pair) {
    return Emit(Format("cvt.rn.f16x2.{}x2 $0, $1;", Name(dtype)), {kI32}, {Lane(pairs, pair)})[0];
  };
  return {widen(0), widen(1)};
}

Expr MultiplyHalves(const Expr& a, const Expr& b) {
  return Emit("mul.rn.f16x2 $0, $1, $2;", {kI32}, {a, b})[0];
}

void StoreShared(const Expr& address, const std::vector<Expr>& value) {
  std::vector<Expr> operands = {address};
  operands.insert(operands.end(), value.begin(), value.end());
  Emit(value.size() == 4 ? "st.shared.v4.b32 [$0], {$1, $2, $3, $4};"
                         : Format("st.shared.b{} [$0], $1;", 8 * value[0].type().bytes()),
       {}, operands);
}

std::vector<Expr> LoadSharedChunk(const Expr& address) {
  return Emit("ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];", std::vector(4, kI32), {address});
}

std::vector<Expr> LoadShared(const Expr& address, int words) {
  return Emit(words == 1 ? "ld.shared.b32 $0, [$1];" : "ld.shared.v2.b32 {$0, $1}, [$2];",
              std::vector(words, kI32), {address});
}

void CopyAsync(const Expr& shared, const Expr& global, const Expr& present, int bytes) {
  // Only whole chunks can go past L1.
  Emit(Format("cp.async.{}.shared.global [$0], [$1], {}, $2;", bytes == kChunkBytes ? "cg" : "ca",
              bytes),
       {}, {shared, global, Select(present, bytes, 0)});
}

void CommitCopies() { Emit("cp.async.commit_group;", {}, {}); }
void WaitForCopies(int groups) { Emit(Format("cp.async.wait_group {};", groups), {}, {}); }

std::vector<Expr> LoadMatrices(const Expr& address, bool transpose) {
  return Emit(Format("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{$0, $1, $2, $3}}, [$4];",
                     transpose ? ".trans" : ""),
              std::vector(4, kI32), {address});
}

void MultiplyAccumulate(std::span<Expr, 4> c, std::span<const Expr, 4> a,
                        std::span<const Expr, 2> b, DType of_a, DType of_b) {
  const auto name = [](DType dtype) { return dtype == DType::kF32 ? "tf32" : Name(dtype); };
  const std::string text = Format(
      "mma.sync.aligned.m16n8k{}.row.col.f32.{}.{}.f32 "
      "{{$0, $1, $2, $3}}, {{$4, $5, $6, $7}}, {{$8, $9}}, {{$10, $11, $12, $13}};",
      32 / SizeOf(of_a), name(of_a), name(of_b));
  std::ranges::copy(Emit(text, std::vector(4, kF32),
                         {a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3]}),
                    c.begin());
}

}  // namespace jitattn::nvidia::ptx
