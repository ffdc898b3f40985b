#include "graph.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "attention.h"
#include "ggml-impl.h"
#include "host.h"
#include "mask.h"
#include "node.h"
#include "team.h"

namespace jitattn::ggml {
namespace {

// An address at or past the tensor's end.
uintptr_t EndOf(const ggml_tensor& tensor) {
  uintptr_t end = reinterpret_cast<uintptr_t>(tensor.data) + tensor.nb[0];
  for (int dim = 0; dim < GGML_MAX_DIMS; ++dim) end += (tensor.ne[dim] - 1) * tensor.nb[dim];
  return end;
}

bool MayOverlap(const ggml_tensor& written, const ggml_tensor* read) {
  return read != nullptr && reinterpret_cast<uintptr_t>(written.data) < EndOf(*read) &&
         reinterpret_cast<uintptr_t>(read->data) < EndOf(written);
}

void WarnOnce(const char* reason) {
  static std::mutex mutex;
  static auto& said = *new std::set<const char*>;
  const std::lock_guard lock(mutex);
  if (said.insert(reason).second) {
    Log(GGML_LOG_LEVEL_WARN, (std::string("attention is left to ggml, since ") + reason).c_str());
  }
}

// The verdict that layers share. The first of them to run makes it, as the graph may compute the
// mask. It lasts for one run of a graph, because the program may rewrite the mask between runs.
struct SharedVerdict {
  bool Serves(const Node& other) const {
    return node.mask == other.mask && node.cells == other.cells && node.keys() == other.keys() &&
           node.slices() == other.slices() && node.queries() == other.queries() &&
           node.k->ne[1] == other.k->ne[1];
  }

  Node node;
  std::optional<Verdict> verdict;
};

// A custom operator that stands in for one attention node.
struct Step {
  Step(const ggml_tensor& original, SharedVerdict& shared, ggml_status& status)
      : stand_in(original), node(original), shared(shared), status(status) {
    const ggml_custom_op_params parameters = {Run, GGML_N_TASKS_MAX, this};
    stand_in.op = GGML_OP_CUSTOM;
    std::memcpy(stand_in.op_params, &parameters, sizeof parameters);
  }

  static void Run(ggml_tensor*, int thread, int threads, void* self) {
    Step& step = *static_cast<Step*>(self);
    if (thread == 0) {
      step.Lead(threads);
    } else {
      step.team.Help();
    }
  }

  void Lead(int threads) noexcept {
    const Team::Lead lead(team);
    try {
      if (status == GGML_STATUS_SUCCESS) {
        if (!shared.verdict) shared.verdict = Judge(node);
        Attend(ContextFor(threads), node, *shared.verdict);
        return;
      }
    } catch (...) {
      status = ReportException();
    }
    // An operator cannot stop the graph, and some that follow may assert that values are finite.
    std::memset(stand_in.data, 0, EndOf(stand_in) - reinterpret_cast<uintptr_t>(stand_in.data));
  }

  Team team;
  ggml_tensor stand_in;
  Node node;
  SharedVerdict& shared;
  ggml_status& status;
};

// One run of a copy of the graph's list of nodes, in which attention is replaced.
class Run {
 public:
  explicit Run(const ggml_cgraph& graph) : nodes_(graph.nodes, graph.nodes + graph.n_nodes) {
    graph_.n_nodes = graph.n_nodes;
    graph_.nodes = nodes_.data();
    graph_.order = graph.order;
    // ggml fuses operators by these two.
    graph_.use_counts = graph.use_counts;
    graph_.visited_hash_set = graph.visited_hash_set;
    for (ggml_tensor*& node : nodes_) {
      if (ggml_op_is_empty(node->op)) continue;
      if (node->op == GGML_OP_FLASH_ATTN_EXT) Replace(node);
      std::erase_if(fresh_, [&](const SharedVerdict* shared) {
        return MayOverlap(*node, shared->node.mask) || MayOverlap(*node, shared->node.cells);
      });
    }
  }

  ggml_status Compute(GraphCompute compute, ggml_backend_t cpu) {
    const ggml_status theirs = compute(cpu, &graph_);
    return status_ != GGML_STATUS_SUCCESS ? status_ : theirs;
  }

 private:
  void Replace(ggml_tensor*& node) {
    if (const char* reason = ReasonToLeave(*node)) {
      WarnOnce(reason);
    } else {
      node = &steps_.emplace_back(*node, VerdictFor(Node(*node)), status_).stand_in;
    }
  }

  SharedVerdict& VerdictFor(const Node& node) {
    for (SharedVerdict* shared : fresh_) {
      if (shared->Serves(node)) return *shared;
    }
    verdicts_.push_back({node});
    return *fresh_.emplace_back(&verdicts_.back());
  }

  ggml_cgraph graph_ = {};
  std::vector<ggml_tensor*> nodes_;
  std::deque<Step> steps_;
  std::deque<SharedVerdict> verdicts_;
  std::vector<SharedVerdict*> fresh_;  // Those whose mask and cells no node has written since.
  ggml_status status_ = GGML_STATUS_SUCCESS;
};

}  // namespace

ggml_status ComputeGraph(GraphCompute compute, ggml_backend_t cpu, ggml_cgraph* graph) noexcept {
  try {
    return Run(*graph).Compute(compute, cpu);
  } catch (...) {
    return ReportException();
  }
}

}  // namespace jitattn::ggml
