#include "compiler/targets/nvidia/hopper_ptx.h"

#include <absl/strings/str_join.h>

#include "support/text.h"

namespace jitattn::nvidia::ptx {
namespace {

std::vector<Expr> Tied(std::string_view text, const std::vector<Expr>& sums) {
  return Emit(text, std::vector(sums.size(), tile::kF32), sums, sums.size());
}

}  // namespace

std::string OperandList(int first, int count) {
  std::vector<std::string> names(count);
  for (int i = 0; i < count; ++i) names[i] = Format("${}", first + i);
  return "{" + absl::StrJoin(names, ", ") + "}";
}

std::string SumOfDescriptor(std::string_view name, size_t start, int64_t fields) {
  return Format("cvt.u64.u32 {0}, ${1};\n\tadd.s64 {0}, {0}, {2};\n\t", name, start, fields);
}

void SetRegisterLimit(int registers, bool grows) {
  Emit(Format("setmaxnreg.{}.sync.aligned.u32 {};", grows ? "inc" : "dec", registers), {}, {});
}

void Sync(const Expr& barrier, int threads) {
  Emit(Format("bar.sync $0, {};", threads), {}, {barrier});
}

void ArriveWithoutWaiting(const Expr& barrier, int threads) {
  Emit(Format("bar.arrive $0, {};", threads), {}, {barrier});
}

void InitMbarrier(const Expr& mbarrier, int arrivals) {
  Emit(Format("mbarrier.init.shared::cta.b64 [$0], {};", arrivals), {}, {mbarrier});
}

void Arrive(const Expr& mbarrier) {
  Emit("mbarrier.arrive.shared::cta.b64 _, [$0];", {}, {mbarrier});
}

void ArriveExpecting(const Expr& mbarrier, int bytes) {
  Emit(Format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {};", bytes), {}, {mbarrier});
}

void ArriveAfterCopies(const Expr& mbarrier) {
  Emit("cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", {}, {mbarrier});
}

void Wait(const Expr& mbarrier, const Expr& parity, int timeout_ms) {
  constexpr std::string_view kPoll = "mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1;";
  const std::string loop = timeout_ms == 0 ? Format("retry:\n\t{}\n\t@!over bra retry;", kPoll)
                                           : Format(R"(.reg .pred patient;
	.reg .u64 deadline, now;
	{0}
	@over bra done;
	mov.u64 now, %globaltimer;
	add.u64 deadline, now, {1};
	retry:
	mov.u64 now, %globaltimer;
	{0}
	@over bra done;
	setp.lt.u64 patient, now, deadline;
	@patient bra retry;
	trap;
	done:)",
                                                    kPoll, int64_t{timeout_ms} * 1'000'000);
  Emit("{\n\t.reg .pred over;\n\t" + loop + "\n\t}", {}, {mbarrier, parity});
}

void FenceAsyncProxy() { Emit("fence.proxy.async.shared::cta;", {}, {}); }

void AcquireTensorMap(const Expr& map) {
  Emit("fence.proxy.tensormap::generic.acquire.gpu [$0], 128;", {}, {map});
}

void PrefetchTensorMap(const Expr& map) { Emit("prefetch.tensormap [$0];", {}, {map}); }

void LoadBox(const Expr& shared, const Expr& map, const Coordinates& at, const Expr& mbarrier) {
  Emit(
      "cp.async.bulk.tensor.4d.shared::cta.global.mbarrier::complete_tx::bytes "
      "[$0], [$1, {$2, $3, $4, $5}], [$6];",
      {}, {shared, map, at[0], at[1], at[2], at[3], mbarrier});
}

void StoreBox(const Expr& shared, const Expr& map, const Coordinates& at) {
  Emit("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [$0, {$1, $2, $3, $4}], [$5];", {},
       {map, at[0], at[1], at[2], at[3], shared});
}

void WaitForStoredBoxes() {
  Emit("cp.async.bulk.commit_group;", {}, {});
  Emit("cp.async.bulk.wait_group.read 0;", {}, {});
}

void CopyWordAsync(const Expr& shared, const Expr& global, const Expr& present) {
  Emit("cp.async.ca.shared.global [$0], [$1], 4, $2;", {}, {shared, global, Select(present, 4, 0)});
}

std::vector<Expr> WordsOf(const Expr& pointer) {
  return Emit("mov.b64 {$0, $1}, $2;", {tile::kI32, tile::kI32}, {pointer});
}

Expr PointerFrom(const Expr& low, const Expr& high) {
  return Emit("mov.b64 $0, {$1, $2};", {{tile::Scalar::kPointer, 1, kGlobalSpace}}, {low, high})[0];
}

Expr LoadAcquiring(const Expr& address) {
  return Emit("ld.acquire.gpu.global.b32 $0, [$1];", {tile::kI32}, {address})[0];
}

void StoreReleasing(const Expr& address, const Expr& value) {
  Emit("st.release.gpu.global.b32 [$0], $1;", {}, {address, value});
}

void AddChunk(const Expr& address, std::span<const Expr, 4> values) {
  Emit("red.global.gpu.relaxed.add.v4.f32 [$0], {$1, $2, $3, $4};", {},
       {address, values[0], values[1], values[2], values[3]});
}

void StoreMatrices(const Expr& address, const std::vector<Expr>& registers) {
  Emit("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};", {},
       {address, registers[0], registers[1], registers[2], registers[3]});
}

Expr PermuteBytes(const Expr& low, const Expr& high, int selector) {
  return Emit(Format("prmt.b32 $0, $1, $2, {:#x};", selector), {tile::kI32}, {low, high})[0];
}

std::vector<Expr> Pin(const std::vector<Expr>& values) { return Tied("", values); }

std::vector<Expr> FenceWgmma(const std::vector<Expr>& sums) {
  return Tied("wgmma.fence.sync.aligned;", sums);
}

std::vector<Expr> IssueWgmma(const Wgmma& shape, const std::vector<Expr>& sums,
                             const LeftSide& left, const Descriptor& right) {
  const int count = shape.columns / 2;
  std::vector<Expr> operands = sums;
  std::string text = "{\n\t.reg .b64 left, right;\n\t";
  const auto describe = [&](const Descriptor& matrix, std::string name) {
    text += SumOfDescriptor(name, count + operands.size(), matrix.fields);
    operands.push_back(matrix.start);
    return name;
  };
  const auto* registers = std::get_if<std::vector<Expr>>(&left);
  const std::string a = registers ? OperandList(count + sums.size(), 4)
                                  : describe(std::get<Descriptor>(left), "left");
  if (registers) operands.insert(operands.end(), registers->begin(), registers->end());
  const std::string b = describe(right, "right");
  // Only 16-bit operands in shared memory can be transposed, so only they say whether they are.
  const std::string transposes =
      IsFp8(shape.left) ? ""
                        : Format("{}, {}", registers ? "" : Format(", {:d}", shape.transposes_left),
                                 shape.transposes_right ? 1 : 0);
  text += Format("wgmma.mma_async.sync.aligned.m64n{}k{}.f32.{}.{} {}, {}, {}, {}, 1, 1{};\n\t}}",
                 shape.columns, 32 / SizeOf(shape.left), Name(shape.left), Name(shape.right),
                 OperandList(0, count), a, b, sums.empty() ? 0 : 1, transposes);
  return Emit(text, std::vector(count, tile::kF32), operands, sums.size());
}

void CommitWgmma() { Emit("wgmma.commit_group.sync.aligned;", {}, {}); }

std::vector<Expr> WaitForWgmma(int unfinished_groups, const std::vector<Expr>& sums) {
  return Tied(Format("wgmma.wait_group.sync.aligned {};", unfinished_groups), sums);
}

}  // namespace jitattn::nvidia::ptx
