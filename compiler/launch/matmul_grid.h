// A matmul's arguments, work items and launches. kernels/matmul/directory.h is the kernel's side.
//
// The kernel finds its submatrices in a directory. That holds a tensor map for each of the
// factors', if the kernel has boxes; then an entry for each; then each dim's spans. A small one
// travels in the arguments. A large one reaches the workspace through them, a launch for each
// piece, so that a captured graph keeps its own.
#pragma once

#include <vector>

#include "compiler/launch/launch_plan.h"
#include "ir/problem/matmul.h"

namespace jitattn {

struct DirectoryEntry {
  void* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct DirectorySpan {
  int32_t size;
  int32_t first_block;
};

inline constexpr int kDirectoryPieceBytes = 1000;

// In the order of ForEachSubmatrix.
using Submatrices = std::vector<TensorArg>;

struct MatmulKernelArgs {
  std::array<char, kDirectoryPieceBytes> piece{};  // First, since tensor maps must be aligned.
  SplitArgs split;
  int32_t copies_piece = 0;  // This launch only copies `piece` to `directory`.
  void* directory = nullptr;
  int32_t in_memory = 0;  // Otherwise `piece` is the whole directory.
  int32_t entries_at = 0;
  PerDim<int32_t> spans_at{};
  PerDim<int32_t> counts{};  // Of submatrices.
  PerDim<int32_t> blocks{};
};

// Each is a block of the output.
template <typename Int>
Int MatmulItems(const PerDim<Int>& blocks) {
  return blocks[Dim::kM] * blocks[Dim::kN];
}

// An item's row and column, in blocks. Items run down a band of rows before they move across, so
// that neighbours share both factors in cache.
template <typename Int>
std::pair<Int, Int> PlaceOfMatmulItem(const PerDim<Int>& blocks, const Int& item, auto smaller) {
  const Int band = 8;
  const Int in_a_band = smaller(blocks[Dim::kM], band) * blocks[Dim::kN];
  const Int top = item / in_a_band * band;
  const Int height = smaller(blocks[Dim::kM] - top, band);
  return {top + item % in_a_band % height, item % in_a_band / height};
}

class MatmulGrid {
 public:
  // The problem must outlive it.
  MatmulGrid(const Matmul& problem, const Blueprint& blueprint, int cores);

  int64_t items() const { return MatmulItems(blocks_); }
  const PerDim<int64_t>& blocks() const { return blocks_; }
  const SplitArgs& split() const { return split_; }
  size_t partials_bytes() const;
  size_t workspace_bytes(bool with_maps = false) const;
  size_t most_workspace_bytes() const { return workspace_bytes(/*with_maps=*/true); }

  LaunchPlan Plan(const Submatrices& submatrices, const LaunchShape& shape,
                  const Hardware& hardware) const;

 private:
  std::vector<char> Directory(const Submatrices& submatrices, const LaunchShape& shape,
                              const Hardware& hardware, MatmulKernelArgs& args) const;

  const Matmul& problem_;
  Blueprint blueprint_;
  PerDim<int> block_;
  PerDim<int64_t> blocks_{};
  SplitArgs split_;
};

std::optional<std::string> WhyTooLarge(const Matmul& problem, const Blueprint& blueprint);

}  // namespace jitattn
