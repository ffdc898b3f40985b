#include "compiler/compile.h"

#include "compiler/codegen/comments.h"
#include "compiler/codegen/llvm_module.h"
#include "compiler/legality.h"
#include "compiler/operations.h"
#include "compiler/targets/nvidia/assembler.h"
#include "compiler/targets/nvidia/disassembler.h"
#include "compiler/tile/emitter.h"
#include "compiler/tile/marks.h"
#include "compiler/tile/tile_kind.h"
#include "support/error.h"
#include "support/stack.h"

namespace jitattn {
namespace {

// The pipeline: tiles, to MLIR's LLVM dialect, to optimised LLVM IR, to the target's code.
class Pipeline {
 public:
  Pipeline(std::string name, const std::function<void(tile::Primitives&)>& emit, const Needs& needs,
           const Blueprint& blueprint, const Target& target)
      : target_(target), blueprint_(blueprint), name_(std::move(name)) {
    RequireLegal(target.WhyIllegal(needs, blueprint), blueprint, target);
    const auto primitives = target.Begin(target.Fit(needs, blueprint), blueprint);
    primitives->Adopt(target.RoutineOf(blueprint).MakeTiles(needs, blueprint));
    emit(*primitives);
    emitter_.Finish();
    shape_ = primitives->launch_shape();
  }

  Pipeline(const Module& module, const Blueprint& blueprint, const Target& target)
      : Pipeline(
            KernelName(module.signature(), blueprint),
            [&](tile::Primitives& on) { EmitKernel(module, blueprint, on); },
            NeedsOf(module.signature(), blueprint), blueprint, target) {}

  std::string Lowered() const { return emitter_.ToText(); }

  LlvmModule Optimized() const {
    LlvmModule module(emitter_.module(), target_.machine());
    for (const std::string& code : emitter_.attachments()) module.Attach(code);
    target_.Prepare(module, shape_);
    module.Optimize();
    return module;
  }

  KernelImage Image() const {
    LlvmModule module = Optimized();
    return {blueprint_, shape_, target_.Loadable(module), name_};
  }

  Resources Inspected() const {
    LlvmModule module = Optimized();
    return target_.Inspect(module, shape_);
  }

 private:
  const Target& target_;
  const Blueprint blueprint_;
  const std::string name_;
  tile::Emitter emitter_{name_};
  LaunchShape shape_;
};

std::string_view CommentSign(const Machine& machine) {
  if (machine.triple.starts_with("amdgcn")) return ";";
  return machine.triple.starts_with("x86") ? "#" : "//";
}

// It compiles twice: once for the code that runs, and once to learn where each instruction is from.
std::string CommentedListing(const Module& module, const Blueprint& blueprint, const Target& target,
                             Stage stage) {
  const Machine machine = target.machine();
  Require(stage != Stage::kSass || machine.triple.starts_with("nvptx"),
          "only NVIDIA's targets have SASS; the stage asm is the machine code of {}",
          target.name());
  const auto listing = [&] {
    std::string assembly = Pipeline(module, blueprint, target).Optimized().EmitAssembly();
    if (stage != Stage::kSass) return assembly;
    return nvidia::Disassemble(
        nvidia::AssemblePtx(assembly, machine.cpu, tile::Marks::kept()).cubin);
  };
  const std::string plain = listing();
  tile::Marks marks;
  const std::string located = listing();
  return WithPhaseComments(plain, located, marks.names(), CommentSign(machine));
}

}  // namespace

KernelImage Compile(const Module& module, const Blueprint& blueprint, const Target& target) {
  return OnLargeStack([&] { return Pipeline(module, blueprint, target).Image(); });
}

std::string Dump(const Module& module, const Blueprint& blueprint, const Target& target,
                 Stage stage) {
  if (stage == Stage::kIr) return module.ToText();
  return OnLargeStack([&] {
    if (stage == Stage::kAsm || stage == Stage::kSass)
      return CommentedListing(module, blueprint, target, stage);
    const Pipeline pipeline(module, blueprint, target);
    if (stage == Stage::kLowered) return pipeline.Lowered();
    LlvmModule optimized = pipeline.Optimized();
    return stage == Stage::kLlvm ? optimized.ToText() : target.Assemble(optimized);
  });
}

Resources Inspect(const Module& module, const Blueprint& blueprint, const Target& target) {
  return OnLargeStack([&] { return Pipeline(module, blueprint, target).Inspected(); });
}

KernelImage CompileProbe(const std::function<void(tile::Primitives&)>& emit, int argument_bytes,
                         const Blueprint& blueprint, const Target& target) {
  return OnLargeStack([&] {
    return Pipeline("jitattn_probe", emit,
                    {.operation = "a probe", .argument_bytes = argument_bytes}, blueprint, target)
        .Image();
  });
}

}  // namespace jitattn
