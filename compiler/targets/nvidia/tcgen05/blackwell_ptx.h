// The instructions of tensor memory, each wrapped once. An address there is lane << 16 | column.
#pragma once

#include <functional>

#include "compiler/targets/nvidia/hopper_ptx.h"

namespace jitattn::nvidia::ptx {

inline constexpr int kTensorLanes = 128;
inline constexpr int kTensorColumns = 512;

// All but IssueProduct are for a whole warp.

// The block's only allocation, whose address goes to a word of shared memory.
void AllocateColumns(const Expr& shared, int columns);
void FreeColumns(const Expr& address, int columns);

// Each lane reads or writes adjacent columns of its own lane there. A load is over on return.
std::vector<Expr> LoadColumns(const Expr& address, int count);
void StoreColumns(const Expr& address, std::span<const Expr> words);
// A store is not over until this.
void WaitForStoredColumns();

// On either side of a barrier that orders accesses to tensor memory.
void FenceBeforeSync();
void FenceAfterSync();

// Runs `body` in one lane, which is always the same.
void IfElected(const std::function<void()>& body);

// With kTensorLanes rows.
struct TensorProduct {
  int columns;
  DType left;
  DType right;
  // Whether a side's rows, and not its columns, run along the depth.
  bool transposes_left;
  bool transposes_right;
};
using TensorLeftSide = std::variant<Descriptor, Expr>;  // Or an address in tensor memory.

// For the elected lane: sums = left x right over 32 bytes of depth, plus the sums if it `keeps`.
void IssueProduct(const TensorProduct& shape, const Expr& sums, const TensorLeftSide& left,
                  const Descriptor& right, const Expr& keeps);
// One arrival, once all the elected lane's products so far are over.
void ArriveAfterProducts(const Expr& mbarrier);

}  // namespace jitattn::nvidia::ptx
