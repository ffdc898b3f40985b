#include "cpu_hook.h"

#include <mutex>

#include "ggml-backend-impl.h"
#include "graph.h"

namespace jitattn::ggml {
namespace {

decltype(ggml_backend_device_i::init_backend) make_plain_backend = nullptr;
ggml_backend_i plain_interface;

ggml_status Compute(ggml_backend_t cpu, ggml_cgraph* graph) {
  return ComputeGraph(plain_interface.graph_compute, cpu, graph);
}

// Only a scheduler calls this, before it computes. So a CPU back end that is used directly, such as
// the reference in ggml's tests, stays ggml's own. The later parameters differ between versions.
template <typename... Parameters>
void Optimize(ggml_backend_t cpu, Parameters... parameters) {
  cpu->iface.graph_compute = Compute;
  if (plain_interface.graph_optimize != nullptr) plain_interface.graph_optimize(cpu, parameters...);
}

ggml_backend_t MakeBackend(ggml_backend_dev_t device, const char* parameters) {
  ggml_backend_t cpu = make_plain_backend(device, parameters);
  if (cpu == nullptr) return nullptr;
  static std::once_flag once;
  std::call_once(once, [&] { plain_interface = cpu->iface; });
  cpu->iface.graph_optimize = Optimize;
  return cpu;
}

}  // namespace

void HookCpuDevice(ggml_backend_dev_t cpu) {
  make_plain_backend = cpu->iface.init_backend;
  cpu->iface.init_backend = MakeBackend;
}

}  // namespace jitattn::ggml
