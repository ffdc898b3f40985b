#include "compiler/targets/amd/lds/straight_loads.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/MDBuilder.h>

#include "compiler/targets/gpu/gpu_primitives.h"

namespace jitattn::amd {
namespace {

bool IsStraightLoad(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  return call != nullptr &&
         call->getIntrinsicID() == llvm::Intrinsic::amdgcn_raw_ptr_buffer_load_lds;
}

bool TouchesLds(const llvm::Instruction& instruction) {
  return instruction.mayReadOrWriteMemory() &&
         llvm::any_of(instruction.operands(), [](const llvm::Value* operand) {
           const llvm::Type* type = operand->getType();
           return type->isPointerTy() && type->getPointerAddressSpace() == kSharedSpace;
         });
}

}  // namespace

void SetStraightLoadsApart(llvm::Function& kernel) {
  if (llvm::none_of(llvm::instructions(kernel), IsStraightLoad)) return;
  llvm::MDBuilder builder(kernel.getContext());
  llvm::MDNode* scopes = llvm::MDNode::get(
      kernel.getContext(),
      builder.createAliasScope("straight loads", builder.createAliasScopeDomain("lds")));
  for (llvm::Instruction& each : llvm::instructions(kernel)) {
    if (!TouchesLds(each)) continue;
    each.setMetadata(
        IsStraightLoad(each) ? llvm::LLVMContext::MD_alias_scope : llvm::LLVMContext::MD_noalias,
        scopes);
  }
}

}  // namespace jitattn::amd
