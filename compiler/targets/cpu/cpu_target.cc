#include "compiler/targets/cpu/cpu_target.h"

#include <absl/strings/str_join.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>

#include "compiler/codegen/llvm_module.h"
#include "compiler/targets/cpu/cpu_primitives.h"
#include "compiler/targets/cpu/cpu_routines.h"
#include "support/digest/digest.h"
#include "support/error.h"

namespace jitattn {

CpuIsa CpuIsa::Host(std::string_view cap) {
  Require(cap.empty() || cap == "avx2" || cap == "baseline",
          "JITATTN_CPU_ISA is '{}'; use avx2 or baseline, or leave it unset", cap);
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  const std::string triple = llvm::sys::getProcessTriple();
  const bool x86 = triple.starts_with("x86_64");
  const bool avx2 = host.lookup("avx2") && host.lookup("fma") && host.lookup("f16c");
  if (x86 && (cap == "baseline" || !avx2)) return {{triple, "x86-64", ""}};
  if (x86 && cap == "avx2") return {{triple, "x86-64", "+avx2,+fma,+f16c"}, 8, 16, true};

  std::vector<std::string> features;
  for (const auto& feature : host) {
    features.push_back((feature.second ? "+" : "-") + feature.first().str());
  }
  std::ranges::sort(features);
  const Machine machine{triple, llvm::sys::getHostCPUName().str(), absl::StrJoin(features, ",")};
  if (!x86) return {machine, 4, 32, false};
  if (!host.lookup("avx512f")) return {machine, 8, 16, true};
  // Only AMD's cores, which alone have SSE4a, start as many dot instructions as multiply-adds.
  const int pair_gain = host.lookup("sse4a") ? 2 : 1;
  return {machine, 16, 32, true, host.lookup("avx512bf16") ? pair_gain : 0};
}

CpuTarget::CpuTarget(CpuIsa isa) : isa_(std::move(isa)) {
  const bool native_pairs = isa_.pair_gain > 0;
  routines_ = {MakeCpuUnitRoutine(native_pairs), MakeDotRoutine(native_pairs)};
}

std::string CpuTarget::architecture() const {
  const Machine& machine = isa_.machine;
  return Format("{}-{}", machine.cpu, Digest(machine.triple + machine.features).substr(0, 16));
}

std::optional<std::string> CpuTarget::WhyBeyondChip(const Needs& needs,
                                                    const Blueprint& blueprint) const {
  if (needs.calls_device_code) {
    return "DeviceCode is for GPUs; on a CPU, write the modifier as an expression or a Python "
           "function";
  }
  // Any width is legal on any host: LLVM splits vectors that are too wide.
  const int lanes = blueprint.lanes;
  if (lanes != 4 && lanes != 8 && lanes != 16) return "a CPU needs lanes=4, 8 or 16";
  return std::nullopt;
}

std::vector<Blueprint> CpuTarget::SmallestBlueprints() const {
  const Blueprint plain{.block_q = isa_.lanes,
                        .block_k = kInvariantBlock,
                        .lanes = isa_.lanes,
                        .unroll = 12,
                        .stages = 1};
  if (isa_.pair_gain <= 1) return {plain};
  Blueprint paired = plain;
  paired.pairs = 1;
  return {paired, plain};
}

std::unique_ptr<tile::Primitives> CpuTarget::Begin(const LaunchShape& shape,
                                                   const Blueprint& blueprint) const {
  return std::make_unique<CpuPrimitives>(isa_, shape, blueprint);
}

std::string CpuTarget::Assemble(LlvmModule& module) const { return module.EmitObject(); }

Resources CpuTarget::Inspect(LlvmModule& module, const LaunchShape& shape) const {
  return {{"scratch_bytes", shape.scratch_bytes}, {"object_bytes", Assemble(module).size()}};
}

}  // namespace jitattn
