#include "autotune/models/wgmma_candidates.h"

#include "autotune/models/pipelined_chooser.h"
#include "compiler/legality.h"
#include "ir/dialect/terms.h"
#include "ir/modifiers/modifiers.h"

namespace jitattn {
namespace {

constexpr int kWidestUnsliced = 256;

Blueprint Shaped(int consumers, int slices = 1) {
  return {.routine = RoutineId::kWgmma,
          .block_q = 64 * consumers / slices,
          .block_k = 32,
          .warps = 4 * consumers,
          .stages = 2,
          .slices = slices};
}

class Chooser : PipelinedChooser {
 public:
  Chooser(const Attention& problem, const Target& target, int sms)
      : PipelinedChooser(problem, target, sms, {192, 176, 160, 128, 96, 80, 64, 32}) {}

  std::vector<Blueprint> All() && {
    if (problem_.signature.backward) {
      Backward();
    } else if (problem_.batch_invariant) {
      Invariant();
    } else {
      problem_.signature.value_dim > kWidestUnsliced ? Sliced() : Forward();
    }
    if (!candidates_.empty()) return std::move(candidates_);
    const Blueprint least = Shaped(2, problem_.signature.value_dim > kWidestUnsliced ? 2 : 1);
    return {With(least, &Blueprint::fused, problem_.signature.backward ? 1 : 0)};
  }

 private:
  // For two consumers and for three: the two longest blocks of keys that fit, and the longest with
  // each switch turned off.
  void Forward() {
    const AttentionSignature& signature = problem_.signature;
    const bool fp8 = IsFp8(signature.operands[Operand::kQ].dtype);
    const int64_t rows = problem_.queries * problem_.group();
    for (const int consumers : {2, 3, 1}) {
      Blueprint all = Shaped(consumers);
      all.defer = fp8 ? 0 : 1;
      all.overlap = !fp8 || signature.value_dim <= 128 ? 1 : 0;
      all.turns = consumers > 1 ? 1 : 0;
      all.persistent = 1;
      // With fewer rows than this, mma.sync pads less.
      if (consumers == (rows > 64 ? 2 : 1) && rows > 32) AddPackedAndSplit(all);
      if (consumers == 1) continue;
      AddLongest(all, 2);
      // 128 keys line up with a causal diagonal, which can outweigh a longer block.
      Add(With(all, &Blueprint::block_k, 128));
      AddLongest(With(all, &Blueprint::overlap, 0));
      AddLongest(With(all, &Blueprint::persistent, 0));
      if (consumers == 3) continue;
      AddLongest(With(all, &Blueprint::outbox, 1));
      AddLongest(With(all, &Blueprint::turns, 0));
      AddLongest(With(all, &Blueprint::defer, 0));
    }
  }

  // A V too wide for one warpgroup's registers, as in multi-head latent attention.
  void Sliced() {
    Blueprint blueprint = With(Shaped(2, 2), &Blueprint::defer, 1);
    AddLongest(blueprint);
    AddPackedAndSplit(With(blueprint, &Blueprint::persistent, 1));
  }

  void Invariant() {
    const Blueprint fixed = BatchInvariant(problem_.signature, target_);
    for (const int consumers : {2, 1}) {
      for (const int pack : {0, Packs() ? 1 : 0}) {
        Blueprint blueprint = Shaped(consumers);
        blueprint.block_k = fixed.block_k;
        blueprint.pack = pack;
        blueprint.overlap = blueprint.persistent = 1;
        blueprint.turns = consumers - 1;
        if (!Add(blueprint)) Add(With(blueprint, &Blueprint::gather, 1));
      }
    }
  }

  void Backward() {
    // A relay walks its whole band, so a mask that hides blocks within it needs two passes.
    // So does a bias, for which the same candidates must serve with and without its gradient.
    const bool skips =
        problem_.modifiers != nullptr && !problem_.modifiers->bounds.rest.Is(attn::Bool(true));
    // Without slices, ptxas spills in a step of 128 queries that does any more.
    const bool is_plain = attn::ScoreOf(problem_).Is(attn::Input::kScore) &&
                          problem_.modifiers == nullptr && problem_.causal == Causal::kNone &&
                          problem_.window_left == kNoLimit && problem_.window_right == kNoLimit &&
                          !problem_.signature.dropout && !problem_.signature.may_be_uneven();
    for (const int relay : {skips || problem_[Operand::kBias] ? 0 : 1, 0}) {
      for (const int slices : {1, 2}) {
        Blueprint blueprint = Shaped(2, slices);
        blueprint.fused = 1;
        blueprint.relay = relay;
        blueprint.block_k = 128;
        const bool is_long = (is_plain || slices > 1) && Add(blueprint);
        if (is_long && relay != 0) Add(With(blueprint, &Blueprint::stages, 3));
        blueprint.block_k = 64;
        if (!Add(blueprint)) continue;
        if (relay != 0) Add(With(blueprint, &Blueprint::stages, 3));
        break;
      }
    }
  }
};

}  // namespace

std::vector<Blueprint> WgmmaCandidates(const Attention& problem, const Target& target, int sms) {
  return Chooser(problem, target, sms).All();
}

}  // namespace jitattn
