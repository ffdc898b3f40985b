#include "device.h"

#include <new>
#include <string_view>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "graph.h"
#include "host.h"
#include "node.h"
#include "team.h"

namespace jitattn::ggml {
namespace {

ggml_backend_dev_t cpu_device = nullptr;
ggml_backend_reg registry;
ggml_backend_device device;
ggml_backend_buffer_type buffer_type;

template <typename Handle>
const char* Name(Handle) {
  return "jitattn";
}

const char* Description(ggml_backend_dev_t) { return "attention on the CPU, compiled at run time"; }

ggml_backend_buffer_type_t CpuBufferType() { return cpu_device->iface.get_buffer_type(cpu_device); }

// It is the CPU's memory under another name. Since the device claims no other, a scheduler leaves
// attention with the CPU back end, where cpu_hook.h takes it.
ggml_backend_buffer_type_i BufferTypeInterface() {
  ggml_backend_buffer_type_i interface = {};
  interface.get_name = Name;
  interface.alloc_buffer = [](ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = CpuBufferType()->iface.alloc_buffer(CpuBufferType(), size);
    if (buffer != nullptr) buffer->buft = type;
    return buffer;
  };
  interface.get_alignment = [](ggml_backend_buffer_type_t) {
    return CpuBufferType()->iface.get_alignment(CpuBufferType());
  };
  interface.is_host = [](ggml_backend_buffer_type_t) { return true; };
  return interface;
}

ggml_backend_t CpuOf(ggml_backend_t backend) {
  return static_cast<ggml_backend_t>(backend->context);
}

ggml_backend_t MakeBackend(ggml_backend_dev_t, const char*) {
  static ggml_guid guid = {0x6a, 0x69, 0x74, 0x61, 0x74, 0x74, 0x6e, 0x9d,
                           0x41, 0xc7, 0x0e, 0xb2, 0x58, 0xf3, 0x26, 0x8a};
  ggml_backend_i interface = {};
  interface.get_name = Name;
  interface.free = [](ggml_backend_t backend) {
    CpuOf(backend)->iface.free(CpuOf(backend));
    delete backend;
  };
  interface.graph_compute = [](ggml_backend_t backend, ggml_cgraph* graph) {
    return ComputeGraph(CpuOf(backend)->iface.graph_compute, CpuOf(backend), graph);
  };
  ggml_backend_t cpu = cpu_device->iface.init_backend(cpu_device, nullptr);
  if (cpu == nullptr) return nullptr;
  auto* backend = new (std::nothrow) ggml_backend{&guid, interface, &device, cpu};
  if (backend == nullptr) cpu->iface.free(cpu);
  return backend;
}

ggml_backend_device_i DeviceInterface() {
  ggml_backend_device_i interface = {};
  interface.get_name = Name;
  interface.get_description = Description;
  interface.get_memory = [](ggml_backend_dev_t, size_t* free, size_t* total) {
    *free = *total = 0;
  };
  interface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
  interface.get_props = [](ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
    cpu_device->iface.get_props(cpu_device, properties);
    properties->name = Name(self);
    properties->description = Description(self);
    properties->type = self->iface.get_type(self);
    self->iface.get_memory(self, &properties->memory_free, &properties->memory_total);
    properties->caps.buffer_from_host_ptr = false;
  };
  interface.init_backend = MakeBackend;
  interface.get_buffer_type = [](ggml_backend_dev_t) { return &buffer_type; };
  interface.supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) {
    return ggml_op_is_empty(node->op) ||
           (node->op == GGML_OP_FLASH_ATTN_EXT && ReasonToLeave(*node) == nullptr);
  };
  interface.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return type == &buffer_type;
  };
  return interface;
}

void SetThreads(ggml_backend_t backend, int threads) {
  ggml_backend_reg_t cpu = cpu_device->reg;
  reinterpret_cast<ggml_backend_set_n_threads_t>(
      cpu->iface.get_proc_address(cpu, "ggml_backend_set_n_threads"))(CpuOf(backend), threads);
}

jitattn_context* GetContext(int threads) {
  try {
    return ContextFor(threads).get();
  } catch (...) {
    ReportException();
    return nullptr;
  }
}

void* FindFunction(ggml_backend_reg_t, const char* text) {
  const std::string_view name = text;
  if (name == "ggml_backend_set_n_threads") return reinterpret_cast<void*>(SetThreads);
  if (name == "ggml_backend_jitattn_context") return reinterpret_cast<void*>(GetContext);
  return nullptr;
}

}  // namespace

ggml_backend_reg_t MakeRegistry(ggml_backend_dev_t cpu) {
  cpu_device = cpu;
  buffer_type = {BufferTypeInterface(), &device};
  device = {DeviceInterface(), &registry};
  registry.api_version = GGML_BACKEND_API_VERSION;
  registry.iface.get_name = Name;
  registry.iface.get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; };
  registry.iface.get_device = [](ggml_backend_reg_t, size_t) { return &device; };
  registry.iface.get_proc_address = FindFunction;
  return &registry;
}

}  // namespace jitattn::ggml
