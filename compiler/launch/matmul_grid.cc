#include "compiler/launch/matmul_grid.h"

#include <cstring>

#include "compiler/launch/row_blocks.h"
#include "compiler/launch/scheduler.h"
#include "support/integers.h"

namespace jitattn {
namespace {

// Fills in the offsets, and returns the directory's size in whole pieces.
size_t LayOut(const Partition& partition, bool with_maps, MatmulKernelArgs& args) {
  for (const Dim dim : kDims) args.counts[dim] = partition[dim].size();
  const auto [m, n, k] = static_cast<const std::array<int32_t, 3>&>(args.counts);
  const int factors = m * k + k * n;
  args.entries_at = with_maps ? factors * kTensorMapBytes : 0;
  size_t end = args.entries_at + (factors + m * n) * sizeof(DirectoryEntry);
  for (const Dim dim : kDims) {
    args.spans_at[dim] = end;
    end += args.counts[dim] * sizeof(DirectorySpan);
  }
  return RoundUp<size_t>(end, kDirectoryPieceBytes);
}

// The workspace holds the directory, unless the arguments do, and then the parts of a split.
size_t PartialsAt(size_t directory_bytes) {
  constexpr size_t kAlignment = 256;
  return directory_bytes > kDirectoryPieceBytes ? RoundUp(directory_bytes, kAlignment) : 0;
}

}  // namespace

MatmulGrid::MatmulGrid(const Matmul& problem, const Blueprint& blueprint, int cores)
    : problem_(problem),
      blueprint_(blueprint),
      block_{{blueprint.block_q, blueprint.block_n, blueprint.block_k}} {
  for (const Dim dim : kDims) blocks_[dim] = problem.partition.Blocks(dim, block_[dim]);
  const int64_t to_fill = int64_t{blueprint.split} * cores / std::max<int64_t>(items(), 1);
  split_.parts =
      std::clamp<int64_t>(std::min(to_fill, problem.k() / kLeastPartRows), 1, kMostParts);
}

size_t MatmulGrid::partials_bytes() const {
  if (split_.parts == 1) return 0;
  return items() * split_.parts * blueprint_.block_q * blueprint_.block_n * sizeof(float);
}

size_t MatmulGrid::workspace_bytes(bool with_maps) const {
  MatmulKernelArgs unused;
  return PartialsAt(LayOut(problem_.partition, with_maps, unused)) + partials_bytes();
}

std::vector<char> MatmulGrid::Directory(const Submatrices& submatrices, const LaunchShape& shape,
                                        const Hardware& hardware, MatmulKernelArgs& args) const {
  std::vector<char> directory(LayOut(problem_.partition, shape.has_boxes(), args));
  const auto put = [&](size_t start, size_t index, const auto& record) {
    std::memcpy(&directory[start + index * sizeof record], &record, sizeof record);
  };
  ForEachSubmatrix(problem_.partition, [&](const Submatrix& place) {
    const TensorArg& tensor = submatrices[place.index];
    put(args.entries_at, place.index,
        DirectoryEntry{tensor.data, tensor.strides[2], tensor.strides[3]});
    if (!shape.has_boxes() || place.operand.written) return;
    const TensorType type = problem_.signature[place.operand];
    BoxedTensor boxed{shape.boxes[place.operand.index], tensor, place.extents, SizeOf(type.dtype)};
    if (type.layout == LayoutClass::kColumns) {
      std::swap(boxed.tensor.strides[2], boxed.tensor.strides[3]);
      std::swap(boxed.extents[2], boxed.extents[3]);
    }
    hardware.maps->WriteTensorMap(boxed, &directory[place.index * kTensorMapBytes]);
  });
  for (const Dim dim : kDims) {
    int32_t first_block = 0;
    size_t index = 0;
    for (const int32_t size : problem_.partition[dim]) {
      put(args.spans_at[dim], index++, DirectorySpan{size, first_block});
      first_block += CeilDiv(size, block_[dim]);
    }
  }
  return directory;
}

LaunchPlan MatmulGrid::Plan(const Submatrices& submatrices, const LaunchShape& shape,
                            const Hardware& hardware) const {
  MatmulKernelArgs args{.split = split_};
  for (const Dim dim : kDims) args.blocks[dim] = blocks_[dim];
  const std::vector<char> directory = Directory(submatrices, shape, hardware, args);
  const size_t partials_at = PartialsAt(directory.size());
  args.in_memory = partials_at > 0 ? 1 : 0;
  args.copies_piece = 1;
  LaunchPlan plan;
  plan.workspace_bytes = partials_at + partials_bytes();
  for (size_t at = 0; at < directory.size(); at += kDirectoryPieceBytes) {
    std::memcpy(args.piece.data(), &directory[at], kDirectoryPieceBytes);
    if (args.in_memory == 0) break;
    plan.launches.emplace_back(args, 1, 0)
        .PointIntoWorkspace(offsetof(MatmulKernelArgs, directory), at);
  }
  args.copies_piece = 0;
  const auto add = [&](int sharers, double flops) {
    Launch& launch = plan.launches.emplace_back(
        args, Scheduler::Of(blueprint_).Blocks(items(), sharers, hardware), flops);
    if (args.in_memory != 0) launch.PointIntoWorkspace(offsetof(MatmulKernelArgs, directory), 0);
    if (split_.parts > 1)
      launch.PointIntoWorkspace(offsetof(MatmulKernelArgs, split.partials), partials_at);
  };
  add(split_.parts, problem_.Flops());
  args.split.joining = 1;
  if (split_.parts > 1) add(1, JoiningFlops(partials_bytes()));
  return plan;
}

std::optional<std::string> WhyTooLarge(const Matmul& problem, const Blueprint& blueprint) {
  return WhyTooManyBlocks(MatmulGrid(problem, blueprint, /*cores=*/1).items());
}

}  // namespace jitattn
