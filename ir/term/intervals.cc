#include "ir/term/intervals.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "ir/term/kinds.h"

namespace jitattn::attn {
namespace {

// Of a boolean, `low` is "always" and `high` is "ever". Floats that may be anything have NaN ends.
struct Interval {
  Term low;
  Term high;

  bool is_point() const { return low.Is(high); }
};

using Intervals = std::vector<Interval>;

Interval Anything(const Term& term) {
  if (term.is_float()) return {NAN, NAN};
  return {Term::Constant(term->type, {term->span.least}),
          Term::Constant(term->type, {term->span.most})};
}

Interval Choose(const Term& condition, const Interval& yes, const Interval& no) {
  return {Select(condition, yes.low, no.low), Select(condition, yes.high, no.high)};
}

Interval AtEnds(const Term& term, const Intervals& x) {
  std::vector<Term> lows;
  std::vector<Term> highs;
  for (const Interval& each : x) {
    lows.push_back(each.low);
    highs.push_back(each.high);
  }
  return {WithOperands(term, lows), WithOperands(term, highs)};
}

// Exact where the operands turn out to be points, as the indices of a table of blocks do.
Interval OnlyAtPoints(const Term& term, const Intervals& x) {
  if (term->kind == Kind::kOperand || term->kind == Kind::kCode) return Anything(term);
  Term points = Bool(true);
  for (const Interval& each : x) {
    if (!each.is_point())
      points = points & (each.low.is_float() ? Bool(false) : Equal(each.low, each.high));
  }
  const Term value = AtEnds(term, x).low;
  return Choose(points, {value, value}, Anything(term));
}

Interval Corners(Kind kind, const Interval& a, const Interval& b) {
  const std::array corners = {Make(kind, {a.low, b.low}), Make(kind, {a.low, b.high}),
                              Make(kind, {a.high, b.low}), Make(kind, {a.high, b.high})};
  return {Min(Min(corners[0], corners[1]), Min(corners[2], corners[3])),
          Max(Max(corners[0], corners[1]), Max(corners[2], corners[3]))};
}

Interval Magnitude(const Interval& a) {
  const Term zero = Term::Constant(a.low->type, {});
  return {Max(Max(a.low, -a.high), zero), Max(-a.low, a.high)};
}

Interval Hull(const Interval& a, const Interval& b) {
  if (a.low->type == TermType::kBool) return {a.low & b.low, a.high | b.high};
  return {Min(a.low, b.low), Max(a.high, b.high)};
}

// For an operation that does not overflow. Only a comparison's operands may be infinite.
Interval OfOperation(const Term& term, const Intervals& x) {
  const Interval& a = x.front();
  const Interval& b = x.back();
  const auto quotient = [](const Term& n, const Term& d) { return Make(Kind::kQuotient, {n, d}); };
  switch (term->kind) {
    case Kind::kSubtract:
      return {a.low - b.high, a.high - b.low};
    case Kind::kMultiply:
      if (term[0].Is(term[1])) return AtEnds(term, {Magnitude(a), Magnitude(a)});
      if (term[0]->span.least >= 0 && term[1]->span.least >= 0) return AtEnds(term, x);
      return Corners(Kind::kMultiply, a, b);
    case Kind::kDivide:
      return Choose((b.low > 0.0F) | (b.high < 0.0F), Corners(Kind::kDivide, a, b), Anything(term));
    case Kind::kQuotient:
      if (b.is_point()) return AtEnds(term, x);
      return {Select(b.low > 0, quotient(a.low, b.high), 0), quotient(a.high, Max(b.low, 1))};
    case Kind::kRemainder: {
      Interval any{0, Min(Max(b.high, 1) - 1, term->span.most)};
      if (!b.is_point()) return any;
      return Choose(Equal(quotient(a.low, b.low), quotient(a.high, b.low)), AtEnds(term, x), any);
    }
    case Kind::kAbs:
      return Magnitude(a);
    case Kind::kSqrt:
      return Choose(a.low >= 0.0F, AtEnds(term, x), Anything(term));
    case Kind::kSelect:
      return Choose(a.low, x[1], Choose(a.high, Hull(x[1], x[2]), x[2]));
    case Kind::kAdd:
    case Kind::kMin:
    case Kind::kMax:
    case Kind::kToFloat:
    case Kind::kToInt:
    case Kind::kPowerOfTwo:
    case Kind::kFloor:
    case Kind::kRound:
      return AtEnds(term, x);
    case Kind::kLess:
      return {a.high < b.low, !(b.high <= a.low)};
    case Kind::kLessOrEqual:
      return {a.high <= b.low, !(b.high < a.low)};
    case Kind::kEqual:
      return {(a.high <= b.low) & (b.high <= a.low), (!(a.high < b.low)) & !(b.high < a.low)};
    case Kind::kAnd:
    case Kind::kOr:
      if (term->type != TermType::kBool) break;
      return AtEnds(term, x);
    case Kind::kXor:
      if (term->type != TermType::kBool) break;
      return {(a.low & !b.high) | (b.low & !a.high), (a.high & !b.low) | (b.high & !a.low)};
    // A kernel's exp and log are not exactly monotonic.
    case Kind::kExp:
    case Kind::kExp2:
    case Kind::kLog:
    case Kind::kLog2:
    case Kind::kTanh:
    case Kind::kSin:
    case Kind::kCos:
    case Kind::kPow:
    case Kind::kConstant:
    case Kind::kInput:
    case Kind::kOption:
    case Kind::kOperand:
    case Kind::kNumber:
    case Kind::kTable:
    case Kind::kSize:
    case Kind::kLookup:
    case Kind::kCode:
      break;
  }
  return OnlyAtPoints(term, x);
}

// An i64 table's entries could make an operation overflow, but they seldom do.
Interval UnlessItWraps(const Term& term, const Intervals& x) {
  constexpr int64_t kModest = INT32_MAX;
  Term modest = Bool(true);
  for (const Interval& each : x) modest = modest & (each.low >= -kModest) & (each.high <= kModest);
  return Choose(modest, OfOperation(term, x), OnlyAtPoints(term, x));
}

Interval IntervalOf(const Term& term, const Intervals& x) {
  if (!term.DependsOn(Use(Input::kHead) | Use(Input::kQuery) | Use(Input::kKey)))
    return {term, term};
  if (term.Is(Input::kHead)) return {term, Input::kLastHead};
  if (term.Is(Input::kQuery)) return {term, Input::kLastQuery};
  if (term.Is(Input::kKey)) return {term, Input::kLastKey};
  if (term->wraps && term.DependsOn(kUsesTable)) return UnlessItWraps(term, x);
  if (term->wraps || !InfoOf(term->kind).is_operation) return OnlyAtPoints(term, x);
  if (term->type == TermType::kBool && x.size() == 2) return OfOperation(term, x);
  Term finite = Bool(true);
  for (const Interval& each : x) {
    if (each.low.is_float()) finite = finite & (each.low > -INFINITY) & (each.high < INFINITY);
  }
  return Choose(finite, OfOperation(term, x), Anything(term));
}

}  // namespace

std::vector<RangedPart> RangedParts(const Term& mask, Input input) {
  const Uses other = Use(input == Input::kKey ? Input::kQuery : Input::kKey);
  const auto looks_up = [&](const Term& part) {
    return part->kind == Kind::kLookup && part.DependsOn(Use(input));
  };
  // Like a call of C++, an end is a value that no rule can see into.
  const auto end = [](const Term& part, int which) {
    return Term(Term::Node{Kind::kCode, part->type, {part}, which});
  };
  std::vector<RangedPart> found;
  absl::flat_hash_set<uint64_t> seen;
  const std::function<void(const Term&)> visit = [&](const Term& part) {
    if (found.size() == kMostRangedParts || !seen.insert(part->hash).second) return;
    if (part.DependsOn(other)) {
      for (const Term& operand : part->operands) visit(operand);
    } else if (std::ranges::any_of(PartsOf({part}), looks_up)) {
      found.push_back({part, end(part, 0), end(part, 1)});
    }
  };
  visit(mask);
  return found;
}

BlockTests TestsOverBlock(const Term& mask, bool ranged) {
  TermMap<Interval> known;
  for (const Input input : {Input::kQuery, Input::kKey}) {
    if (!ranged) break;
    for (const auto& [term, low, high] : RangedParts(mask, input))
      known.emplace(term->hash, Interval{low, high});
  }
  for (const Term& part : PartsOf({mask})) {
    Intervals operands;
    for (const Term& operand : part->operands) operands.push_back(known.at(operand->hash));
    known.emplace(part->hash, IntervalOf(part, operands));
  }
  const Interval& result = known.at(mask->hash);
  return {.may = result.high, .must = result.low};
}

}  // namespace jitattn::attn
