#include "compiler/targets/nvidia/nvidia_target.h"

#include <llvm/IR/Constants.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include "compiler/codegen/llvm_module.h"
#include "compiler/targets/gpu/unit_routine.h"
#include "compiler/targets/nvidia/assembler.h"
#include "compiler/targets/nvidia/instruction_mix.h"
#include "compiler/targets/nvidia/mma/mma_routine.h"
#include "compiler/targets/nvidia/nvidia_primitives.h"
#include "compiler/targets/nvidia/tcgen05/product_probe.h"
#include "compiler/targets/nvidia/tcgen05/tcgen05_routine.h"
#include "compiler/targets/nvidia/wgmma/wgmma_routine.h"
#include "support/text.h"

namespace jitattn::nvidia {
namespace {

void PassByValue(llvm::Function& kernel, int parameter, size_t bytes, size_t alignment) {
  llvm::LLVMContext& context = kernel.getContext();
  llvm::Type* type = llvm::ArrayType::get(llvm::Type::getInt8Ty(context), bytes);
  kernel.addParamAttr(parameter, llvm::Attribute::getWithByValType(context, type));
  kernel.addParamAttr(parameter,
                      llvm::Attribute::getWithAlignment(context, llvm::Align(alignment)));
}

// Lets the kernel take the parameter's address without a copy to local memory, which TMA cannot
// read.
void MarkGridConstant(llvm::Function& kernel, int parameter) {
  llvm::LLVMContext& context = kernel.getContext();
  llvm::Metadata* position = llvm::ConstantAsMetadata::get(
      llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), parameter + 1));
  kernel.getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(&kernel),
                                               llvm::MDString::get(context, "grid_constant"),
                                               llvm::MDNode::get(context, position)}));
}

}  // namespace

NvidiaTarget::NvidiaTarget(const Chip& chip, Output output, int barrier_timeout_ms)
    : chip_(chip), output_(output), barrier_timeout_ms_(barrier_timeout_ms) {
  const auto occupancy = [chip](int threads, int registers) {
    return chip.Occupancy(threads, registers, /*block_shared_bytes=*/0);
  };
  routines_ = {MakeGpuUnitRoutine(kWarpLanes, occupancy),
               std::make_shared<MmaRoutine>(chip, barrier_timeout_ms)};
  if (chip.has_wgmma()) routines_.push_back(std::make_shared<WgmmaRoutine>(barrier_timeout_ms));
  if (chip.has_tensor_memory)
    routines_.push_back(std::make_shared<Tcgen05Routine>(barrier_timeout_ms));
}

std::string NvidiaTarget::architecture() const {
  const bool is_outside_family = chip_.isa() != FindChip(chip_.name)->isa();
  return name() + (is_outside_family ? "-portable" : "") + (output_ == Output::kPtx ? "-ptx" : "");
}

std::string NvidiaTarget::instrumentation() const {
  return barrier_timeout_ms_ > 0 ? Format("+barrier-timeout-{}ms", barrier_timeout_ms_) : "";
}

Machine NvidiaTarget::machine() const {
  return {"nvptx64-nvidia-cuda", chip_.isa(), Format("+ptx{}", chip_.ptx_version)};
}

std::vector<Blueprint> NvidiaTarget::SmallestMatrixRoutines() const {
  std::vector<Blueprint> blueprints;
  for (const int block_k : chip_.has_wgmma() ? std::vector{128, 64} : std::vector<int>()) {
    blueprints.push_back({.routine = RoutineId::kWgmma,
                          .block_q = 64,
                          .block_k = block_k,
                          .warps = 4,
                          .stages = 2,
                          .gather = 1});
  }
  if (chip_.has_tensor_memory) {
    blueprints.push_back({.routine = RoutineId::kTcgen05,
                          .block_q = 128,
                          .block_k = 64,
                          .warps = 4,
                          .stages = 2,
                          .gather = 1});
  }
  for (const auto& [slices, block_k] :
       {std::pair{1, 64}, {1, 32}, {2, 32}, {4, 32}, {2, 16}, {4, 16}, {8, 16}}) {
    blueprints.push_back({.routine = RoutineId::kMma,
                          .block_q = 16,
                          .block_k = block_k,
                          .warps = slices,
                          .stages = 2,
                          .slices = slices});
  }
  blueprints.push_back(blueprints.back());
  blueprints.back().stages = 1;
  return blueprints;
}

int NvidiaTarget::ProbeDepth(bool wide) const {
  constexpr int kDepth = 16;
  if (!wide) return kDepth;
  if (chip_.has_tensor_memory) return ProductProbe::kDepth;
  return chip_.has_wgmma() ? NvidiaPrimitives::kWgmmasInAProbeStep * kDepth : 0;
}

std::unique_ptr<tile::Primitives> NvidiaTarget::Begin(const LaunchShape& shape,
                                                      const Blueprint& blueprint) const {
  return std::make_unique<NvidiaPrimitives>(chip_, shape, blueprint);
}

void NvidiaTarget::Prepare(LlvmModule& module, const LaunchShape& shape) const {
  llvm::Function& kernel = module.kernel();
  kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
  kernel.addFnAttr("nvvm.maxntid", std::to_string(shape.threads));
  kernel.addFnAttr("nvvm.minctasm", std::to_string(shape.resident_blocks));
  if (shape.registers > 0) kernel.addFnAttr("nvvm.maxnreg", std::to_string(shape.registers));
  constexpr int kTensorMapAlignment = 64;
  const bool indexed = shape.indexes_arguments != 0;
  PassByValue(kernel, 0, shape.argument_bytes, indexed ? kTensorMapAlignment : alignof(void*));
  if (indexed) MarkGridConstant(kernel, 0);
  if (shape.tensor_maps > 0) {
    PassByValue(kernel, 1, size_t{kTensorMapBytes} * shape.tensor_maps, kTensorMapAlignment);
    MarkGridConstant(kernel, 1);
  }
  // Barriers and warp-wide instructions must not be copied into the arms of a branch.
  kernel.setConvergent();
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call != nullptr && call->isInlineAsm()) call->setConvergent();
  }
}

std::string NvidiaTarget::Assemble(LlvmModule& module) const {
  return AssemblePtx(module.EmitAssembly(), chip_.isa()).cubin;
}

std::string NvidiaTarget::Loadable(LlvmModule& module) const {
  return output_ == Output::kPtx ? module.EmitAssembly() : Assemble(module);
}

Resources NvidiaTarget::Inspect(LlvmModule& module, const LaunchShape& shape) const {
  const Assembled assembled = AssemblePtx(module.EmitAssembly(), chip_.isa());
  const int registers = assembled.Figure(" registers");
  const int blocks = chip_.Occupancy(shape.threads, registers, shape.scratch_bytes);
  Resources resources = {
      {"threads", shape.threads},
      {"registers", registers},
      {"spill_bytes", assembled.Figure(" bytes spill stores")},
      {"local_bytes", assembled.Figure(" bytes stack frame")},
      // ptxas reports serialised wgmma and ignored setmaxnreg only as notes with these codes.
      {"ptxas_c75xx_messages", llvm::StringRef(assembled.log).count("C75")},
      {"shared_bytes", shape.scratch_bytes},
      {"shared_bytes_limit", chip_.shared_bytes},
      {"blocks_per_sm", blocks},
      {"occupancy_percent", 100 * blocks * shape.threads / kWarpLanes / chip_.warps_per_sm},
  };
  const Resources mix = InstructionMix(assembled.cubin);
  resources.insert(resources.end(), mix.begin(), mix.end());
  return resources;
}

}  // namespace jitattn::nvidia
