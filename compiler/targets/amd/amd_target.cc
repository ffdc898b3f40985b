#include "compiler/targets/amd/amd_target.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <llvm/IR/Module.h>

#include "compiler/codegen/llvm_module.h"
#include "compiler/targets/amd/amd_primitives.h"
#include "compiler/targets/amd/hazards/wait_states.h"
#include "compiler/targets/amd/lds/row_reader.h"
#include "compiler/targets/amd/lds/straight_loads.h"
#include "compiler/targets/amd/linker.h"
#include "compiler/targets/amd/mfma/mfma_routine.h"
#include "compiler/targets/amd/wmma/wmma_routine.h"
#include "compiler/targets/gpu/main_loop.h"
#include "compiler/targets/gpu/unit_routine.h"
#include "support/error.h"

namespace jitattn::amd {
namespace {

// Of a line of the metadata, such as ".vgpr_count: 187".
int64_t Figure(std::string_view assembly, std::string_view field) {
  const size_t found = assembly.find(Format(".{}:", field));
  Check(found != std::string_view::npos, "the kernel's metadata lacks {}", field);
  const std::string_view rest = assembly.substr(found + field.size() + 2);
  return ParseInteger(rest.substr(0, rest.find('\n'))).value_or(0);
}

Listing::Kind KindOf(std::string_view opcode) {
  if (opcode.starts_with("v_mfma") || opcode.starts_with("v_wmma")) return Listing::Kind::kMatrix;
  if (opcode == "v_exp_f32") return Listing::Kind::kExp;
  const bool is_wide = opcode.ends_with("x4") || opcode.ends_with("b128");
  return opcode.starts_with("buffer_load") || (opcode.starts_with("global_load") && is_wide)
             ? Listing::Kind::kWideLoad
             : Listing::Kind::kOther;
}

Resources InstructionMix(std::string_view assembly) {
  Listing listing;
  for (std::string_view line :
       absl::StrSplit(assembly.substr(0, assembly.find(".amdhsa_kernel")), '\n')) {
    line = absl::StripAsciiWhitespace(line.substr(0, line.find(';')));
    if (line.ends_with(':')) listing.AddLabel(line.substr(0, line.size() - 1));
    if (line.empty() || line.ends_with(':') || line.starts_with('.')) continue;
    std::string_view opcode = line.substr(0, line.find(' '));
    const std::string_view operands = absl::StripAsciiWhitespace(line.substr(opcode.size()));
    if (opcode.ends_with("_e32") || opcode.ends_with("_e64")) opcode.remove_suffix(4);
    listing.AddInstruction(std::string(opcode), KindOf(opcode));
    if (opcode == "s_branch" || opcode == "s_endpgm") {
      listing.AddBranchTo(operands, Listing::Taken::kAlways);
    } else if (opcode.starts_with("s_cbranch")) {
      listing.AddBranchTo(operands, opcode == "s_cbranch_execz" ? Listing::Taken::kWithNoLanes
                                                                : Listing::Taken::kSometimes);
    }
  }
  listing.JoinLoops();
  return listing.MainLoopMix();
}

}  // namespace

AmdTarget::AmdTarget(const Chip& chip) : chip_(chip) {
  const auto occupancy = [chip](int threads, int registers) {
    return chip.Occupancy(threads, registers, /*block_lds_bytes=*/0);
  };
  routines_ = {MakeGpuUnitRoutine(chip.lanes(), occupancy)};
  if (chip.rdna > 0) {
    routines_.push_back(std::make_shared<WmmaRoutine>(chip));
  } else {
    routines_.push_back(std::make_shared<MfmaRoutine>(chip));
  }
}

// A load into one half of an RDNA register can spoil the other half, and LLVM 21 does not wait for
// it (llvm-project pull request 157795). So each 16-bit value gets a whole register.
Machine AmdTarget::machine() const {
  return {"amdgcn-amd-amdhsa", name(), chip_.rdna > 0 ? "-real-true16" : ""};
}

int64_t AmdTarget::row_stride_limit() const { return kRowStrideLimit; }

std::vector<Blueprint> AmdTarget::SmallestMatrixRoutines() const {
  std::vector<Blueprint> blueprints;
  for (const auto& [block_k, slices] : {std::pair{64, 1}, {32, 2}, {16, 4}}) {
    blueprints.push_back({.routine = matrix_routine(),
                          .block_q = 64 / slices,
                          .block_k = block_k,
                          .warps = 4,
                          .stages = 1,
                          .slices = slices,
                          .square = 16,
                          .waves = 1});
  }
  return blueprints;
}

std::unique_ptr<tile::Primitives> AmdTarget::Begin(const LaunchShape& shape,
                                                   const Blueprint& /*blueprint*/) const {
  return std::make_unique<AmdPrimitives>(chip_, shape);
}

void AmdTarget::Prepare(LlvmModule& module, const LaunchShape& shape) const {
  llvm::Function& kernel = module.kernel();
  llvm::LLVMContext& context = kernel.getContext();
  kernel.getParent()->addModuleFlag(llvm::Module::Error, "amdhsa_code_object_version", 500);
  kernel.setCallingConv(llvm::CallingConv::AMDGPU_KERNEL);
  kernel.setConvergent();
  SetStraightLoadsApart(kernel);
  llvm::Type* arguments =
      llvm::ArrayType::get(llvm::Type::getInt8Ty(context), shape.argument_bytes);
  kernel.addParamAttr(0, llvm::Attribute::getWithByRefType(context, arguments));
  kernel.addParamAttr(0, llvm::Attribute::getWithAlignment(context, llvm::Align(alignof(void*))));
  kernel.addFnAttr("amdgpu-flat-work-group-size", Format("{0},{0}", shape.threads));
  kernel.addFnAttr("uniform-work-group-size", "true");
  // Otherwise each maximum first quiets its operands.
  kernel.addFnAttr("amdgpu-ieee", "false");
  if (shape.waves > 0) kernel.addFnAttr("amdgpu-waves-per-eu", Format("{0},{0}", shape.waves));
  // Sums in AGPRs would be copied out for any arithmetic between products, so only a lone wave,
  // which needs the room, has them.
  if (chip_.cdna > 0 && shape.waves != 1) kernel.addFnAttr("amdgpu-agpr-alloc", "0");
  for (const char* unused :
       {"dispatch-ptr", "dispatch-id", "queue-ptr", "implicitarg-ptr", "hostcall-ptr", "heap-ptr",
        "multigrid-sync-arg", "default-queue", "completion-action", "lds-kernel-id",
        "flat-scratch-init", "workgroup-id-y", "workgroup-id-z", "workitem-id-y",
        "workitem-id-z"}) {
    kernel.addFnAttr(Format("amdgpu-no-{}", unused));
  }
  module.ReviseAssemblyWith(
      [chip = chip_](const std::string& text) { return MendHazards(chip, text); });
}

std::string AmdTarget::Assemble(LlvmModule& module) const {
  return LinkCodeObject(module.EmitObject());
}

Resources AmdTarget::Inspect(LlvmModule& module, const LaunchShape& shape) const {
  const std::string assembly = module.EmitAssembly();
  const int64_t registers = Figure(assembly, "vgpr_count");  // AGPRs included.
  const int64_t agprs = chip_.rdna > 0 ? 0 : Figure(assembly, "agpr_count");
  const int blocks = chip_.Occupancy(shape.threads, registers, shape.scratch_bytes);
  const int waves = blocks * shape.threads / chip_.lanes();
  Resources resources = {
      {"threads", shape.threads},
      {"vgprs", registers - agprs},
      {"agprs", agprs},
      {"sgprs", Figure(assembly, "sgpr_count")},
      {"vgpr_spills", Figure(assembly, "vgpr_spill_count")},
      {"sgpr_spills", Figure(assembly, "sgpr_spill_count")},
      {"scratch_bytes", Figure(assembly, "private_segment_fixed_size")},
      {"lds_bytes", shape.scratch_bytes},
      {"lds_bytes_limit", chip_.lds_bytes},
      {chip_.rdna > 0 ? "blocks_per_wgp" : "blocks_per_cu", blocks},
      {"waves_per_simd", waves / kSimds},
      {"occupancy_percent", 100 * waves / (kSimds * chip_.simd.most_waves)},
  };
  const Resources mix = InstructionMix(assembly);
  resources.insert(resources.end(), mix.begin(), mix.end());
  return resources;
}

}  // namespace jitattn::amd
