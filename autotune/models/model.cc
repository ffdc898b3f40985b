#include "autotune/models/model.h"

#include <absl/strings/str_join.h>

#include <map>
#include <string>
#include <utility>

#include "compiler/launch/matmul_grid.h"
#include "compiler/legality.h"
#include "support/error.h"

namespace jitattn {
namespace {

// Adds a matmul's candidates again, split, where they would leave cores idle.
std::vector<Blueprint> WithSplits(const std::vector<Blueprint>& whole, const Matmul& problem,
                                  int cores) {
  std::vector<Blueprint> candidates = whole;
  for (Blueprint blueprint : whole) {
    blueprint.split = 2;
    if (!blueprint.has_producer() && MatmulGrid(problem, blueprint, cores).split().parts > 1) {
      candidates.push_back(blueprint);
    }
  }
  return candidates;
}

}  // namespace

double Peaks::FlopsFor(const Problem& problem) const {
  const DType dtype = problem.product_dtype();
  const bool fast = problem.attention() != nullptr && problem.attention()->signature.fast;
  if (dtype == DType::kF32) return std::max(flops, tf32_flops / (fast ? 1 : kTf32Products));
  return std::max(
      {flops, matrix_flops, IsFp8(dtype) ? fp8_flops : 0, dtype == DType::kBF16 ? pair_flops : 0});
}

double Peaks::SecondsToRead(double bytes) const {
  // What the levels above can keep from the last run is not read again.
  double seconds = 0;
  double above = 0;
  for (const MemoryLevel& level : memory) {
    seconds = std::max(seconds, (bytes - above) / level.bytes_per_second);
    above += level.capacity;
  }
  return seconds;
}

std::vector<Blueprint> Model::Candidates(const Problem& problem) const {
  return WithBetterFits(problem, UsualCandidates(problem));
}

std::vector<Blueprint> Model::UsualCandidates(const Problem& problem) const {
  return Match(
      problem,
      [&](const Attention& attention) {
        return AttentionCandidates(WithListsAsSequences(attention));
      },
      [&](const Merge&) { return std::vector{PlainBlueprint()}; },
      [&](const Append&) { return std::vector{PlainBlueprint()}; },
      [&](const Matmul& matmul) {
        return WithSplits(MatmulCandidates(matmul.signature), matmul, cores());
      });
}

std::vector<Blueprint> Model::AttentionCandidates(const Attention& problem) const {
  std::vector<Blueprint> candidates = ForwardCandidates(problem);
  if (!problem.signature.backward) return candidates;
  // Only a CPU, whose values have several lanes, always has room for both gradients' sums.
  for (size_t i = 0, count = candidates.size(); i < count; ++i) {
    if (candidates[i].fused != 0) continue;
    if (candidates[i].lanes == 1) candidates.push_back(candidates[i]);
    candidates[i].fused = 1;
  }
  return candidates;
}

double Model::Estimate(const Problem& problem, const Blueprint& blueprint) const {
  return Match(
      problem,
      [&](const Attention& attention) {
        return attention.signature.backward
                   ? BackwardEstimate(attention, blueprint)
                   : ForwardEstimate(WithListsAsSequences(attention), blueprint);
      },
      [&](const Merge&) { return RooflineSeconds(problem, NominalPeaks()); },
      [&](const Append&) { return RooflineSeconds(problem, NominalPeaks()); },
      [&](const Matmul& matmul) { return MatmulEstimate(matmul, blueprint); });
}

Attention Transposed(const Attention& problem) {
  Attention transposed{.signature = problem.signature,
                       .batch = problem.batch,
                       .heads = problem.kv_heads,
                       .kv_heads = problem.kv_heads,
                       .queries = problem.keys,
                       .keys = std::min(problem.queries * problem.group(), kMaxExtent)};
  transposed.keys *= VisiblePairs(problem) / std::max(VisiblePairs(transposed), 1.0);
  return transposed;
}

double Model::BackwardEstimate(const Attention& problem, const Blueprint& blueprint) const {
  // dQ takes three products to the forward pass's two, and dK and dV take four or five.
  const Attention transposed = Transposed(problem);
  if (blueprint.relay != 0) {
    // Its f32 totals are cleared, added to and read.
    const double totals =
        4.0 * problem.batch * problem.heads * problem.queries * problem.signature.head_dim;
    return 2.5 * ForwardEstimate(transposed, blueprint) + NominalPeaks().SecondsToRead(4 * totals);
  }
  return 1.5 * ForwardEstimate(problem, blueprint) +
         (blueprint.fused != 0 ? 2 : 2.5) * ForwardEstimate(transposed, blueprint);
}

double Model::Bound(const Problem& problem, const Blueprint& blueprint, const Peaks& peaks) const {
  const Attention* attention = problem.attention();
  if (attention && !attention->signature.backward && !attention->signature.lists_keys())
    return ForwardBound(*attention, blueprint, peaks);
  return RooflineSeconds(problem, peaks) / kPeakMargin;
}

double RooflineSeconds(const Problem& problem, const Peaks& peaks) {
  return std::max({problem.Flops() / peaks.FlopsFor(problem),
                   peaks.SecondsToRead(problem.LeastBytes()), peaks.launch_seconds});
}

std::vector<Blueprint> Ranked(const Problem& problem, const Model& model, const Target& target) {
  std::vector<std::pair<double, Blueprint>> legal;
  std::string last_reason;
  std::vector<Blueprint> candidates = model.Candidates(problem);
  if (const Attention* attention = problem.attention(); attention && attention->batch_invariant) {
    const Blueprint always_legal = BatchInvariant(attention->signature, target);
    if (std::ranges::count(candidates, always_legal) == 0) candidates.push_back(always_legal);
  }
  for (const Blueprint& blueprint : candidates) {
    if (const auto why = WhyIllegal(problem, blueprint, target)) {
      last_reason = *why;
    } else {
      legal.emplace_back(model.Estimate(problem, blueprint), blueprint);
    }
  }
  Require(!legal.empty(), "no kernel takes this problem: {}", last_reason);
  // Ties keep the model's order, so that neighbouring sizes share a kernel.
  std::ranges::stable_sort(legal, {}, &std::pair<double, Blueprint>::first);
  std::vector<Blueprint> ranked;
  ranked.reserve(legal.size());
  for (const auto& [estimate, blueprint] : legal) ranked.push_back(blueprint);
  // It shows in f32 gradients if the two passes round a score differently, as two routines do.
  if (problem.attention() != nullptr && problem.attention()->product_dtype() == DType::kF32 &&
      model.NominalPeaks().matrix_flops > 0) {
    std::ranges::stable_partition(
        ranked, [](const Blueprint& each) { return each.routine != RoutineId::kUnit; });
  }
  return ranked;
}

std::string WhyRoutine(const Problem& problem, const Blueprint& chosen, const Model& model,
                       const Target& target) {
  // A routine's last candidate is its least demanding, so its reason is the telling one.
  std::map<RoutineId, std::optional<std::string>, std::greater<>> faster;
  for (const Blueprint& candidate : model.Candidates(problem)) {
    if (candidate.routine <= chosen.routine) continue;
    const auto [place, is_new] = faster.try_emplace(candidate.routine);
    if (is_new || place->second) place->second = WhyIllegal(problem, candidate, target);
  }
  std::vector<std::string> reasons;
  reasons.reserve(faster.size());
  for (const auto& [routine, why] : faster) {
    reasons.push_back(
        why ? Format("{} is illegal: {}", Name(routine), *why)
            : Format("{} is legal, but was not chosen at these sizes", Name(routine)));
  }
  return reasons.empty() ? Format("it is the most capable routine on {}", target.name())
                         : absl::StrJoin(reasons, "; ");
}

}  // namespace jitattn
