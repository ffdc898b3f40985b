// Each gradient has a pass that holds its rows and walks the other side, so no two blocks add to
// one sum, and the result is deterministic. With P the weights and dS = P (dO V^T - delta):
//
//   holds    walks    finds
//   Q, dO    K, V     dQ = dS K
//   K, V     Q, dO    dK = dS^T Q, and dV = P^T dO
//
// The second is the first transposed, and the same code. So is the walk that recounts a row's
// weights, for compiler/kernels/backward/statistics.h. With a relay the second pass finds dQ too,
// and there is no first.
#include "compiler/kernels/backward/backward.h"

#include "compiler/kernels/attention/needs.h"
#include "compiler/kernels/backward/dq_relay.h"
#include "compiler/kernels/backward/loops.h"
#include "compiler/kernels/steps/phases.h"
#include "support/error.h"

namespace jitattn::kernels {

Needs BackwardNeeds(const AttentionSignature& signature, const Blueprint& blueprint) {
  const bool fused = blueprint.fused != 0;
  const int d = signature.head_dim;
  const int dv = signature.value_dim;
  Needs needs = CommonNeeds(signature);
  needs.operation = "the backward pass";
  // The transposed passes swap these two lists, whose widths and dtypes are the same.
  needs.held = {NeedOf(signature, Operand::kQ), NeedOf(signature, Operand::kDOut)};
  needs.streams = {NeedOf(signature, Operand::kK, kOverColumns | kOverRows),
                   NeedOf(signature, Operand::kV, kOverColumns | (fused ? kOverRows : 0))};
  needs.results = {NeedOf(signature, Operand::kDQ), NeedOf(signature, Operand::kDK),
                   NeedOf(signature, Operand::kDV)};
  needs.sums = fused ? std::vector{d, dv} : std::vector{std::max(d, dv)};
  needs.intermediates = 3;  // The weights, their gradient, and that of the scores.
  needs.tiny_factors = true;
  needs.swaps_sides = true;
  needs.numbers_for_a_row = kStatistics;
  needs.knobs = {&Blueprint::fused, &Blueprint::slices};
  // The bias's gradient needs the items in an order of its own.
  if (!signature.operands[Operand::kDBias]) needs.knobs.push_back(&Blueprint::relay);
  return needs;
}

void EmitBackward(const KernelContext& context) {
  const Arguments& arguments = context.arguments;
  const auto loop = context.target.tiles().loop();
  const bool fused = context.blueprint.fused != 0;
  std::vector<std::pair<Phase, std::function<void()>>> launches;
  const auto add_pass = [&](Phase phase, const Wanted& wanted) {
    launches.emplace_back(phase, [&, wanted] {
      Match(loop, [&](auto* tiles) { RunPass(context, wanted, *tiles); });
    });
  };
  if (context.blueprint.relay == 0) {
    add_pass(Phase::kMain, {.transposed = false, .of_scores = true});
  } else {
    launches.emplace_back(Phase::kClear, [&] { ClearRelay(context); });
    launches.emplace_back(Phase::kMain, [&] {
      Match(
          loop, [&](auto* tiles) { WriteRelayedDQ(context, *tiles); },
          [](tile::DelegatedTiles*) { Fail(Fault::kInternal, "this routine has no relay"); });
    });
  }
  add_pass(Phase::kKeys, {.transposed = true, .of_scores = true, .of_values = fused});
  if (!fused) add_pass(Phase::kValues, {.transposed = true, .of_values = true});
  if (arguments.Has(Operand::kDBias)) {
    launches.emplace_back(Phase::kClear, [&] { ClearDBias(arguments, context.target); });
    launches.emplace_back(Phase::kSum, [&] { SumDBias(arguments, context.target); });
  }
  const std::function<void(size_t)> choose = [&](size_t i) {
    Mark(phases::kSetUp);
    if (i == launches.size())
      return Match(loop, [&](auto* tiles) { RunStatistics(context, *tiles); });
    If(arguments.InPhase(launches[i].first), launches[i].second, [&] { choose(i + 1); });
  };
  choose(0);
}

}  // namespace jitattn::kernels
