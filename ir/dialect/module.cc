#include "ir/dialect/module.h"

#include <mlir/IR/Verifier.h>
#include <mlir/Parser/Parser.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include "ir/dialect/region.h"
#include "ir/dialect/terms.h"
#include "support/digest/digest.h"
#include "support/error.h"
#include "support/stack.h"

namespace jitattn {
namespace {

void Build(mlir::OpBuilder& builder, const Attention& problem) {
  const mlir::Location nowhere = builder.getUnknownLoc();
  const AttentionSignature& signature = problem.signature;
  PerOperand<mlir::Value> tensors{};
  llvm::SmallVector<mlir::Value> operands;
  for (const Operand operand : kOperands) {
    if (!problem[operand]) continue;
    const DType dtype = problem[operand].dtype;
    tensors[operand] = builder.create<attn::TensorOp>(
        nowhere, attn::MemRefOf(builder.getContext(), signature, operand),
        llvm::StringRef(Name(operand)),
        IsBlockFormat(dtype) ? builder.getStringAttr(Name(dtype)) : nullptr);
    const bool read_by_region = IsMaskOrBias(operand) || operand == Operand::kSlopes;
    if (!read_by_region) operands.push_back(tensors[operand]);
  }
  const auto build = [&]<typename Pass>(Pass pass) {
    pass = builder.create<Pass>(nowhere, operands, signature.fast, !signature.aligned,
                                signature.v_in_k, signature.dropout);
    attn::WriteRegion(attn::ScoreOf(problem), tensors, pass.getScore());
    attn::WriteRegion(attn::MaskOf(problem), tensors, pass.getMask());
  };
  signature.backward ? build(attn::BackwardOp()) : build(attn::ForwardOp());
}

void Build(mlir::OpBuilder& builder, const Merge& problem) {
  const MergeSignature& signature = problem.signature;
  const auto rows = [&](DType dtype) {
    return attn::MatrixType(builder.getContext(), {dtype, signature.layout()}, signature.value_dim);
  };
  builder.create<attn::MergeOp>(builder.getUnknownLoc(), rows(signature.parts), rows(signature.out),
                                signature.lse);
}

void Build(mlir::OpBuilder& builder, const Append& problem) {
  const AppendSignature& signature = problem.signature;
  mlir::NamedAttrList tensors;
  for (int i = 0; i < std::ssize(signature.dtypes); ++i) {
    if (signature.Has(i))
      tensors.append(appended::kTensors[i].name, builder.getStringAttr(Name(signature.dtypes[i])));
  }
  builder.create<attn::AppendOp>(builder.getUnknownLoc(),
                                 tensors.getDictionary(builder.getContext()), signature.head_dim,
                                 signature.value_dim, signature.rotary_dim, signature.interleaved,
                                 !signature.contiguous, !signature.aligned);
}

void Build(mlir::OpBuilder& builder, const Matmul& problem) {
  const auto type = [&](const MatmulOperand& operand) {
    return attn::MatrixType(builder.getContext(), problem.signature[operand]);
  };
  builder.create<attn::MatmulOp>(builder.getUnknownLoc(), type(kFactorA), type(kFactorB),
                                 type(kProduct), !problem.signature.aligned);
}

}  // namespace

struct Module::State {
  State() {
    context.loadDialect<attn::AttnDialect>();
    context.printOpOnDiagnostic(false);
    // Without a handler, MLIR prints.
    context.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) {
      if (auto place = mlir::dyn_cast<mlir::FileLineColLoc>(diagnostic.getLocation())) {
        diagnostics += Format("line {}, column {}: ", place.getLine(), place.getColumn());
      }
      diagnostics += diagnostic.str();
    });
  }

  void Canonicalize() {
    mlir::RewritePatternSet patterns(&context);
    attn::ForwardOp::getCanonicalizationPatterns(patterns, &context);
    attn::BackwardOp::getCanonicalizationPatterns(patterns, &context);
    Check(mlir::applyPatternsGreedily(*module, std::move(patterns)).succeeded(),
          "the attention IR has no canonical form");
    const auto read = [&](auto pass) {
      signature = pass.getSignature();
      score = attn::ReadRegion(pass.getScore(), score);
      mask = attn::ReadRegion(pass.getMask(), mask);
    };
    llvm::for_each(module->getOps<attn::ForwardOp>(), read);
    llvm::for_each(module->getOps<attn::BackwardOp>(), read);
    for (attn::MergeOp merge : module->getOps<attn::MergeOp>()) signature = merge.getSignature();
    for (attn::MatmulOp matmul : module->getOps<attn::MatmulOp>())
      signature = matmul.getSignature();
    for (attn::AppendOp append : module->getOps<attn::AppendOp>())
      signature = append.getSignature();
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::string diagnostics;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Signature signature;
  attn::Term score = attn::Input::kScore;
  attn::Term mask = attn::Bool(true);
};

Module::Module(const Problem& problem) {
  OnLargeStack([&] {
    state_ = std::make_unique<State>();
    state_->module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&state_->context));
    auto builder = mlir::OpBuilder::atBlockEnd(state_->module->getBody());
    Match(problem, [&](const auto& each) { Build(builder, each); });
    const bool valid = mlir::verify(*state_->module).succeeded();
    Check(valid, "built invalid IR: {}", state_->diagnostics);
    state_->Canonicalize();
  });
}

Module::Module(std::string_view text) {
  OnLargeStack([&] {
    state_ = std::make_unique<State>();
    state_->module = mlir::parseSourceString<mlir::ModuleOp>(std::string(text), &state_->context);
    Require(static_cast<bool>(state_->module), "{}", state_->diagnostics);
    Require(llvm::count_if(state_->module->getOps(),
                           llvm::IsaPred<attn::ForwardOp, attn::BackwardOp, attn::MergeOp,
                                         attn::MatmulOp, attn::AppendOp>) == 1,
            "the IR must hold exactly one attn.forward, attn.backward, attn.merge, attn.matmul or "
            "attn.append");
    state_->Canonicalize();
  });
}

Module::~Module() = default;

std::string Module::ToText() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  OnLargeStack([&] { state_->module->print(stream, mlir::OpPrintingFlags().assumeVerified()); });
  return text;
}

std::string Module::Fingerprint() const { return Digest(ToText()); }

const Signature& Module::signature() const { return state_->signature; }
attn::Term Module::score() const { return state_->score; }
attn::Term Module::mask() const { return state_->mask; }

}  // namespace jitattn
