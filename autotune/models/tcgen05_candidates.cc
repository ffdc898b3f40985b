#include "autotune/models/tcgen05_candidates.h"

#include "autotune/models/pipelined_chooser.h"
#include "compiler/legality.h"

namespace jitattn {
namespace {

Blueprint Shaped(int strips) {
  return {.routine = RoutineId::kTcgen05,
          .block_q = 128 * strips,
          .block_k = 32,
          .warps = 4 * strips,
          .stages = 2};
}

class Chooser : PipelinedChooser {
 public:
  Chooser(const Attention& problem, const Target& target, int sms)
      : PipelinedChooser(problem, target, sms, {128, 96, 64, 32}, /*most_stages=*/3) {}

  std::vector<Blueprint> All() && {
    if (problem_.signature.backward) {
      Backward();
    } else {
      problem_.batch_invariant ? Invariant() : Forward();
    }
    return candidates_.empty() ? std::vector{Shaped(1)} : std::move(candidates_);
  }

 private:
  // For two strips and for one: the longest block of keys that fits, and for the first that is
  // legal, each switch the other way.
  void Forward() {
    const AttentionSignature& signature = problem_.signature;
    const int64_t rows = problem_.queries * problem_.group();
    bool has_rivals = false;
    for (const int strips : {2, 1}) {
      Blueprint all = Shaped(strips);
      all.defer = IsFp8(signature.operands[Operand::kQ].dtype) ? 0 : 1;
      all.persistent = all.correct = 1;
      all.poly = signature.operands[Operand::kOut].dtype == DType::kF32 ? 0 : 1;
      // With fewer rows than this, mma.sync pads less.
      if ((strips == 1 || rows > 128) && rows > 32) AddPackedAndSplit(all);
      if (!AddLongest(all) || std::exchange(has_rivals, true)) continue;
      AddLongest(With(all, &Blueprint::correct, 0));
      for (const int times : {0, 2, 4}) AddLongest(With(all, &Blueprint::poly, times * all.poly));
      AddLongest(With(all, &Blueprint::persistent, 0));
      AddLongest(With(all, &Blueprint::outbox, 1));
      AddLongest(With(all, &Blueprint::defer, 0));
    }
  }

  void Invariant() {
    const Blueprint fixed = BatchInvariant(problem_.signature, target_);
    for (const int strips : {2, 1}) {
      for (const int pack : {0, Packs() ? 1 : 0}) {
        Blueprint blueprint = Shaped(strips);
        blueprint.block_k = fixed.block_k;
        blueprint.pack = pack;
        blueprint.persistent = blueprint.correct = 1;
        if (!Add(blueprint)) Add(With(blueprint, &Blueprint::gather, 1));
      }
    }
  }

  void Backward() {
    for (const int strips : {2, 1}) {
      if (!AddLongest(With(Shaped(strips), &Blueprint::fused, 1), 2 / strips) && strips == 1)
        AddLongest(Shaped(strips));
    }
  }
};

}  // namespace

std::vector<Blueprint> Tcgen05Candidates(const Attention& problem, const Target& target, int sms) {
  return Chooser(problem, target, sms).All();
}

}  // namespace jitattn
