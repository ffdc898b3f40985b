#include "compiler/launch/launches.h"

namespace jitattn {
namespace {

// Calls `use` with the operation's grid and its own arguments.
auto WithGrid(const Problem& problem, const KernelArgs& args, const Blueprint& blueprint, int cores,
              auto use) {
  return Match(
      problem,
      [&](const Attention& attention) {
        const auto& own = std::get<AttentionKernelArgs>(args);
        return use(AttentionGrid(attention, own, blueprint, cores), own);
      },
      [&](const Merge& merge) { return use(MergeGrid(merge), std::get<MergeKernelArgs>(args)); },
      [&](const Append& append) {
        return use(AppendGrid(append), std::get<AppendKernelArgs>(args));
      },
      [&](const Matmul& matmul) {
        return use(MatmulGrid(matmul, blueprint, cores), std::get<Submatrices>(args));
      });
}

}  // namespace

LaunchPlan PlanLaunches(const Problem& problem, const KernelArgs& args, const Blueprint& blueprint,
                        const LaunchShape& shape, const Hardware& hardware) {
  return WithGrid(problem, args, blueprint, hardware.cores, [&](const auto& grid, const auto& own) {
    return grid.Plan(own, shape, hardware);
  });
}

size_t MostWorkspaceBytes(const Problem& problem, const KernelArgs& args,
                          const Blueprint& blueprint, int cores) {
  return WithGrid(problem, args, blueprint, cores,
                  [](const auto& grid, const auto&) { return grid.most_workspace_bytes(); });
}

std::optional<std::string> WhyNotTheseSizes(const Problem& problem, const Blueprint& blueprint) {
  return Match(problem, [&](const auto& each) { return WhyTooLarge(each, blueprint); });
}

}  // namespace jitattn
