#include "compiler/tile/expr.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>

#include "compiler/tile/emitter.h"
#include "support/error.h"

namespace jitattn::tile {
namespace {

Expr Op(std::string_view name, Type result, const std::vector<Expr>& operands) {
  return Emitter::Current().Op(name, result, operands);
}

std::pair<Expr, Expr> Unify(const Expr& a, const Expr& b) {
  const Scalar scalar = std::max(a.type().scalar, b.type().scalar);
  Check(a.type().scalar == b.type().scalar || (a.type().is_integer() && b.type().is_integer()),
        "operands mix scalar types {} and {}", static_cast<int>(a.type().scalar),
        static_cast<int>(b.type().scalar));
  const int lanes = std::max(a.type().lanes, b.type().lanes);
  return {Splat(Cast(a, scalar), lanes), Splat(Cast(b, scalar), lanes)};
}

struct Binary {
  std::string_view integer_op;
  std::string_view float_op;
  int64_t (*fold)(int64_t, int64_t);
  std::optional<int64_t> identity;  // On the right; on either side if it commutes.
  bool commutes = false;

  Expr operator()(const Expr& left, const Expr& right) const {
    const auto [a, b] = Unify(left, right);
    if (a.type().is_float()) return Op(float_op, a.type(), {a, b});
    if (a.known() && b.known()) return Expr::Constant(a.type(), fold(*a.known(), *b.known()));
    if (identity && b.known() == identity) return a;
    if (identity && commutes && a.known() == identity) return b;
    return Op(integer_op, a.type(), {a, b});
  }
};

template <typename Function>
int64_t Fold(int64_t a, int64_t b) {
  return Function()(a, b);
}

template <typename Function>
Expr Compare(Comparison comparison, const Expr& left, const Expr& right) {
  const auto [a, b] = Unify(left, right);
  if (a.known() && b.known()) {
    return Expr::Constant(a.type().With(Scalar::kBool), Function()(*a.known(), *b.known()));
  }
  return Emitter::Current().Compare(comparison, a, b);
}

int LaneBytes(Type type) { return Type{type.scalar}.bytes(); }

}  // namespace

int Type::bytes() const {
  constexpr std::array kBytes = {1, 1, 2, 4, 8, 2, 2, 4, 8, 8};
  return kBytes[static_cast<size_t>(scalar)] * lanes;
}

Expr::Expr(float value) : Expr(Constant(kF32, std::bit_cast<int32_t>(value))) {}

Expr Expr::Constant(Type type, int64_t bits) {
  Expr constant(type, nullptr);
  constant.bits_ = bits;
  return constant;
}

std::optional<int64_t> Expr::known() const {
  return handle_ == nullptr && type_.is_integer() ? std::optional(bits_) : std::nullopt;
}

Expr Bool(bool value) { return Expr::Constant(kBool, value); }

Expr operator+(const Expr& a, const Expr& b) {
  return Binary{"llvm.add", "llvm.fadd", Fold<std::plus<>>, 0, true}(a, b);
}
Expr operator-(const Expr& a, const Expr& b) {
  return Binary{"llvm.sub", "llvm.fsub", Fold<std::minus<>>, 0}(a, b);
}
Expr operator*(const Expr& a, const Expr& b) {
  if (a.known() == 0 || b.known() == 0) return Expr::Constant(Unify(a, b).first.type(), 0);
  return Binary{"llvm.mul", "llvm.fmul", Fold<std::multiplies<>>, 1, true}(a, b);
}
Expr operator/(const Expr& a, const Expr& b) {
  return Binary{"llvm.udiv", "llvm.fdiv", Fold<std::divides<>>, 1}(a, b);
}
Expr operator%(const Expr& a, const Expr& b) {
  return Binary{"llvm.urem", "", Fold<std::modulus<>>}(a, b);
}
Expr operator&(const Expr& a, const Expr& b) {
  const int64_t ones = a.type().scalar == Scalar::kBool ? 1 : -1;
  return Binary{"llvm.and", "", Fold<std::bit_and<>>, ones, true}(a, b);
}
Expr operator|(const Expr& a, const Expr& b) {
  return Binary{"llvm.or", "", Fold<std::bit_or<>>, 0, true}(a, b);
}
Expr operator^(const Expr& a, const Expr& b) {
  return Binary{"llvm.xor", "", Fold<std::bit_xor<>>, 0, true}(a, b);
}
Expr operator<<(const Expr& a, const Expr& b) {
  return Binary{"llvm.shl", "", [](int64_t x, int64_t y) { return x << y; }, 0}(a, b);
}
Expr operator>>(const Expr& a, const Expr& b) {
  return Binary{"llvm.lshr", "", [](int64_t x, int64_t y) { return x >> y; }, 0}(a, b);
}

Expr operator<(const Expr& a, const Expr& b) {
  return Compare<std::less<>>(Comparison::kLess, a, b);
}
Expr operator<=(const Expr& a, const Expr& b) {
  return Compare<std::less_equal<>>(Comparison::kLessOrEqual, a, b);
}
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) {
  return Compare<std::equal_to<>>(Comparison::kEqual, a, b);
}
Expr operator!=(const Expr& a, const Expr& b) {
  return Compare<std::not_equal_to<>>(Comparison::kNotEqual, a, b);
}

Expr IsNan(const Expr& a) { return Emitter::Current().Compare(Comparison::kNotEqual, a, a); }

Expr Not(const Expr& condition) { return condition ^ Bool(true); }

Expr Select(const Expr& condition, const Expr& yes, const Expr& no) {
  const auto [a, b] = Unify(Splat(yes, std::max(condition.type().lanes, yes.type().lanes)), no);
  if (condition.known()) return *condition.known() != 0 ? a : b;
  return Op("llvm.select", a.type(), {condition, a, b});
}

Expr Min(const Expr& a, const Expr& b) { return Select(a < b, a, b); }
Expr Max(const Expr& a, const Expr& b) { return Select(a > b, a, b); }

Expr Abs(const Expr& a) {
  return a.type().is_float() ? Op("llvm.intr.fabs", a.type(), {a}) : Max(a, 0 - a);
}

Expr Fma(const Expr& a, const Expr& b, const Expr& c) {
  const int lanes = std::max({a.type().lanes, b.type().lanes, c.type().lanes});
  return Op("llvm.intr.fmuladd", {a.type().scalar, lanes},
            {Splat(a, lanes), Splat(b, lanes), Splat(c, lanes)});
}

Expr Cast(const Expr& a, Scalar to) {
  const Type from = a.type();
  const Type result = from.With(to);
  if (from.scalar == to) return a;
  if (from.is_integer() && result.is_integer()) {
    if (a.known()) return Expr::Constant(result, *a.known());
    return Op(to > from.scalar ? "llvm.sext" : "llvm.trunc", result, {a});
  }
  if (from.is_integer()) return Op("llvm.sitofp", result, {a});
  if (result.is_integer()) return Op("llvm.fptosi", result, {a});
  return Op(to > from.scalar ? "llvm.fpext" : "llvm.fptrunc", result, {a});
}

Expr ZeroExtend(const Expr& a, Scalar to) {
  return a.type().scalar == to ? a : Op("llvm.zext", a.type().With(to), {a});
}

Expr Bitcast(const Expr& a, Type to) { return a.type() == to ? a : Op("llvm.bitcast", to, {a}); }

Expr Splat(const Expr& a, int lanes) {
  if (a.type().lanes == lanes) return a;
  Check(a.type().lanes == 1, "cannot splat {} lanes to {}", a.type().lanes, lanes);
  const Type type{a.type().scalar, lanes};
  if (a.handle() == nullptr) return Expr::Constant(type, a.constant_bits());
  const Expr first = Op("llvm.insertelement", type, {Op("llvm.mlir.poison", type, {}), a, 0});
  return Emitter::Current().Shuffle(first, first, std::vector<int>(lanes, 0));
}

Expr MakeVector(const std::vector<Expr>& lanes) {
  const Type type{lanes[0].type().scalar, static_cast<int>(lanes.size())};
  Expr vector = Op("llvm.mlir.poison", type, {});
  for (int i = 0; i < type.lanes; ++i) {
    vector = Op("llvm.insertelement", type, {vector, lanes[i], i});
  }
  return vector;
}

Expr Lane(const Expr& vector, int index) {
  return Op("llvm.extractelement", {vector.type().scalar}, {vector, index});
}

Expr Ramp(int lanes, int first, int step) {
  std::vector<Expr> values(lanes);
  for (int i = 0; i < lanes; ++i) values[i] = first + i * step;
  return lanes == 1 ? values[0] : MakeVector(values);
}

Expr LanesOf(const Expr& vector, int first, int count) {
  if (count == vector.type().lanes) return vector;
  if (count == 1) return Lane(vector, first);
  std::vector<int> lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Emitter::Current().Shuffle(vector, vector, lanes);
}

Expr Concatenate(std::vector<Expr> pieces) {
  if (pieces.size() > 1 && pieces[0].type().lanes == 1) return MakeVector(pieces);
  for (size_t i = 0; i + 1 < pieces.size(); i += 2) {
    std::vector<int> lanes(2 * pieces[i].type().lanes);
    std::iota(lanes.begin(), lanes.end(), 0);
    pieces.push_back(Emitter::Current().Shuffle(pieces[i], pieces[i + 1], lanes));
  }
  return pieces.back();
}

Expr Advance(const Expr& pointer, const Expr& bytes) {
  return bytes.known() == 0 ? pointer : Emitter::Current().Advance(pointer, bytes);
}

Expr Load(Type type, const Expr& pointer, int alignment) {
  return Emitter::Current().Load(type, pointer, alignment != 0 ? alignment : LaneBytes(type));
}

Expr LoadConstant(Type type, const Expr& pointer) {
  return Emitter::Current().Load(type, pointer, LaneBytes(type), /*constant=*/true);
}

void Store(const Expr& value, const Expr& pointer, int alignment) {
  Emitter::Current().Store(value, pointer, alignment != 0 ? alignment : LaneBytes(value.type()));
}

}  // namespace jitattn::tile
