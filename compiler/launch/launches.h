// From any operation to its launches.
#pragma once

#include <variant>

#include "compiler/launch/append_grid.h"
#include "compiler/launch/attention_grid.h"
#include "compiler/launch/matmul_grid.h"
#include "compiler/launch/merge_grid.h"
#include "ir/problem/problem.h"

namespace jitattn {

// A call's data. The alternatives are in the order of Problem's.
using KernelArgs =
    std::variant<AttentionKernelArgs, MergeKernelArgs, Submatrices, AppendKernelArgs>;

// The problem is not empty, and the blueprint is legal for it.
LaunchPlan PlanLaunches(const Problem& problem, const KernelArgs& args, const Blueprint& blueprint,
                        const LaunchShape& shape, const Hardware& hardware);
// No less than that plan's workspace. For attention, it serves any call with no longer lengths.
size_t MostWorkspaceBytes(const Problem& problem, const KernelArgs& args,
                          const Blueprint& blueprint, int cores);

// The part of a blueprint's legality that depends on the problem's sizes. It allocates nothing.
std::optional<std::string> WhyNotTheseSizes(const Problem& problem, const Blueprint& blueprint);

}  // namespace jitattn
