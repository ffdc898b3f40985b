#include "compiler/tile/emitter.h"

#include <llvm/BinaryFormat/Dwarf.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Verifier.h>

#include <array>

#include "compiler/tile/marks.h"
#include "support/error.h"

namespace jitattn::tile {
namespace {

namespace ll = mlir::LLVM;

thread_local Emitter* current = nullptr;

Expr Wrap(Type type, mlir::Value value) { return {type, value.getAsOpaquePointer()}; }

constexpr llvm::StringLiteral kFileOfMarks = "phases";

// LLVM keeps lines only within a function that has one of these.
mlir::Location SubprogramAt(mlir::Location place, mlir::OpBuilder& builder, llvm::StringRef name) {
  mlir::MLIRContext* context = builder.getContext();
  const auto distinct = [&] { return mlir::DistinctAttr::create(builder.getUnitAttr()); };
  const auto file = ll::DIFileAttr::get(context, kFileOfMarks, "");
  const auto unit = ll::DICompileUnitAttr::get(
      distinct(), llvm::dwarf::DW_LANG_C, file, builder.getStringAttr("jitattn"),
      /*isOptimized=*/true, ll::DIEmissionKind::DebugDirectivesOnly);
  const mlir::StringAttr symbol = builder.getStringAttr(name);
  return builder.getFusedLoc(
      {place}, ll::DISubprogramAttr::get(
                   context, distinct(), unit, file, symbol, symbol, file,
                   /*line=*/1, /*scopeLine=*/1,
                   ll::DISubprogramFlags::Definition | ll::DISubprogramFlags::Optimized,
                   ll::DISubroutineTypeAttr::get(context, {}), {}, {}));
}

}  // namespace

struct Emitter::State {
  template <typename Op, typename... Args>
  Op Make(const Args&... args) {
    return builder.create<Op>(Here(), args...);
  }

  mlir::Location Here() {
    if (!Marks::kept()) return location;
    return mlir::FileLineColLoc::get(&context, kFileOfMarks, Marks::CurrentLine(), /*column=*/0);
  }

  mlir::Type Lower(Type type) {
    if (type.scalar == Scalar::kPointer) {
      return ll::LLVMPointerType::get(&context, type.address_space);
    }
    const mlir::Type scalar = scalars[static_cast<size_t>(type.scalar)];
    return type.lanes == 1 ? scalar : mlir::VectorType::get(type.lanes, scalar);
  }

  mlir::Value Lower(const Expr& expr) {
    if (expr.handle() != nullptr) return mlir::Value::getFromOpaquePointer(expr.handle());
    const mlir::Type type = Lower(expr.type());
    mlir::Value& constant = constants[{type, expr.constant_bits()}];
    if (constant) return constant;
    const mlir::Type scalar = Lower(Type{expr.type().scalar});
    const llvm::APInt bits =
        llvm::APInt(64, expr.constant_bits(), true).sextOrTrunc(scalar.getIntOrFloatBitWidth());
    mlir::Attribute value;
    if (auto real = mlir::dyn_cast<mlir::FloatType>(scalar)) {
      value = builder.getFloatAttr(real, llvm::APFloat(real.getFloatSemantics(), bits));
    } else {
      value = builder.getIntegerAttr(scalar, bits);
    }
    if (auto vector = mlir::dyn_cast<mlir::VectorType>(type)) {
      value = mlir::DenseElementsAttr::get(vector, value);
    }
    constant = preamble.create<ll::ConstantOp>(location, type, value);
    return constant;
  }

  llvm::SmallVector<mlir::Value> Lower(const std::vector<Expr>& exprs) {
    return llvm::map_to_vector(exprs, [&](const Expr& expr) { return Lower(expr); });
  }

  // Several results travel as a struct.
  llvm::SmallVector<mlir::Type, 1> Pack(const std::vector<Type>& results) {
    auto types = llvm::map_to_vector<1>(results, [&](Type type) { return Lower(type); });
    if (types.size() > 1) return {ll::LLVMStructType::getLiteral(&context, types)};
    return types;
  }

  std::vector<Expr> Unpack(const std::vector<Type>& results, mlir::Operation* op) {
    if (results.size() == 1) return {Wrap(results[0], op->getResult(0))};
    std::vector<Expr> values;
    values.reserve(results.size());
    for (int64_t i = 0; i < std::ssize(results); ++i) {
      values.push_back(Wrap(results[i], Make<ll::ExtractValueOp>(op->getResult(0), i)));
    }
    return values;
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OpBuilder builder{&context};
  mlir::OpBuilder preamble{&context};  // Constants and private memory, which dominate all code.
  mlir::Location location = builder.getUnknownLoc();
  std::array<mlir::Type, 9> scalars = {
      builder.getI1Type(),   builder.getI8Type(),  builder.getI16Type(),
      builder.getI32Type(),  builder.getI64Type(), builder.getF16Type(),
      builder.getBF16Type(), builder.getF32Type(), builder.getF64Type()};
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(location);
  std::string kernel_name;
  ll::LLVMFuncOp function;
  llvm::DenseMap<std::pair<mlir::Type, int64_t>, mlir::Value> constants;
  std::string diagnostics;
  std::vector<std::string> attachments;
};

Emitter::Emitter(std::string kernel_name) : state_(std::make_unique<State>()) {
  Check(current == nullptr, "this thread is already emitting a kernel");
  state_->kernel_name = std::move(kernel_name);
  state_->context.loadDialect<ll::LLVMDialect>();
  state_->context.getDiagEngine().registerHandler(
      [this](mlir::Diagnostic& diagnostic) { state_->diagnostics += diagnostic.str(); });
  current = this;
}

Emitter::~Emitter() { current = nullptr; }

Emitter& Emitter::Current() {
  Check(current != nullptr, "no kernel is being emitted");
  return *current;
}

std::vector<Expr> Emitter::Open(const std::vector<Type>& parameters) {
  State& s = *state_;
  const auto types = llvm::map_to_vector(parameters, [&](Type type) { return s.Lower(type); });
  s.builder.setInsertionPointToEnd(s.module->getBody());
  s.function =
      s.Make<ll::LLVMFuncOp>(llvm::StringRef(s.kernel_name),
                             ll::LLVMFunctionType::get(ll::LLVMVoidType::get(&s.context), types));
  if (Marks::kept()) s.function->setLoc(SubprogramAt(s.Here(), s.builder, s.kernel_name));
  mlir::Block* entry = s.function.addEntryBlock(s.builder);
  mlir::Block* body = NewBlock();
  s.builder.setInsertionPointToEnd(entry);
  Jump(body);
  s.preamble.setInsertionPoint(entry->getTerminator());
  Enter(body);
  std::vector<Expr> values;
  for (const auto [type, value] : llvm::zip(parameters, entry->getArguments())) {
    values.push_back(Wrap(type, value));
  }
  return values;
}

void Emitter::Finish() {
  state_->Make<ll::ReturnOp>(mlir::ValueRange());
  const bool valid = mlir::verify(*state_->module).succeeded();
  Check(valid, "emitted an invalid kernel: {}", state_->diagnostics);
}

mlir::Operation* Emitter::module() const { return state_->module.get(); }

std::string Emitter::ToText() const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module()->print(stream, mlir::OpPrintingFlags().assumeVerified());
  return text;
}

Expr Emitter::Op(std::string_view name, Type result, const std::vector<Expr>& operands) {
  State& s = *state_;
  const mlir::OperationState op(s.Here(), name, s.Lower(operands), s.Lower(result));
  Check(op.name.isRegistered(), "'{}' is not an operation", name);
  return Wrap(result, s.builder.create(op)->getResult(0));
}

Expr Emitter::Compare(Comparison comparison, const Expr& a, const Expr& b) {
  using Float = ll::FCmpPredicate;
  using Integer = ll::ICmpPredicate;
  constexpr std::array kFloat = {Float::olt, Float::ole, Float::oeq, Float::une};
  constexpr std::array kInteger = {Integer::slt, Integer::sle, Integer::eq, Integer::ne};
  State& s = *state_;
  const auto index = static_cast<size_t>(comparison);
  const auto operands = s.Lower({a, b});
  const Type result = a.type().With(Scalar::kBool);
  if (a.type().is_float()) {
    return Wrap(result, s.Make<ll::FCmpOp>(kFloat[index], operands[0], operands[1]));
  }
  return Wrap(result, s.Make<ll::ICmpOp>(kInteger[index], operands[0], operands[1]));
}

Expr Emitter::AddWithoutOverflow(const Expr& a, const Expr& b) {
  const auto operands = state_->Lower({a, b});
  return Wrap(a.type(),
              state_->Make<ll::AddOp>(operands[0], operands[1], ll::IntegerOverflowFlags::nsw));
}

Expr Emitter::Shuffle(const Expr& a, const Expr& b, const std::vector<int>& lanes) {
  const auto operands = state_->Lower({a, b});
  return Wrap({a.type().scalar, static_cast<int>(lanes.size())},
              state_->Make<ll::ShuffleVectorOp>(operands[0], operands[1], llvm::ArrayRef(lanes)));
}

std::vector<Expr> Emitter::Intrinsic(std::string_view name, const std::vector<Type>& results,
                                     const std::vector<Expr>& operands) {
  State& s = *state_;
  const auto call =
      s.Make<ll::CallIntrinsicOp>(mlir::TypeRange(s.Pack(results)), s.builder.getStringAttr(name),
                                  mlir::ValueRange(s.Lower(operands)), ll::FastmathFlagsAttr());
  return s.Unpack(results, ll::CallIntrinsicOp(call));
}

std::vector<Expr> Emitter::Assembly(std::string_view text, std::string_view constraints,
                                    const std::vector<Type>& results,
                                    const std::vector<Expr>& operands) {
  State& s = *state_;
  mlir::OperationState op(s.Here(), ll::InlineAsmOp::getOperationName(), s.Lower(operands),
                          s.Pack(results));
  auto& properties = op.getOrAddProperties<ll::InlineAsmOp::Properties>();
  properties.asm_string = s.builder.getStringAttr(text);
  properties.constraints = s.builder.getStringAttr(constraints);
  properties.has_side_effects = s.builder.getUnitAttr();
  return s.Unpack(results, s.builder.create(op));
}

Expr Emitter::Call(std::string_view name, Type result, const std::vector<Expr>& operands) {
  State& s = *state_;
  const llvm::SmallVector<mlir::Value> values = s.Lower(operands);
  auto callee = s.module->lookupSymbol<ll::LLVMFuncOp>(llvm::StringRef(name));
  if (!callee) {
    const auto type = ll::LLVMFunctionType::get(
        s.Lower(result), llvm::to_vector(mlir::ValueRange(values).getTypes()));
    callee =
        mlir::OpBuilder(s.function).create<ll::LLVMFuncOp>(s.location, llvm::StringRef(name), type);
  }
  return Wrap(result, s.Make<ll::CallOp>(callee, mlir::ValueRange(values)).getResult());
}

void Emitter::Attach(const std::string& code) {
  if (!llvm::is_contained(state_->attachments, code)) state_->attachments.push_back(code);
}

const std::vector<std::string>& Emitter::attachments() const { return state_->attachments; }

Expr Emitter::DynamicMemory(int address_space) {
  constexpr int kAlignment = 1024;  // The period of the widest swizzle.
  State& s = *state_;
  constexpr llvm::StringLiteral kName = "shared_memory";
  auto global = s.module->lookupSymbol<ll::GlobalOp>(kName);
  if (!global) {
    global = mlir::OpBuilder(s.function)
                 .create<ll::GlobalOp>(s.location, ll::LLVMArrayType::get(s.builder.getI8Type(), 0),
                                       /*isConstant=*/false, ll::Linkage::External, kName,
                                       mlir::Attribute(), kAlignment, address_space);
  }
  return Op("llvm.ptrtoint", kI32,
            {Wrap({Scalar::kPointer, 1, address_space}, s.Make<ll::AddressOfOp>(global))});
}

Expr Emitter::Reserve(Type type, int count, int address_space) {
  State& s = *state_;
  const Type pointer{Scalar::kPointer, 1, address_space};
  const mlir::Type held = count == 1 ? s.Lower(type) : ll::LLVMArrayType::get(s.Lower(type), count);
  return Wrap(pointer, s.preamble.create<ll::AllocaOp>(s.location, s.Lower(pointer), held,
                                                       s.Lower(Expr(1))));
}

Expr Emitter::Advance(const Expr& pointer, const Expr& bytes) {
  State& s = *state_;
  const mlir::Value offset = s.Lower(bytes);
  return Wrap(pointer.type(), s.Make<ll::GEPOp>(s.Lower(pointer.type()), s.builder.getI8Type(),
                                                s.Lower(pointer), mlir::ValueRange(offset)));
}

Expr Emitter::Load(Type type, const Expr& pointer, int alignment, bool constant) {
  State& s = *state_;
  auto load = s.Make<ll::LoadOp>(s.Lower(type), s.Lower(pointer), alignment);
  load.setInvariant(constant);
  return Wrap(type, load);
}

Expr Emitter::Gather(Scalar element, const Expr& array, const Expr& index) {
  State& s = *state_;
  const Type type = index.type().With(element);
  const Type one{element};
  if (type.lanes == 1) {
    return Load(type, Advance(array, Cast(index, Scalar::kI64) * one.bytes()), one.bytes(),
                /*constant=*/true);
  }
  const mlir::Value indices = s.Lower(index);
  const mlir::Value addresses =
      s.Make<ll::GEPOp>(mlir::VectorType::get(type.lanes, s.Lower(array.type())), s.Lower(one),
                        s.Lower(array), mlir::ValueRange(indices));
  return Wrap(type, s.Make<ll::masked_gather>(s.Lower(type), addresses,
                                              s.Lower(Splat(Bool(true), type.lanes)),
                                              mlir::ValueRange(), one.bytes()));
}

void Emitter::Store(const Expr& value, const Expr& pointer, int alignment) {
  const auto operands = state_->Lower({value, pointer});
  state_->Make<ll::StoreOp>(operands[0], operands[1], alignment);
}

void Emitter::Fence(bool release) {
  state_->Make<ll::FenceOp>(release ? ll::AtomicOrdering::release : ll::AtomicOrdering::acquire,
                            llvm::StringRef("workgroup"));
}

Expr Emitter::FetchAdd(const Expr& value, const Expr& pointer, std::string_view scope) {
  const auto operands = state_->Lower({pointer, value});
  return Wrap(kI32,
              state_->Make<ll::AtomicRMWOp>(ll::AtomicBinOp::add, operands[0], operands[1],
                                            ll::AtomicOrdering::monotonic, llvm::StringRef(scope)));
}

Expr Emitter::LoadAcquiring(const Expr& pointer, std::string_view scope) {
  State& s = *state_;
  auto load = s.Make<ll::LoadOp>(s.Lower(kI32), s.Lower(pointer), kWordBytes);
  load.setOrdering(ll::AtomicOrdering::acquire);
  if (!scope.empty()) load.setSyncscope(llvm::StringRef(scope));
  return Wrap(kI32, load);
}

void Emitter::StoreReleasing(const Expr& value, const Expr& pointer, std::string_view scope) {
  const auto operands = state_->Lower({value, pointer});
  auto store = state_->Make<ll::StoreOp>(operands[0], operands[1], kWordBytes);
  store.setOrdering(ll::AtomicOrdering::release);
  if (!scope.empty()) store.setSyncscope(llvm::StringRef(scope));
}

mlir::Block* Emitter::NewBlock() { return &state_->function.getBody().emplaceBlock(); }

void Emitter::Enter(mlir::Block* block) {
  mlir::Region& body = state_->function.getBody();
  block->moveBefore(&body, body.end());
  state_->builder.setInsertionPointToEnd(block);
}

void Emitter::Jump(mlir::Block* to) { state_->Make<ll::BrOp>(to); }

void Emitter::Branch(const Expr& condition, mlir::Block* yes, mlir::Block* no) {
  state_->Make<ll::CondBrOp>(state_->Lower(condition), yes, no);
}

}  // namespace jitattn::tile
