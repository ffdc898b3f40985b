// An append's arguments, work items and launch.
#pragma once

#include <optional>
#include <string>

#include "compiler/contract/blueprint.h"
#include "compiler/launch/common_args.h"
#include "compiler/launch/launch_plan.h"
#include "ir/problem/append.h"

namespace jitattn {

struct AppendKernelArgs {
  // By (batch, head, row, column). The rotary tables have only rows and columns.
  std::array<TensorArg, appended::kTensors.size()> tensors{};
  int32_t batch = 0;
  Divisor heads;
  Divisor tokens;  // Of a sequence, or of the whole batch if it is ragged.
  Divisor page_size;
  int32_t pages = 0;
  int32_t capacity = 0;   // Of a sequence.
  int32_t positions = 0;  // Of the rotary tables.
  int32_t rows = 0;       // Each is one head of one token.
  std::array<float, appended::kSides.size()> scales = {1, 1};
};

inline constexpr int kAppendedRowsInABlock = 64;

// As it is stored, by (batch, head, row, column).
inline std::array<int64_t, 4> Extents(const Append& problem, const AppendKernelArgs& args,
                                      int tensor) {
  using enum appended::Tensor;
  const AppendSignature& signature = problem.signature;
  const int64_t width = StoredWidth(signature.dtypes[tensor], signature.Columns(tensor));
  if (tensor <= kV) return {problem.batch, problem.heads, problem.rows, width};
  if (tensor <= kVTokenScales) return {args.pages, problem.heads, args.page_size.value, width};
  if (tensor <= kVScale) return {args.batch, problem.heads, 1, 1};
  if (tensor == kPageTable) return {args.batch, args.capacity / args.page_size.value, 1, 1};
  if (tensor >= kCos) return {1, 1, args.positions, width};
  return {args.batch + (tensor == kOffsets ? 1 : 0), 1, 1, 1};
}

class AppendGrid {
 public:
  // The problem must outlive it.
  explicit AppendGrid(const Append& problem) : problem_(problem) {}

  size_t most_workspace_bytes() const { return 0; }

  LaunchPlan Plan(AppendKernelArgs args, const LaunchShape& /*shape*/,
                  const Hardware& /*hardware*/) const {
    args.heads = Divisor(problem_.heads);
    args.tokens = Divisor(problem_.rows);
    args.rows = problem_.batch * problem_.heads * problem_.rows;
    LaunchPlan plan;
    // It is bound by memory, so a byte counts as a few flops.
    plan.launches.emplace_back(args, CeilDiv(args.rows, kAppendedRowsInABlock),
                               4 * problem_.LeastBytes());
    return plan;
  }

 private:
  const Append& problem_;
};

// Append::Validate has bounded its rows.
inline std::optional<std::string> WhyTooLarge(const Append& /*problem*/,
                                              const Blueprint& /*blueprint*/) {
  return std::nullopt;
}

}  // namespace jitattn
