#include "runtime/api/plan.h"

#include "compiler/launch/mask_map.h"
#include "compiler/legality.h"
#include "ir/problem/problem_text.h"

using jitattn::AttentionCall;
using jitattn::Engine;
using jitattn::LoadedKernel;
using jitattn::Parts;
using jitattn::Require;
using jitattn::Serving;

jitattn_plan::jitattn_plan(Engine& engine, AttentionCall& call,
                           const std::optional<jitattn::Blueprint>& forced, void* stream)
    : engine_(engine),
      device_(engine.Place(call)),
      problem_(call.attention()),
      mask_map_cells_(jitattn::MaskMapShape(problem_, call.attention_args()).cells()) {
  engine.Record(call.problem());
  // A graph that captures its runs may outlive the plan.
  const auto keep = [&](const Serving& serving) {
    if (device_.traits().asynchronous) serving.loaded->pinned = true;
  };
  keep(whole_ = engine.Choose({device_, call.problem(), forced}, stream));
  workspace_bytes_ = whole_.loaded->kernel->WorkspaceBytes(call.problem(), call.args());
  const Parts parts = forced ? Parts() : engine.PartsOf(call, /*readable=*/false);
  const std::vector<Serving> servings = engine.ChooseParts(device_, parts, stream);
  for (size_t i = 0; i < servings.size(); ++i) {
    const auto& [kind, problem, args] = parts[i];
    keep(parts_.emplace_back(kind, problem, servings[i]).serving);
    workspace_bytes_ =
        std::max(workspace_bytes_,
                 parts.carried_bytes() + servings[i].loaded->kernel->WorkspaceBytes(problem, args));
  }
}

void jitattn_plan::Run(AttentionCall& call, void* stream, void* workspace, size_t bytes) const {
  Require(&engine_.Place(call) == &device_, "the tensors are not on the plan's device");
  if (!call.FitsKernelOf(problem_)) {
    jitattn::Refuse("the plan is for calls like {}, not {}", jitattn::ToText(problem_),
                    ToText(call.problem()));
  }
  const LoadedKernel& loaded = *whole_.loaded;
  RequireLegal(WhyNotTheseSizes(call.problem(), loaded.blueprint), loaded.blueprint,
               device_.target());
  call.LimitMaskMap(mask_map_cells_);
  const size_t needed =
      std::max(loaded.kernel->WorkspaceBytes(call.problem(), call.args()), workspace_bytes_);
  Require(needed == 0 || (workspace != nullptr && bytes >= needed),
          "the workspace has {} bytes; the plan needs {}{}", workspace ? bytes : 0, needed,
          needed > workspace_bytes_ ? " at these lengths" : "");
  call.CheckData();
  if (call.problem().empty()) return;
  if (parts_.empty() || !RunInParts(call, stream, workspace, bytes))
    Engine::Launch(whole_, call, {stream, workspace});
}

bool jitattn_plan::RunInParts(AttentionCall& call, void* stream, void* workspace,
                              size_t bytes) const {
  call.NoteLengths(nullptr);
  Parts parts = engine_.PartsOf(call, /*readable=*/true);
  absl::InlinedVector<const Serving*, 3> servings;
  for (const auto& [kind, problem, args] : parts) {
    const auto planned = std::ranges::find(parts_, kind, &PlannedPart::kind);
    if (planned == parts_.end()) return false;
    const LoadedKernel& loaded = *planned->serving.loaded;
    if (!AttentionCall(problem, args, call.memory()).FitsKernelOf(planned->problem) ||
        WhyNotTheseSizes(problem, loaded.blueprint) ||
        parts.carried_bytes() + loaded.kernel->WorkspaceBytes(problem, args) > bytes) {
      return false;
    }
    servings.push_back(&planned->serving);
  }
  parts.CarryIn(workspace);
  for (size_t i = 0; i < parts.size(); ++i) {
    Engine::Launch(*servings[i], AttentionCall(parts[i].problem, parts[i].args, call.memory()),
                   {stream, static_cast<char*>(workspace) + parts.carried_bytes()});
  }
  return !parts.empty();
}
