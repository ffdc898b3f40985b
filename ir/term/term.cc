#include "ir/term/term.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "ir/problem/problem.h"
#include "ir/term/kinds.h"

namespace jitattn::attn {
namespace {

__extension__ using Wide = __int128;

uint64_t Mix(uint64_t hash, uint64_t part) {
  hash = (std::rotl(hash, 23) ^ part) * 0x9e3779b97f4a7c15 + 1;
  hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
  return hash ^ (hash >> 32);
}

uint64_t OwnHash(const Term::Node& node) {
  const bool numbered = node.kind == Kind::kTable || node.kind == Kind::kNumber;
  uint64_t hash = 0;
  for (const int64_t part : std::initializer_list<int64_t>{
           static_cast<int>(node.kind), static_cast<int>(node.type), numbered ? 0 : node.index,
           node.value.whole, std::bit_cast<int32_t>(node.value.real), static_cast<int>(node.dtype),
           node.rank}) {
    hash = Mix(hash, part);
  }
  if (!node.code) return hash;
  std::string text = node.code->body;
  for (const std::string& name : node.code->names) text.append(1, '\0').append(name);
  for (const unsigned char c : text) hash = Mix(hash, c);
  return hash;
}

bool IsDiagonal(const Term::Node& node) {
  const auto has = [&](Input input) {
    return std::ranges::any_of(node.operands, [&](const Term& each) { return each.Is(input); });
  };
  return has(Input::kQuery) && has(Input::kQOffset);
}

// Before any overflow.
std::pair<Wide, Wide> ExactSpan(const Term::Node& node) {
  constexpr std::pair<Wide, Wide> kI32{INT32_MIN, INT32_MAX};
  constexpr std::pair<Wide, Wide> kI64{INT64_MIN, INT64_MAX};
  const auto operand = [&](size_t from_end) -> std::pair<Wide, Wide> {
    if (node.operands.empty()) return {};
    const Span span =
        node.operands[node.operands.size() - std::min(from_end, node.operands.size())]->span;
    return {span.least, span.most};
  };
  const auto [a, a_most] = operand(2);
  const auto [b, b_most] = operand(1);
  switch (node.kind) {
    case Kind::kConstant:
      return {node.value.whole, node.value.whole};
    case Kind::kInput:
      return {node.index == static_cast<int>(Input::kQOffset) ? -kMaxExtent : 0, kMaxExtent};
    case Kind::kOption:
    case Kind::kSize:
      return {0, kMaxExtent};
    case Kind::kNumber:
    case Kind::kToInt:
      return kI32;
    case Kind::kLookup:
      return node.operands[0]->dtype == DType::kI32 ? kI32 : kI64;
    case Kind::kAdd:
      if (IsDiagonal(node)) return {-kMaxExtent, kMaxExtent};
      return {a + b, a_most + b_most};
    case Kind::kSubtract:
      return {a - b_most, a_most - b};
    case Kind::kMultiply:
      return std::minmax({a * b, a * b_most, a_most * b, a_most * b_most});
    case Kind::kQuotient:
      return {0, std::max<Wide>(a_most, 0) / std::max<Wide>(b, 1)};
    case Kind::kRemainder:
      return {0, std::max<Wide>(std::min(a_most, b_most - 1), 0)};
    case Kind::kMin:
      return {std::min(a, b), std::min(a_most, b_most)};
    case Kind::kMax:
      return {std::max(a, b), std::max(a_most, b_most)};
    case Kind::kAbs:
      return {std::max<Wide>({a, -a_most, 0}), std::max(-a, a_most)};
    case Kind::kSelect:
      return {std::min(a, b), std::max(a_most, b_most)};
    case Kind::kPowerOfTwo:
      return {1, Wide{1} << std::clamp<Wide>(a_most, 0, 62)};
    case Kind::kAnd:
      if (a >= 0 || b >= 0)
        return {0, std::min(a >= 0 ? a_most : b_most, b >= 0 ? b_most : a_most)};
      [[fallthrough]];
    case Kind::kOr:
    case Kind::kXor: {
      // Bitwise operations need no more bits than their operands.
      const Wide limit = Wide{1} << std::bit_width<uint64_t>(std::max({a_most, b_most, ~a, ~b}));
      return {a < 0 || b < 0 ? -limit : 0, limit - 1};
    }
    case Kind::kOperand:
    case Kind::kTable:
    case Kind::kCode:
    case Kind::kDivide:
    case Kind::kLess:
    case Kind::kLessOrEqual:
    case Kind::kEqual:
    case Kind::kToFloat:
    case Kind::kFloor:
    case Kind::kRound:
    case Kind::kSqrt:
    case Kind::kExp:
    case Kind::kExp2:
    case Kind::kLog:
    case Kind::kLog2:
    case Kind::kTanh:
    case Kind::kSin:
    case Kind::kCos:
    case Kind::kPow:
      break;  // These give no integer.
  }
  return kI64;
}

bool IsConstant(const Term& term) { return term->kind == Kind::kConstant; }

std::optional<Term> Negation(const Term& a) {
  if (a->kind == Kind::kXor && a[1].Is(Bool(true))) return a[0];
  if (a->kind == Kind::kLess && !a[0].is_float()) return a[1] <= a[0];
  if (a->kind == Kind::kLessOrEqual && !a[0].is_float()) return a[1] < a[0];
  return std::nullopt;
}

// Of integers and booleans. A constant is on the right if the operation commutes.
std::optional<Term> Simplified(Kind kind, const Term& a, const Term& b) {
  const bool zero = IsConstant(b) && b->value.whole == 0;
  const bool yes = b.Is(Bool(true));
  const bool ordered = a.Is(b) || a->span.most <= b->span.least;
  const bool reversed = a.Is(b) || b->span.most <= a->span.least;
  const auto when = [](bool holds, const Term& result) {
    return holds ? std::optional(result) : std::nullopt;
  };
  if (kind == Kind::kAdd) return when(zero, a);
  if (kind == Kind::kSubtract) return a.Is(b) ? Term(0) : when(zero, a);
  if (kind == Kind::kMultiply) return when(b.Is(1), a);
  if (kind == Kind::kQuotient) return when(b.Is(1) && a->span.least >= 0, a);
  if (kind == Kind::kMin) return ordered ? a : when(reversed, b);
  if (kind == Kind::kMax) return ordered ? b : when(reversed, a);
  if (kind == Kind::kAbs) return when(a->span.least >= 0, a);
  if (kind == Kind::kAnd) return zero ? b : when(yes || a.Is(b), a);
  if (kind == Kind::kOr) return yes ? b : when(zero || a.Is(b), a);
  if (kind == Kind::kXor) return yes ? Negation(a) : when(zero, a);
  if (kind == Kind::kLess)
    return reversed ? Bool(false) : when(a->span.most < b->span.least, Bool(true));
  if (kind == Kind::kLessOrEqual)
    return ordered ? Bool(true) : when(b->span.most < a->span.least, Bool(false));
  if (kind == Kind::kEqual) return when(a.Is(b), Bool(true));
  return std::nullopt;
}

// A derived term may be thousands deep, so its parts are freed in a loop, not on the stack.
struct OwnedNode : Term::Node {
  explicit OwnedNode(Node node) : Node(std::move(node)) {}
  ~OwnedNode() {
    thread_local std::vector<Term>* to_free = nullptr;
    if (to_free != nullptr) {
      for (Term& operand : operands) to_free->push_back(std::move(operand));
      return;
    }
    to_free = &operands;
    while (!operands.empty()) {
      const Term last = std::move(operands.back());
      operands.pop_back();
    }
    to_free = nullptr;
  }
};

}  // namespace

Term::Term(Node node) {
  node.shape = OwnHash(node);
  node.hash = Mix(node.shape, node.index);
  node.uses =
      node.kind == Kind::kInput ? Use(static_cast<Input>(node.index)) : InfoOf(node.kind).uses;
  node.depth = 1;
  for (const Term& operand : node.operands) {
    node.shape = Mix(node.shape, operand->shape);
    node.hash = Mix(node.hash, operand->hash);
    node.uses |= operand->uses;
    node.depth = std::max(node.depth, operand->depth + 1);
  }
  node.span = node.type == TermType::kBool ? Span{0, 1} : Span{};
  if (node.type == TermType::kInt) {
    const auto [least, most] = ExactSpan(node);
    node.wraps = least < INT64_MIN || most > INT64_MAX;
    if (!node.wraps) node.span = {static_cast<int64_t>(least), static_cast<int64_t>(most)};
  }
  node_ = std::make_shared<OwnedNode>(std::move(node));
}

Term::Term(Input input)
    : Term(Node{.kind = Kind::kInput,
                .type = input == Input::kScore ? TermType::kFloat : TermType::kInt,
                .index = static_cast<int>(input)}) {}

Term Term::Constant(TermType type, Number value) {
  value = type == TermType::kFloat ? Number{.real = value.real} : Number{value.whole};
  return Term(Node{.type = type, .value = value});
}

Term Bool(bool value) { return Term::Constant(TermType::kBool, {value ? 1 : 0}); }

TermType TypeOfElement(DType dtype) {
  if (dtype == DType::kBool) return TermType::kBool;
  return IsFloat(dtype) ? TermType::kFloat : TermType::kInt;
}

Term Lookup(const Term& table, const std::vector<Term>& indices) {
  Term::Node node{Kind::kLookup, TypeOfElement(table->dtype), {table}};
  node.operands.insert(node.operands.end(), indices.begin(), indices.end());
  return Term(std::move(node));
}

Term Make(Kind kind, std::vector<Term> operands) {
  const TermType given = operands.back()->type;
  const TermType type = InfoOf(kind).result.value_or(given);
  if (std::ranges::all_of(operands, IsConstant)) {
    const auto at = [&](size_t i) { return operands[std::min(i, operands.size() - 1)]->value; };
    return Term::Constant(type, Apply(kind, given, at(0), at(1), at(2)));
  }
  const Term& a = operands.front();
  const Term& b = operands.back();
  if (kind == Kind::kSelect) {
    if (IsConstant(a) || operands[1].Is(b)) return operands[a.Is(Bool(true)) ? 1 : 2];
  } else if (InfoOf(kind).commutes &&
             std::pair(IsConstant(b), b->shape) < std::pair(IsConstant(a), a->shape)) {
    std::swap(operands[0], operands[1]);
  }
  if (given != TermType::kFloat) {
    if (const std::optional<Term> simpler = Simplified(kind, a, b)) return *simpler;
  } else if ((kind == Kind::kMultiply || kind == Kind::kDivide) && b.Is(1.0F)) {
    return a;
  }
  Term term(Term::Node{kind, type, std::move(operands)});
  return type == TermType::kInt && term->span.least == term->span.most ? term->span.least : term;
}

Term WithOperands(const Term& term, std::vector<Term> operands) {
  if (InfoOf(term->kind).is_operation) return Make(term->kind, std::move(operands));
  Term::Node node = *term;
  node.operands = std::move(operands);
  return Term(std::move(node));
}

std::vector<Term> PartsOf(const std::vector<Term>& roots) {
  std::vector<Term> parts;
  absl::flat_hash_set<uint64_t> seen;
  // Each term on the way down, with how many of its operands have been entered.
  std::vector<std::pair<const Term*, size_t>> path;
  const auto enter = [&](const Term& term) {
    if (seen.insert(term->hash).second) path.emplace_back(&term, 0);
  };
  for (const Term& root : roots) {
    enter(root);
    while (!path.empty()) {
      const Term& term = *path.back().first;
      if (const size_t next = path.back().second++; next < term->operands.size()) {
        enter(term->operands[next]);
      } else {
        parts.push_back(term);
        path.pop_back();
      }
    }
  }
  return parts;
}

Term Substitute(const Term& term, const Term& from, const Term& to) {
  TermMap<Term> changed = {{from->hash, to}};
  for (const Term& part : PartsOf({term})) {
    std::vector<Term> operands = part->operands;
    for (Term& operand : operands) operand = changed.at(operand->hash);
    changed.emplace(part->hash, WithOperands(part, std::move(operands)));
  }
  return changed.at(term->hash);
}

}  // namespace jitattn::attn
