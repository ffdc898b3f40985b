#include "ir/term/derivative.h"

#include <numbers>

#include "support/error.h"

namespace jitattn::attn {
namespace {

// A slope that is zero by construction hides even an infinite factor.
Term Times(const Term& slope, const Term& factor) {
  return slope.Is(0.0F) ? slope : slope * factor;
}
// So does one that is zero at run time, as in sqrt(max(x, 0)), where the factor is infinite at 0.
Term TimesPole(const Term& slope, const Term& factor) {
  return slope.Is(0.0F) ? slope : Select(Equal(slope, 0.0F), 0.0F, slope * factor);
}
Term Plus(const Term& a, const Term& b) { return a.Is(0.0F) ? b : b.Is(0.0F) ? a : a + b; }

// `d` holds the slopes of the operands.
Term Slope(const Term& y, const std::vector<Term>& d) {
  constexpr float kLn2 = std::numbers::ln2_v<float>;
  const Term& a = y->operands.front();
  const Term& b = y->operands.back();
  const Term& da = d.front();
  const Term& db = d.back();
  switch (y->kind) {
    case Kind::kAdd:
      return Plus(da, db);
    case Kind::kSubtract:
      return Plus(da, Times(db, -1.0F));
    case Kind::kMultiply:
      return Plus(Times(da, b), Times(db, a));
    case Kind::kDivide:
      return Plus(Times(da, 1.0F / b), Times(db, -y / b));
    case Kind::kMin:
    case Kind::kMax:
      return Select(Equal(a, b), Plus(da, db) * 0.5F, Select(Equal(y, a), da, db));
    case Kind::kAbs:
      return Times(da, Select(a > 0.0F, 1.0F, Select(a < 0.0F, -1.0F, 0.0F)));
    case Kind::kSelect:
      return Select(a, d[1], db);
    case Kind::kSqrt:
      return TimesPole(da, 0.5F / y);
    case Kind::kExp:
      return Times(da, y);
    case Kind::kExp2:
      return Times(da, y * kLn2);
    case Kind::kLog:
      return TimesPole(da, 1.0F / a);
    case Kind::kLog2:
      return TimesPole(da, (1 / kLn2) / a);
    case Kind::kTanh:
      return Times(da, 1.0F - y * y);
    case Kind::kSin:
      return Times(da, Make(Kind::kCos, {a}));
    case Kind::kCos:
      return Times(da, -Make(Kind::kSin, {a}));
    case Kind::kPow:
      return Plus(TimesPole(da, b * Make(Kind::kPow, {a, b - 1.0F})),
                  Times(db, y * Make(Kind::kLog, {a})));
    case Kind::kCode:
      Refuse("DeviceCode has no gradient");
    // These are constant between their steps, or give no float.
    case Kind::kConstant:
    case Kind::kInput:
    case Kind::kOption:
    case Kind::kOperand:
    case Kind::kNumber:
    case Kind::kTable:
    case Kind::kSize:
    case Kind::kLookup:
    case Kind::kQuotient:
    case Kind::kRemainder:
    case Kind::kAnd:
    case Kind::kOr:
    case Kind::kXor:
    case Kind::kLess:
    case Kind::kLessOrEqual:
    case Kind::kEqual:
    case Kind::kToFloat:
    case Kind::kToInt:
    case Kind::kPowerOfTwo:
    case Kind::kFloor:
    case Kind::kRound:
      break;
  }
  return 0.0F;
}

}  // namespace

Term Derivative(const Term& score) {
  TermMap<Term> slopes = {{Term(Input::kScore)->hash, 1.0F}};
  for (const Term& part : PartsOf({score})) {
    if (slopes.contains(part->hash)) continue;
    std::vector<Term> known;
    for (const Term& operand : part->operands) known.push_back(slopes.at(operand->hash));
    slopes.emplace(part->hash, part.is_float() && part.DependsOn(Use(Input::kScore))
                                   ? Slope(part, known)
                                   : 0.0F);
  }
  return slopes.at(score->hash);
}

}  // namespace jitattn::attn
