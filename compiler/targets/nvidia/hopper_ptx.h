// The instructions that came with Hopper, each wrapped once.
#pragma once

#include <variant>

#include "compiler/targets/nvidia/ptx.h"

namespace jitattn::nvidia::ptx {

inline constexpr int kWarpgroupWarps = 4;
inline constexpr int kWarpgroupThreads = 128;

void SetRegisterLimit(int registers, bool grows);

// Named barriers.
void Sync(const Expr& barrier, int threads);
void ArriveWithoutWaiting(const Expr& barrier, int threads);

inline constexpr int kMbarrierBytes = 8;
void InitMbarrier(const Expr& mbarrier, int arrivals);
void Arrive(const Expr& mbarrier);
// Arrives, and holds the phase open until this many bytes have been copied.
void ArriveExpecting(const Expr& mbarrier, int bytes);
// Arrives once this thread's cp.async copies so far have landed.
void ArriveAfterCopies(const Expr& mbarrier);
// Until the phase with this parity is over. It traps after the timeout, if there is one.
void Wait(const Expr& mbarrier, const Expr& parity, int timeout_ms = 0);

// Makes this thread's writes to shared memory visible to TMA and wgmma.
void FenceAsyncProxy();

// A box of a rank-4 tensor, innermost coordinate first.
using Coordinates = std::array<Expr, 4>;
// Makes TMA read a tensor map anew, which an earlier launch may have written.
void AcquireTensorMap(const Expr& map);
void PrefetchTensorMap(const Expr& map);
void LoadBox(const Expr& shared, const Expr& map, const Coordinates& at, const Expr& mbarrier);
void StoreBox(const Expr& shared, const Expr& map, const Coordinates& at);
// Until this thread's boxes have been read out of shared memory.
void WaitForStoredBoxes();

// Starts copying 4 bytes. If not `present`, it reads nothing and writes zeros.
void CopyWordAsync(const Expr& shared, const Expr& global, const Expr& present);

// A global address as two i32s, low first, and back.
std::vector<Expr> WordsOf(const Expr& pointer);
Expr PointerFrom(const Expr& low, const Expr& high);

// These work on global memory, for the whole device.
Expr LoadAcquiring(const Expr& address);
void StoreReleasing(const Expr& address, const Expr& value);
// Adds four f32, each atomically.
void AddChunk(const Expr& address, std::span<const Expr, 4> values);

// The inverse of LoadMatrices.
void StoreMatrices(const Expr& address, const std::vector<Expr>& registers);
// Byte i of the result is byte (selector >> 4 i) % 8 of `low`, then `high`.
Expr PermuteBytes(const Expr& low, const Expr& high, int selector);

struct Wgmma {
  int columns;
  DType left;
  DType right;
  bool transposes_right;  // Its rows, not its columns, run along the depth.
  bool transposes_left = false;
};

// A matrix descriptor is the sum of these. Adding them beside the product keeps LLVM from holding
// each sum in registers of its own.
struct Descriptor {
  Expr start;  // An i32, in 16 bytes.
  int64_t fields = 0;
};
using LeftSide = std::variant<Descriptor, std::vector<Expr>>;  // Or four registers.

// Text for Emit: "{$2, $3, $4}", and what puts a descriptor whose start is that operand in `name`.
std::string OperandList(int first, int count);
std::string SumOfDescriptor(std::string_view name, size_t start, int64_t fields);

// The same values, computed by this point.
std::vector<Expr> Pin(const std::vector<Expr>& values);

// These return the sums anew. Tying them to the fence and the wait keeps LLVM from moving their
// other uses into the time when the tensor cores own them.
std::vector<Expr> FenceWgmma(const std::vector<Expr>& sums);
// sums += left x right. With no sums it starts from zero.
std::vector<Expr> IssueWgmma(const Wgmma& shape, const std::vector<Expr>& sums,
                             const LeftSide& left, const Descriptor& right);
void CommitWgmma();
std::vector<Expr> WaitForWgmma(int unfinished_groups, const std::vector<Expr>& sums);

}  // namespace jitattn::nvidia::ptx
