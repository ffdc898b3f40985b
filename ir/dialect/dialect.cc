#include "ir/dialect/dialect.h"

#include <mlir/IR/Matchers.h>

#include "ir/dialect/region.h"
#include "ir/modifiers/expression.h"
#include "ir/term/scalars.h"
#include "support/text.h"

// Generated from dialect.td.
#include "attn-dialect-defs.inc"
#define GET_OP_CLASSES
#include "attn-op-defs.inc"

namespace jitattn::attn {
namespace {

constexpr int64_t kDynamic = mlir::ShapedType::kDynamic;

mlir::Type ElementType(mlir::MLIRContext* context, DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return mlir::Float32Type::get(context);
    case DType::kF16:
      return mlir::Float16Type::get(context);
    case DType::kBF16:
      return mlir::BFloat16Type::get(context);
    case DType::kE4M3:
      return mlir::Float8E4M3FNType::get(context);
    case DType::kE5M2:
      return mlir::Float8E5M2Type::get(context);
    case DType::kE4M3Fnuz:
      return mlir::Float8E4M3FNUZType::get(context);
    case DType::kE5M2Fnuz:
      return mlir::Float8E5M2FNUZType::get(context);
    case DType::kF64:
      return mlir::Float64Type::get(context);
    case DType::kI32:
    case DType::kI64:
    case DType::kI8:
    case DType::kQ8_0:
    case DType::kQ4_0:
    case DType::kQ4_1:
    case DType::kQ5_0:
    case DType::kQ5_1:
    case DType::kIq4Nl:
      return mlir::IntegerType::get(context, 8 * SizeOf(dtype));
    case DType::kBool:
      return mlir::IntegerType::get(context, 1);
    case DType::kNone:
      break;
  }
  return {};
}

mlir::LogicalResult VerifyRegion(mlir::OpState op, mlir::Region& region, llvm::StringRef name,
                                 mlir::TypeRange leading, mlir::Type result) {
  if (region.empty()) return mlir::success();
  if (!region.front().mightHaveTerminator() || !mlir::isa<YieldOp>(region.front().back())) {
    return op.emitOpError() << name << " region must end in attn.yield";
  }
  llvm::SmallVector<mlir::Type> arguments(leading);
  arguments.append(4, mlir::IntegerType::get(op.getContext(), 64));
  if (!llvm::equal(region.getArgumentTypes(), arguments)) {
    return op.emitOpError() << name << " region must take (" << arguments << ")";
  }
  for (mlir::Operation& inner : region.front()) {
    if (!IsEvaluable(inner)) return inner.emitOpError("is not allowed in an attention region");
  }
  if (YieldedBy(region).getType() != result) {
    return op.emitOpError() << name << " region must yield " << result;
  }
  return mlir::success();
}

AttentionSignature SignatureOf(mlir::ValueRange tensors) {
  AttentionSignature signature;
  for (const mlir::Value value : tensors) {
    auto tensor = value.getDefiningOp<TensorOp>();
    const Operand role = tensor.getOperandRole();
    signature.operands[role] = tensor.getOperandType();
    if (role == Operand::kQ) signature.head_dim = tensor.getColumns();
    if (role == Operand::kV) signature.value_dim = tensor.getColumns();
  }
  return signature;
}

// `pairs` are the tensors that the op needs, by twos that share a head dim.
mlir::LogicalResult VerifyTensors(mlir::Operation* op,
                                  llvm::ArrayRef<std::pair<Operand, Operand>> pairs,
                                  llvm::StringRef names) {
  PerOperand<int64_t> last_dims{};
  for (const mlir::Value value : op->getOperands()) {
    auto tensor = value.getDefiningOp<TensorOp>();
    if (!tensor || !FindOperand(tensor.getRole())) {
      return op->emitOpError("takes attn.tensor results");
    }
    int64_t& dim = last_dims[tensor.getOperandRole()];
    if (dim != 0) return op->emitOpError() << "takes " << tensor.getRole() << " twice";
    dim = tensor.getColumns();
  }
  for (const auto& [a, b] : pairs) {
    if (last_dims[a] == 0 || last_dims[b] == 0) return op->emitOpError() << "needs " << names;
    if (last_dims[a] != last_dims[b]) {
      return op->emitOpError(
          Format("{} has head dim {} but {} has {}", Name(a), last_dims[a], Name(b), last_dims[b]));
    }
  }
  return mlir::success();
}

template <typename Pass>
AttentionSignature SignatureOf(Pass pass, bool backward) {
  AttentionSignature signature = SignatureOf(pass.getTensors());
  signature.backward = backward;
  signature.fast = pass.getFast();
  signature.aligned = !pass.getUnaligned();
  signature.v_in_k = pass.getVInK();
  signature.dropout = pass.getDropout();
  pass->walk([&](ReadOp read) {
    auto tensor = read.getTable().getDefiningOp<TensorOp>();
    signature.operands[tensor.getOperandRole()] = tensor.getOperandType();
  });
  pass->walk([&](LookupOp) { signature.looks_up = true; });
  pass->walk([&](DeviceCodeOp) { signature.device_code = true; });
  return signature;
}

template <typename Pass>
mlir::LogicalResult VerifyPass(Pass pass) {
  using enum Operand;
  const mlir::Type f32 = mlir::Float32Type::get(pass.getContext());
  const mlir::Type i1 = mlir::IntegerType::get(pass.getContext(), 1);
  return mlir::success(VerifyTensors(pass, {{kQ, kK}, {kV, kOut}}, "q, k, v and out").succeeded() &&
                       VerifyRegion(pass, pass.getScore(), "score", f32, f32).succeeded() &&
                       VerifyRegion(pass, pass.getMask(), "mask", {}, i1).succeeded());
}

bool IsMatrix(mlir::MemRefType type) { return type.getRank() == 2; }

TensorType TypeOfMatrix(mlir::MemRefType type, bool tracks_columns) {
  const auto strides = type.getStridesAndOffset().first;
  TensorType result{DTypeOf(type.getElementType())};
  if (strides[0] == 1 && tracks_columns) result.layout = LayoutClass::kColumns;
  if (strides[1] == 1) result.layout = LayoutClass::kRows;
  return result;
}

// A score region that changes nothing, or a mask that hides nothing.
template <typename Pass>
mlir::LogicalResult DropIdleRegion(Pass pass, mlir::PatternRewriter& rewriter) {
  mlir::Region& score = pass.getScore();
  mlir::Region& mask = pass.getMask();
  mlir::Region* idle = nullptr;
  if (!score.empty() && YieldedBy(score) == score.getArgument(0)) idle = &score;
  if (!mask.empty() && mlir::matchPattern(YieldedBy(mask), mlir::m_One())) idle = &mask;
  if (!idle) return mlir::failure();
  rewriter.modifyOpInPlace(pass, [&] { rewriter.eraseBlock(&idle->front()); });
  return mlir::success();
}

}  // namespace

void AttnDialect::initialize() {
  addOperations<TensorOp, ScalarOp, QOffsetOp, ReadOp, NumberOp, TableOp, SizeOp, LookupOp,
                DeviceCodeOp, QuotientOp, RemainderOp, ToIntOp, PowerOfTwoOp, YieldOp, ForwardOp,
                BackwardOp, MergeOp, MatmulOp, AppendOp>();
}

DType DTypeOf(mlir::Type type) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (ElementType(type.getContext(), dtype) == type) return dtype;
  }
  return DType::kNone;
}

mlir::MemRefType TableType(mlir::MLIRContext* context, DType dtype, int rank) {
  const llvm::SmallVector<int64_t> unknown(rank, kDynamic);
  return mlir::MemRefType::get(unknown, ElementType(context, dtype),
                               mlir::StridedLayoutAttr::get(context, 0, unknown));
}

mlir::Value YieldedBy(mlir::Region& region) {
  return mlir::cast<YieldOp>(region.front().getTerminator()).getValue();
}

mlir::MemRefType MemRefOf(mlir::MLIRContext* context, const AttentionSignature& signature,
                          Operand operand) {
  const TensorType type = signature.operands[operand];
  llvm::SmallVector<int64_t> shape(Rank(operand), kDynamic);
  llvm::SmallVector<int64_t> strides = shape;
  if (HasHeadDim(operand)) shape[3] = StoredWidth(type.dtype, signature.Columns(operand));
  if (type.contiguous_rows()) strides[3] = 1;
  if (type.layout == LayoutClass::kDense) strides[2] = shape[3];
  if (type.layout == LayoutClass::kSharedRow) shape[2] = 1;
  return mlir::MemRefType::get(shape, ElementType(context, type.dtype),
                               mlir::StridedLayoutAttr::get(context, 0, strides));
}

mlir::MemRefType MatrixType(mlir::MLIRContext* context, const TensorType& type, int64_t columns) {
  const auto stride = [&](LayoutClass layout) { return type.layout == layout ? 1 : kDynamic; };
  return mlir::MemRefType::get(
      {kDynamic, columns}, ElementType(context, type.dtype),
      mlir::StridedLayoutAttr::get(context, 0,
                                   {stride(LayoutClass::kColumns), stride(LayoutClass::kRows)}));
}

void TensorOp::getAsmResultNames(mlir::OpAsmSetValueNameFn setNameFn) {
  setNameFn(getResult(), getRole());
}

Operand TensorOp::getOperandRole() { return *FindOperand(getRole()); }

TensorType TensorOp::getOperandType() {
  const mlir::MemRefType type = getType();
  TensorType result{getFormat() ? ParseDType(*getFormat()).value_or(DType::kNone)
                                : DTypeOf(type.getElementType())};
  if (type.getRank() != 4) return result;
  const auto strides = type.getStridesAndOffset().first;
  if (IsMaskOrBias(getOperandRole()) && type.getDimSize(2) == 1) {
    result.layout = LayoutClass::kSharedRow;
  } else if (strides[3] == 1) {
    const bool dense = !type.isDynamicDim(3) && strides[2] == type.getDimSize(3);
    result.layout = dense ? LayoutClass::kDense : LayoutClass::kRows;
  }
  return result;
}

int64_t TensorOp::getColumns() {
  return ColumnsIn(getOperandType().dtype, getType().getShape().back());
}

mlir::LogicalResult TensorOp::verify() {
  const std::optional<Operand> role = FindOperand(getRole());
  if (!role) return emitOpError() << "has the unknown role '" << getRole() << "'";
  const mlir::MemRefType type = getType();
  if (type.getRank() != Rank(*role)) {
    return emitOpError() << getRole() << " must have rank " << Rank(*role);
  }
  const TensorType own = getOperandType();
  if (const auto why = WhyNotDType(*role, own.dtype)) return emitOpError(*why);
  if (getFormat() &&
      (!IsBlockFormat(own.dtype) || !type.getElementType().isInteger(8) || !own.contiguous_rows() ||
       StoredWidth(own.dtype, getColumns()) != type.getDimSize(3))) {
    return emitOpError("needs a block format, and contiguous rows of i8 that hold whole blocks");
  }
  if (HasHeadDim(*role) && (getColumns() < 1 || getColumns() > kMaxHeadDim)) {
    return emitOpError() << getRole() << " needs a static head dim from 1 to " << kMaxHeadDim;
  }
  return mlir::success();
}

void ScalarOp::getAsmResultNames(mlir::OpAsmSetValueNameFn setNameFn) {
  setNameFn(getResult(), getRole());
}

mlir::LogicalResult ScalarOp::verify() {
  const ScalarArg* arg = FindScalarArg(getRole());
  if (!arg) return emitOpError() << "has the unknown role '" << getRole() << "'";
  if (arg->is_float != getType().isF32()) {
    return emitOpError() << getRole() << " must be " << (arg->is_float ? "f32" : "i64");
  }
  return mlir::success();
}

mlir::LogicalResult ReadOp::verify() {
  const mlir::MemRefType table = getTable().getType();
  const auto arguments = (*this)->getBlock()->getArguments().take_back(4);
  auto tensor = getTable().getDefiningOp<TensorOp>();
  if (!tensor || !llvm::is_contained({"mask", "bias", "alibi_slopes"}, tensor.getRole()) ||
      !llvm::equal(getIndices(), arguments.take_front(table.getRank()))) {
    return emitOpError("must index the slopes by [b, h], or the mask or the bias by [b, h, q, kv]");
  }
  if (table.getElementType().isInteger(1) != getType().isInteger(1)) {
    return emitOpError("gives i1 from a boolean table and f32 from any other");
  }
  return mlir::success();
}

mlir::LogicalResult TableOp::verify() {
  static_assert(kMostTables == 8 && kMostNumbers == 16, "dialect.td has these too");
  const DType dtype = DTypeOf(getType().getElementType());
  if (getType().getRank() > kMostTableDims || dtype == DType::kNone || IsQuantised(dtype)) {
    return emitOpError() << "needs a float, i32, i64 or i1 type of up to " << kMostTableDims
                         << " dims";
  }
  return mlir::success();
}

mlir::LogicalResult SizeOp::verify() {
  if (getDim() >= getTable().getType().getRank())
    return emitOpError("names a dim that the table lacks");
  return mlir::success();
}

mlir::LogicalResult LookupOp::verify() {
  const mlir::MemRefType table = getTable().getType();
  if (std::ssize(getIndices()) != table.getRank())
    return emitOpError("needs an index for each dim");
  if (TypeOfElement(DTypeOf(table.getElementType())) != TypeOfElement(DTypeOf(getType()))) {
    return emitOpError("gives f32 from floats, i64 from integers and i1 from booleans");
  }
  return mlir::success();
}

mlir::LogicalResult DeviceCodeOp::verify() {
  const auto names = getNames().getAsValueRange<mlir::StringAttr>();
  if (getNames().size() != getNumOperands() ||
      !llvm::all_of(names, [](llvm::StringRef name) { return IsIdentifier(name); })) {
    return emitOpError("needs an identifier for each operand");
  }
  return mlir::success();
}

MergeSignature MergeOp::getSignature() {
  const TensorType parts = TypeOfMatrix(getParts(), /*tracks_columns=*/false);
  const TensorType out = TypeOfMatrix(getOut(), /*tracks_columns=*/false);
  return {.parts = parts.dtype,
          .out = out.dtype,
          .value_dim = static_cast<int16_t>(getOut().getDimSize(1)),
          .lse = getLse(),
          .contiguous = parts.contiguous_rows() && out.contiguous_rows()};
}

mlir::LogicalResult MergeOp::verify() {
  for (const mlir::MemRefType type : {getParts(), getOut()}) {
    if (!IsMatrix(type) || type.getDimSize(1) < 1 || type.getDimSize(1) > kMaxHeadDim)
      return emitOpError() << "takes matrices with a static head dim from 1 to " << kMaxHeadDim;
    if (!IsActivation(DTypeOf(type.getElementType())))
      return emitOpError() << "takes " << kActivationDTypes;
  }
  if (getParts().getDimSize(1) != getOut().getDimSize(1))
    return emitOpError("takes parts with the head dim of its output");
  return mlir::success();
}

AppendSignature AppendOp::getSignature() {
  AppendSignature signature{.interleaved = getInterleaved(),
                            .contiguous = !getStrided(),
                            .aligned = !getUnaligned(),
                            .head_dim = static_cast<int16_t>(getHeadDim()),
                            .value_dim = static_cast<int16_t>(getValueDim()),
                            .rotary_dim = static_cast<int16_t>(getRotaryDim())};
  for (size_t i = 0; i < signature.dtypes.size(); ++i) {
    if (auto name = getTensors().getAs<mlir::StringAttr>(appended::kTensors[i].name))
      signature.dtypes[i] = ParseDType(name.getValue()).value_or(DType::kNone);
  }
  return signature;
}

mlir::LogicalResult AppendOp::verify() {
  const AppendSignature signature = getSignature();
  if (std::ranges::count(signature.dtypes, DType::kNone) + getTensors().size() !=
      signature.dtypes.size()) {
    return emitOpError("names a tensor or a dtype that it does not have");
  }
  try {
    signature.Validate();
  } catch (const Error& error) {
    return emitOpError(error.what());
  }
  return mlir::success();
}

MatmulSignature MatmulOp::getSignature() {
  return {.types = {TypeOfMatrix(getA(), /*tracks_columns=*/true),
                    TypeOfMatrix(getB(), /*tracks_columns=*/true),
                    TypeOfMatrix(getOut(), /*tracks_columns=*/false)},
          .aligned = !getUnaligned()};
}

mlir::LogicalResult MatmulOp::verify() {
  if (!IsMatrix(getA()) || !IsMatrix(getB()) || !IsMatrix(getOut()))
    return emitOpError("takes tiles of rank 2");
  if (const auto why = getSignature().WhyInvalid()) return emitOpError(*why);
  return mlir::success();
}

AttentionSignature ForwardOp::getSignature() { return SignatureOf(*this, /*backward=*/false); }
AttentionSignature BackwardOp::getSignature() { return SignatureOf(*this, /*backward=*/true); }

mlir::LogicalResult ForwardOp::verifyRegions() { return VerifyPass(*this); }
mlir::LogicalResult BackwardOp::verifyRegions() {
  using enum Operand;
  if (VerifyPass(*this).failed()) return mlir::failure();
  return VerifyTensors(*this, {{kQ, kDQ}, {kK, kDK}, {kV, kDV}, {kOut, kDOut}},
                       "d_q, d_k, d_v and d_out");
}

mlir::LogicalResult ForwardOp::canonicalize(ForwardOp op, mlir::PatternRewriter& rewriter) {
  return DropIdleRegion(op, rewriter);
}
mlir::LogicalResult BackwardOp::canonicalize(BackwardOp op, mlir::PatternRewriter& rewriter) {
  return DropIdleRegion(op, rewriter);
}

}  // namespace jitattn::attn
