#include "ir/modifiers/literals.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "ir/modifiers/functions.h"
#include "ir/term/mask_bounds.h"
#include "support/error.h"

namespace jitattn::attn {
namespace {

using Place = std::pair<const char*, size_t>;

bool IsConstant(const Term& term) { return term->kind == Kind::kConstant; }

// Whether the operation has no meaning, or another, unless this operand is a constant.
bool MustStay(const Application& at, size_t i, const Term& value) {
  if (value->type == TermType::kBool) return true;
  if (value.is_float() ? !std::isfinite(value->value.real) : !value->span.fits_i32()) return true;
  if (at.name == "&&" || at.name == "||" || absl::StrContains(at.name, "size")) return true;
  if (absl::StrContains(at.name, "where")) return i == 0;
  const float exponent = AsFloat(value)->value.real;
  return absl::StrContains(at.name, "pow") && i == 1 && exponent >= 1 && exponent <= 4 &&
         exponent == std::floor(exponent);
}

// Whether this operand's value lets a compiler use cheaper instructions.
bool PaysToStay(const Application& at, size_t i, const Term& value) {
  // A constant on either side rules out most of its special cases.
  if (absl::StrContains(at.name, "pow")) return true;
  const bool divides =
      i == 1 && (at.name == "/" || at.name == "%" || at.name == "<<" || at.name == ">>" ||
                 absl::StrContains(at.name, "floor_div") || absl::StrContains(at.name, "mod"));
  // Elsewhere than in a sum, a zero tests a sign.
  if (!value.is_float()) return divides || (value.Is(0) && at.name != "+" && at.name != "-");
  // A score is multiplied by the reciprocal of any divisor.
  int exponent = 0;
  return divides && !at.operands[0].DependsOn(Use(Input::kScore)) &&
         std::abs(std::frexp(value->value.real, &exponent)) == 0.5F;
}

// What a kernel may be told of an integer, in order of preference. Each kernel serves every value
// in its span. The first is wide enough for most lengths, and leaves their sums room in 32 bits.
std::vector<Span> SpansFor(const Term& value) {
  if (value.is_float()) return {Span{}};
  const int64_t whole = value->value.whole;
  std::vector<Span> spans;
  for (const int64_t reach : {1 << 24, 1 << 16, 1 << 30, INT32_MAX}) {
    if (!value->span.Within(reach)) continue;
    spans.push_back({-reach, reach});
    spans.push_back(whole < 0 ? Span{-reach, -1} : Span{0, reach});
  }
  return spans;
}

int CountVarying(const std::vector<Term>& roots, bool (*counts)(const Term&)) {
  return std::ranges::count_if(PartsOf(roots), [&](const Term& part) {
    return part.DependsOn(Use(Input::kScore) | Use(Input::kQuery) | Use(Input::kKey)) &&
           counts(part);
  });
}

// The ways in which knowing less of a number can slow a kernel down.
struct Cost {
  explicit Cost(const ModifierTerms& terms) {
    const MaskBounds bounds = AnalyzeMask(terms.mask);
    // The backward pass walks the queries too.
    for (const MaskBounds& each : {bounds, Transposed(bounds)})
      limits += each.lower.size() + each.upper.size();
    // Adding 0 or multiplying by 1 is not worth a kernel of its own.
    operations = CountVarying({terms.mask, terms.score}, [](const Term& part) {
      return part->kind < Kind::kAdd || part->kind > Kind::kDivide;
    });
    // Limits are worked out once for a row, so their width hardly matters.
    wide_operations = CountVarying({bounds.rest, terms.score}, [](const Term& part) {
      return part->type == TermType::kInt && !part->span.fits_i32();
    });
  }

  bool Exceeds(const Cost& other) const {
    return limits < other.limits || wide_operations > other.wide_operations ||
           operations > other.operations;
  }

  size_t limits = 0;
  int wide_operations = 0;
  int operations = 0;
};

// One parse, which lifts the literals that `choose` gives a span.
class Attempt {
 public:
  using Chooser = std::function<std::optional<Span>(Place, const Term& value)>;

  Attempt(const LiftOptions& options, Chooser choose)
      : options_(options), choose_(std::move(choose)) {}

  // Empty if the terms grow past their limit.
  std::optional<Lifted> Run(const std::function<ModifierTerms(const Reviser&)>& parse) {
    try {
      const ModifierTerms terms = parse(std::bind_front(&Attempt::Revise, this));
      return Lifted{terms, std::move(literals_)};
    } catch (const Error&) {
      return std::nullopt;
    }
  }

 private:
  std::vector<Term> Revise(const Application& at, const Term& result) {
    std::vector<Term> operands = at.operands;
    if (IsConstant(result)) return operands;
    const bool promotes = std::ranges::any_of(operands, &Term::is_float);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!IsConstant(operands[i]) || operands[i]->type == TermType::kBool) continue;
      const Term value = promotes ? AsFloat(operands[i]) : operands[i];
      if (MustStay(at, i, value) ||
          (options_.lifting == Lifting::kFree && PaysToStay(at, i, value)))
        continue;
      if (const std::optional<Term> argument = ArgumentFor(value, at.texts[i], result))
        operands[i] = *argument;
    }
    return operands;
  }

  // An operation that is written twice stays one.
  std::optional<Term> ArgumentFor(const Term& value, std::string_view text, const Term& result) {
    const std::pair use(value->hash, result->hash);
    if (const auto known = uses_.find(use); known != uses_.end()) {
      literals_[known->second.first].texts.push_back(text);
      return known->second.second;
    }
    if (literals_.size() == options_.most) return std::nullopt;
    const std::optional<Span> span = choose_({text.data(), text.size()}, value);
    if (!span) return std::nullopt;
    const int index = literals_.size();
    const Term number(
        {.kind = Kind::kNumber, .type = value->type, .index = options_.first_index + index});
    const int32_t bits =
        value.is_float() ? std::bit_cast<int32_t>(value->value.real) : value->value.whole;
    literals_.push_back({bits, {text}});
    // The clamp changes no value. It is how the analyses, and the IR, come to know the span.
    Term argument = value.is_float() ? number : Clamp(number, span->least, span->most);
    uses_.try_emplace(use, index, argument);
    return argument;
  }

  const LiftOptions& options_;
  const Chooser choose_;
  std::vector<Literal> literals_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, std::pair<int, Term>> uses_;
};

}  // namespace

Lifted LiftLiterals(const ModifierTerms& written,
                    const std::function<ModifierTerms(const Reviser&)>& parse,
                    const LiftOptions& options) {
  Lifted best{written};
  if (options.lifting == Lifting::kAll)
    return Attempt(options, [](Place, const Term&) { return Span{}; }).Run(parse).value_or(best);

  std::vector<std::pair<Place, std::vector<Span>>> candidates;
  const std::optional<Lifted> all =
      Attempt(options, [&](Place place, const Term& value) -> std::optional<Span> {
        const std::vector<Span> spans = SpansFor(value);
        if (spans.empty()) return std::nullopt;
        candidates.emplace_back(place, spans);
        return spans.front();
      }).Run(parse);
  if (candidates.empty()) return best;
  const Cost allowed(written);
  if (all && !Cost(all->terms).Exceeds(allowed)) return *all;

  absl::flat_hash_map<Place, Span> chosen;
  const auto as_chosen = [&](Place place, const Term&) {
    const auto found = chosen.find(place);
    return found != chosen.end() ? std::optional(found->second) : std::nullopt;
  };
  for (const auto& [place, spans] : candidates) {
    for (const Span& span : spans) {
      chosen[place] = span;
      std::optional<Lifted> more = Attempt(options, as_chosen).Run(parse);
      if (more && !Cost(more->terms).Exceeds(allowed)) {
        best = std::move(*more);
        break;
      }
      chosen.erase(place);
    }
  }
  return best;
}

}  // namespace jitattn::attn
