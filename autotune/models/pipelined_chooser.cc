#include "autotune/models/pipelined_chooser.h"

#include "autotune/models/model.h"
#include "compiler/legality.h"

namespace jitattn {

bool PipelinedChooser::Add(const Blueprint& blueprint) {
  if (WhyIllegal(problem_, blueprint, target_)) return false;
  if (std::ranges::count(candidates_, blueprint) == 0) candidates_.push_back(blueprint);
  return true;
}

bool PipelinedChooser::AddLongest(Blueprint blueprint, int wanted) {
  int found = 0;
  for (const int block_k : lengths_) {
    blueprint.block_k = block_k;
    blueprint.stages = most_stages_;
    while (blueprint.stages >= 2 && !Add(blueprint)) --blueprint.stages;
    if (blueprint.stages >= 2 && ++found == wanted) break;
  }
  return found > 0;
}

bool PipelinedChooser::Packs() const {
  return problem_.group() > 1 && (problem_.queries < 1024 || !problem_.is_even());
}

void PipelinedChooser::AddPackedAndSplit(Blueprint blueprint) {
  blueprint.pack = Packs() ? 1 : 0;
  AddLongest(blueprint);
  blueprint.persistent = 0;
  if (LeavesCoresIdle(problem_, sms_) || HasFewQueries(problem_))
    AddLongest(With(blueprint, &Blueprint::split, 1));
}

}  // namespace jitattn
