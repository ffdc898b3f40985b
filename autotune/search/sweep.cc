#include "autotune/search/sweep.h"

#include <map>

#include "compiler/legality.h"

namespace jitattn {
namespace {

constexpr int kMostWarps = 32;

// Up to the first that covers the length, since larger ones do the same work.
std::vector<int> SizesFor(int64_t length) {
  std::vector<int> sizes = {16};
  while (sizes.back() < std::min<int64_t>(length, 512)) sizes.push_back(2 * sizes.back());
  return sizes;
}

}  // namespace

std::vector<Blueprint> TileSweep(const Problem& problem, const Blueprint& usual, const Model& model,
                                 const Target& target) {
  const auto [rows, steps] = Match(
      problem, [](const Attention& each) { return std::pair(each.queries, each.keys); },
      [](const Merge& each) { return std::pair(each.rows, each.parts); },
      [](const Append& each) { return std::pair(each.rows, int64_t{1}); },
      [](const Matmul& each) { return std::pair(each.m(), each.k()); });
  std::map<std::pair<int, int>, std::pair<double, Blueprint>> best;
  const auto offer = [&](const Blueprint& blueprint) {
    if (blueprint.warps > kMostWarps || WhyIllegal(problem, blueprint, target)) return;
    const std::pair offered{model.Estimate(problem, blueprint), blueprint};
    auto& held = best.try_emplace({blueprint.block_q, blueprint.block_k}, offered).first->second;
    if (offered.first < held.first) held = offered;
  };
  for (const Blueprint& candidate : model.Candidates(problem)) {
    if (candidate.routine != usual.routine) continue;
    offer(candidate);
    for (const int block_q : SizesFor(rows)) {
      if (block_q % candidate.warp_rows() != 0) continue;
      Blueprint resized = candidate;
      resized.block_q = block_q;
      resized.warps = block_q / candidate.warp_rows();
      for (const int block_k : SizesFor(steps)) {
        resized.block_k = block_k;
        offer(resized);
      }
    }
  }
  best.erase({usual.block_q, usual.block_k});
  std::vector<Blueprint> sweep = {usual};
  for (const auto& [sizes, choice] : best) sweep.push_back(choice.second);
  return sweep;
}

}  // namespace jitattn
