// The functions of jitattn_sim.h.

#include <algorithm>
#include <set>
#include <utility>

#include "tools/simulator/core/operation.h"
#include "tools/simulator/cuda/driver.h"
#include "tools/simulator/include/jitattn_sim.h"

namespace jitattn::sim::cuda {
namespace {

constexpr int kFailure = 1;

// Returns `fallback`, and sets the thread's last fault, if `body` throws.
template <typename Result, typename Body>
Result Guarded(Result fallback, Body body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    ThisThread().last_fault = error.what();
    return fallback;
  }
}

template <typename Body>
auto Locked(Body body) {
  Driver& driver = Driver::Get();
  std::lock_guard lock(driver.mutex);
  return body(driver);
}

std::string JsonList(const std::set<std::string>& items) {
  std::string list;
  for (const std::string& item : items) list += (list.empty() ? "" : ",") + JsonString(item);
  return "[" + list + "]";
}

std::string FormsToJson(const ptx::ModuleSyntax& module) {
  std::set<std::string> forms;
  for (const ptx::Function& function : module.functions) {
    for (const ptx::Statement& statement : function.statements) forms.insert(statement.form);
  }
  return JsonList(forms);
}

}  // namespace

extern "C" {

int jitattn_sim_configure(const char* target, int devices) {
  const std::string_view name = target != nullptr ? target : "";
  const Chip* chip =
      std::ranges::find_if(kChips, [&](const Chip& each) { return each.IsNamed(name); });
  const gcn::Chip* hip_chip = std::ranges::find(gcn::kChips, name, &gcn::Chip::target);
  const bool is_hip = hip_chip != std::end(gcn::kChips);
  if ((chip == std::end(kChips) && !is_hip) || devices < 1 || devices > kMaxDevices)
    return kFailure;
  Locked([&](Driver& driver) {
    if (is_hip) {
      driver.hip_chip = hip_chip;
    } else {
      driver.chip = chip;
    }
    driver.devices = devices;
  });
  return 0;
}

void jitattn_sim_set_seed(uint64_t seed) {
  Locked([&](Driver& driver) { driver.schedule.seed = seed; });
}

void jitattn_sim_set_branch_limit(uint64_t branches) {
  Locked([&](Driver& driver) {
    driver.schedule.max_jumps = branches != 0 ? branches : Schedule().max_jumps;
  });
}

void jitattn_sim_imply_tcgen05_fences(int enabled) {
  Locked([&](Driver& driver) { driver.schedule.implies_tcgen05_fences = enabled != 0; });
}

void jitattn_sim_use_baseline_host_code(int enabled) { use_baseline_host_code = enabled != 0; }

int jitattn_sim_map_host(void* begin, size_t bytes, int writable) {
  constexpr uint64_t kEnd = ptx::WindowBase(ptx::Space::kShared);
  const auto address = reinterpret_cast<uint64_t>(begin);
  if ((address == 0 && bytes != 0) || address > kEnd || bytes > kEnd - address) return kFailure;
  return Guarded(kFailure, [&] {
    Driver::Get().memory.MapHost(address, bytes, writable != 0);
    return 0;
  });
}

int jitattn_sim_unmap_host(void* begin, size_t bytes) {
  return Driver::Get().memory.UnmapHost(reinterpret_cast<uint64_t>(begin), bytes) ? 0 : kFailure;
}

const char* jitattn_sim_last_fault() {
  return Guarded("", [] {
    ThreadState& thread = ThisThread();
    return (thread.returned_fault = thread.last_fault).c_str();
  });
}

const char* jitattn_sim_last_counters() {
  return Guarded("null", []() -> const char* {
    ThreadState& thread = ThisThread();
    if (thread.last_kernel == nullptr) return "null";
    thread.returned_counters =
        CountersToJson(thread.last_name, thread.last_source, thread.last_counters);
    return thread.returned_counters.c_str();
  });
}

int64_t jitattn_sim_sectors_read() { return ThisThread().sectors_read; }

const char* jitattn_sim_forms(const char* ptx) {
  return Guarded<const char*>(nullptr, [&] {
    return (ThisThread().returned_forms = FormsToJson(ptx::Parse(ptx != nullptr ? ptx : "")))
        .c_str();
  });
}

const char* jitattn_sim_take_product_variants() {
  return Guarded("null", [] {
    ThreadState& thread = ThisThread();
    return (thread.returned_variants = JsonList(std::exchange(thread.variants_run, {}))).c_str();
  });
}

void jitattn_sim_fail_call(int64_t n) {
  Locked([&](Driver& driver) { driver.failing_call = n > 0 ? driver.calls + n : 0; });
}

int64_t jitattn_sim_call_count() {
  return Locked([](Driver& driver) { return driver.calls; });
}

void jitattn_sim_fault_launch(int64_t n) {
  Locked([&](Driver& driver) { driver.faulting_launch = n > 0 ? driver.launches + n : 0; });
}

int64_t jitattn_sim_launch_count() {
  return Locked([](Driver& driver) { return driver.launches; });
}

void jitattn_sim_forget_faults() {
  Locked([](Driver& driver) {
    driver.cuda_fault.reset();
    driver.hip_fault.reset();
  });
  ThisThread().last_hip_error = CUDA_SUCCESS;
}

int64_t jitattn_sim_live_objects() {
  return Locked([](Driver& driver) {
    return driver.allocations.size() + driver.modules.objects.size() +
           driver.hip_modules.objects.size() + driver.streams.objects.size() -
           driver.per_thread_streams.size() + driver.events.objects.size() +
           driver.graphs.objects.size() + driver.executable_graphs.objects.size();
  });
}

}  // extern "C"

}  // namespace jitattn::sim::cuda
