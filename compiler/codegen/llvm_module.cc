#include "compiler/codegen/llvm_module.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar.h>
#include <mlir/IR/Operation.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include <functional>
#include <mutex>

#include "compiler/codegen/assembler.h"
#include "compiler/codegen/bitcode.h"
#include "compiler/codegen/overlay.h"
#include "support/error.h"
#include "support/fork.h"

namespace jitattn {
namespace {

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmPrinter();
    LLVMInitializeAMDGPUAsmParser();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

std::unique_ptr<llvm::TargetMachine> CreateMachine(const Machine& machine) {
  InitializeLlvm();
  const llvm::Triple triple(machine.triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  Check(target != nullptr, "LLVM has no back end for {}: {}", machine.triple, error);
  // The default fuses only what asks to be fused: score - max must be exactly 0 at the maximum.
  const llvm::TargetOptions options;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, machine.cpu, machine.features, options, llvm::Reloc::PIC_,
                                  llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

// Without a handler, LLVM prints an error and exits.
void RecordError(const llvm::DiagnosticInfo* diagnostic, void* errors) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

// Between two passes LLVM holds no lock, so a fork need not wait for the whole compile.
class ForksBetweenPasses final : public llvm::OptPassGate {
 public:
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef /*pass*/, llvm::StringRef /*unit*/) const override {
    LetForksPass();
    return true;
  }
};

}  // namespace

struct LlvmModule::State {
  std::string Emit(llvm::CodeGenFileType type) {
    llvm::SmallString<0> bytes;
    llvm::raw_svector_ostream stream(bytes);
    {
      llvm::legacy::PassManager passes;
      Check(!machine->addPassesToEmitFile(passes, stream, nullptr, type),
            "LLVM cannot write this kind of file");
      passes.run(*module);
    }
    Check(errors.empty(), "LLVM failed: {}", errors);
    return std::string(bytes);
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  std::function<std::string(const std::string&)> revise;
  std::string errors;
  ForksBetweenPasses gate;
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
  llvm::Function* kernel = nullptr;
};

LlvmModule::LlvmModule(mlir::Operation* lowered, const Machine& machine)
    : state_(std::make_unique<State>()) {
  State& s = *state_;
  s.machine = CreateMachine(machine);
  s.context.setDiagnosticHandlerCallBack(RecordError, &s.errors);
  s.context.setOptPassGate(s.gate);
  mlir::registerBuiltinDialectTranslation(*lowered->getContext());
  mlir::registerLLVMDialectTranslation(*lowered->getContext());
  s.module = mlir::translateModuleToLLVMIR(lowered, s.context, "jitattn");
  Check(s.module != nullptr, "the kernel does not translate to LLVM IR");
  s.module->setTargetTriple(s.machine->getTargetTriple());
  s.module->setDataLayout(s.machine->createDataLayout());
  // Until something is attached, it is the only function with a body.
  s.kernel = &*llvm::find_if_not(*s.module, std::mem_fn(&llvm::Function::isDeclaration));
  s.kernel->setDoesNotThrow();
}

LlvmModule::LlvmModule(LlvmModule&&) noexcept = default;
LlvmModule::~LlvmModule() = default;

llvm::Function& LlvmModule::kernel() { return *state_->kernel; }

void LlvmModule::Attach(const std::string& code) {
  code.starts_with("BC") ? InlineBitcode(code, kernel())
                         : state_->module->appendModuleInlineAsm(code);
}

// Kernels arrive vectorised, unrolled and scheduled, so a few clean-up passes are all they need.
void LlvmModule::Optimize() {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createTargetTransformInfoWrapperPass(state_->machine->getTargetIRAnalysis()));
  passes.add(llvm::createSROAPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createInstructionCombiningPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.run(*state_->module);
  if (state_->machine->getTargetTriple().isGPU()) OverlayPrivateArrays(kernel());
}

std::string LlvmModule::ToText() const {
  std::string text;
  llvm::raw_string_ostream(text) << *state_->module;
  return text;
}

void LlvmModule::ReviseAssemblyWith(std::function<std::string(const std::string&)> revise) {
  state_->revise = std::move(revise);
}

std::string LlvmModule::EmitAssembly() {
  const std::string assembly = state_->Emit(llvm::CodeGenFileType::AssemblyFile);
  return state_->revise ? state_->revise(assembly) : assembly;
}

std::string LlvmModule::EmitObject() {
  return state_->revise ? AssembleObject(*state_->machine, EmitAssembly())
                        : state_->Emit(llvm::CodeGenFileType::ObjectFile);
}

}  // namespace jitattn
