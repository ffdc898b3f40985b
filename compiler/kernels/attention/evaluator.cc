#include "compiler/kernels/attention/evaluator.h"

#include "compiler/kernels/attention/device_source.h"
#include "compiler/launch/attention_args.h"
#include "compiler/tile/convert.h"
#include "compiler/tile/emitter.h"
#include "compiler/tile/math.h"
#include "compiler/tile/tile_kind.h"
#include "ir/term/kinds.h"

namespace jitattn::kernels {
namespace {

using attn::Input;
using attn::Kind;
using attn::Term;
using attn::TermType;
using tile::Emitter;
using tile::Expr;
using tile::Primitives;
using tile::Scalar;

Scalar ScalarOf(const Term& term) {
  if (term->type == TermType::kBool) return Scalar::kBool;
  if (term.is_float()) return Scalar::kF32;
  return term->span.fits_i32() ? Scalar::kI32 : Scalar::kI64;
}

Expr Intrinsic(std::string_view name, std::vector<Expr> x) {
  const int lanes = std::max(x.front().type().lanes, x.back().type().lanes);
  for (Expr& each : x) each = Splat(each, lanes);
  return Emitter::Current().Op(name, x[0].type(), x);
}

// The divisor is guarded whatever its span, which rows of padding may leave.
Expr Divided(const Term& term, const Expr& a, const Expr& b) {
  const Expr n = term[0]->span.least >= 0 ? a : Max(a, 0);
  const Expr d = Max(b, 1);
  return term->kind == Kind::kQuotient ? Select(b > 0, n / d, 0) : n % d;
}

Expr Truncated(const Expr& x) {
  constexpr float kLimit = 0x1p31F;
  const Expr inside = Abs(x) < kLimit;
  const Expr beyond = Select(x > 0.0F, INT32_MAX, Select(x < 0.0F, INT32_MIN, 0));
  return Select(inside, Cast(Select(inside, x, 0.0F), Scalar::kI32), beyond);
}

// Scores need not be exact to the last bit, but positions must.
Expr Ratio(const Term& term, const Expr& a, const Expr& b) {
  const bool fixed = !term[1].DependsOn(Use(Input::kScore) | Use(Input::kKey));
  return term[0].DependsOn(Use(Input::kScore)) && fixed ? a * (1.0F / b) : a / b;
}

// In the result's width, if that is an integer's.
Expr FirstOperand(const Term& term, const Expr& x) {
  return term->type == TermType::kInt && x.type().scalar == Scalar::kI32 ? Cast(x, ScalarOf(term))
                                                                         : x;
}

}  // namespace

Bindings Bind(std::initializer_list<std::pair<Input, Expr>> inputs) {
  Bindings bound;
  for (const auto& [input, value] : inputs) bound[Term(input)->hash] = value;
  return bound;
}

bool TakesShortTanh(const AttentionSignature& signature) {
  return Primitives::Current().tiles().fuses_scale() &&
         (SizeOf(signature.operands[Operand::kQ].dtype) == 2 || signature.fast);
}

Evaluator::Evaluator(const Arguments& arguments, const WorkItem& item,
                     const std::vector<Term>& roots)
    : arguments_(arguments),
      varying_(Use(Input::kScore) | Use(Input::kQuery) | Use(Input::kKey) | Use(Input::kLastQuery) |
               Use(Input::kLastKey) |
               (item.packed() ? Use(Input::kHead) | Use(Input::kLastHead) : 0)) {
  const Sequence& sequence = item.sequence;
  Bindings bound = Bind({{Input::kBatch, sequence.batch}, {Input::kQOffset, sequence.q_offset()}});
  if (!item.packed())
    bound.merge(Bind({{Input::kHead, item.HeadOf(0)}, {Input::kLastHead, item.HeadOf(0)}}));
  for (const Term& part : attn::PartsOf(roots)) {
    if (part->kind == Kind::kTable)
      tables_.emplace(part->hash, arguments.ReadTable(part->index, part->rank));
    if (Varying(part) == 0) (*this)(part, bound);
  }
  invariants_ = std::move(bound);
}

Expr Evaluator::operator()(const Term& term, Bindings& bound) const {
  for (const Bindings* known : {&invariants_, &std::as_const(bound)}) {
    if (const auto found = known->find(term->hash); found != known->end()) return found->second;
  }
  if (term->kind == Kind::kTable) return {};
  std::vector<Expr> x;
  for (const Term& operand : term->operands) x.push_back((*this)(operand, bound));
  return bound[term->hash] = Cast(Emit(term, x), ScalarOf(term));
}

Expr Evaluator::Emit(const Term& term, const std::vector<Expr>& x) const {
  const bool is_operation = InfoOf(term->kind).is_operation;
  const Expr a = is_operation ? FirstOperand(term, x.front()) : Expr();
  const Expr b = is_operation ? x.back() : Expr();
  switch (term->kind) {
    case Kind::kConstant:
      return term.is_float() ? Expr(term->value.real) : Expr(term->value.whole);
    case Kind::kOption:
      return arguments_.Scalar(term->index);
    case Kind::kOperand:
      return arguments_.PerHead(static_cast<Operand>(term->index), x[0], x[1]);
    case Kind::kNumber:
      return arguments_.Number(term->index, {ScalarOf(term)});
    case Kind::kSize:
      return tables_.at(term[0]->hash).extents[term->index];
    case Kind::kLookup:
      return Lookup(term[0], std::span(x).subspan(1));
    case Kind::kCode:
      return CallCode(term, x);
    case Kind::kAdd:
      return a + b;
    case Kind::kSubtract:
      return a - b;
    case Kind::kMultiply:
      return a * b;
    case Kind::kDivide:
      return Ratio(term, a, b);
    case Kind::kQuotient:
    case Kind::kRemainder:
      return Divided(term, a, b);
    case Kind::kMin:
      return term.is_float() ? Intrinsic("llvm.intr.minnum", x) : Min(a, b);
    case Kind::kMax:
      return term.is_float() ? Intrinsic("llvm.intr.maxnum", x) : Max(a, b);
    case Kind::kAbs:
      return Abs(a);
    case Kind::kAnd:
      return a & b;
    case Kind::kOr:
      return a | b;
    case Kind::kXor:
      return a ^ b;
    case Kind::kLess:
      return a < b;
    case Kind::kLessOrEqual:
      return a <= b;
    case Kind::kEqual:
      return a == b;
    case Kind::kSelect:
      return Select(a, x[1], b);
    case Kind::kToFloat:
      return Cast(a, Scalar::kF32);
    case Kind::kToInt:
      return Truncated(a);
    case Kind::kPowerOfTwo:
      return 1 << Min(Max(a, 0), 62);
    case Kind::kFloor:
      return Floor(a);
    case Kind::kRound:
      return Round(a);
    case Kind::kSqrt:
      return Intrinsic("llvm.intr.sqrt", x);
    case Kind::kExp:
      return AnyExp(a);
    case Kind::kExp2:
      return Primitives::Current().Exp2(a);
    case Kind::kLog:
    case Kind::kLog2:
      return AnyLog(a, term->kind == Kind::kLog2);
    case Kind::kTanh:
      return term.DependsOn(Use(Input::kScore)) && TakesShortTanh(arguments_.signature())
                 ? ShortTanh(a, 1.0F)
                 : Tanh(a);
    case Kind::kSin:
    case Kind::kCos:
      return Sin(a, term->kind == Kind::kCos ? 1 : 0);
    case Kind::kPow:
      return Pow(a, b);
    case Kind::kInput:
    case Kind::kTable:
      break;
  }
  Fail(Fault::kInternal, "a term uses an input that is not bound");
}

Expr Evaluator::Lookup(const Term& table, std::span<const Expr> indices) const {
  const Arguments::Table& held = tables_.at(table->hash);
  Expr start = held.data;
  Expr offset = 0;
  Expr inside = tile::Bool(true);
  for (size_t dim = 0; dim < indices.size(); ++dim) {
    const Expr fits = (indices[dim] >= 0) & (indices[dim] < held.extents[dim]);
    const Expr step = Select(fits, Cast(indices[dim], Scalar::kI32), 0) * held.strides[dim];
    inside = inside & fits;
    if (step.type().lanes > 1) {
      offset = offset + step;
    } else {
      start = Advance(start, Cast(step, Scalar::kI64) * SizeOf(table->dtype));
    }
  }
  const Expr stored = Emitter::Current().Gather(tile::StorageOf(table->dtype), start, offset);
  if (table->dtype == DType::kBool) return inside & (stored != 0);
  if (!IsFloat(table->dtype)) return Select(inside, stored, 0);
  return Select(inside, Primitives::Current().Widen(stored, table->dtype), 0.0F);
}

Expr Evaluator::CallCode(const Term& call, const std::vector<Expr>& x) const {
  std::vector<Expr> passed;
  for (size_t i = 0; i < x.size(); ++i) {
    if (call[i]->type != TermType::kTable) {
      passed.push_back(call[i]->type == TermType::kBool ? Select(x[i], 1, 0) : x[i]);
      continue;
    }
    const Arguments::Table& table = tables_.at(call[i]->hash);
    passed.push_back(Emitter::Current().Op("llvm.ptrtoint", tile::kI64, {table.data}));
    passed.insert(passed.end(), table.extents.begin(), table.extents.end());
    passed.insert(passed.end(), table.strides.begin(), table.strides.end());
  }
  const auto [name, source] = DeviceSourceOf(call);
  const Expr result =
      Primitives::Current().Call(name, source, call.is_float() ? tile::kF32 : tile::kI32, passed);
  return call.is_float() ? result : result != 0;
}

}  // namespace jitattn::kernels
