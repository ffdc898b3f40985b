#include "ir/modifiers/source.h"

#include <absl/container/flat_hash_map.h>

#include "support/error.h"
#include "support/stack.h"

namespace jitattn {
namespace {

using attn::Input;
using attn::Kind;
using attn::ModifierTerms;
using attn::Scope;
using attn::Term;
using attn::TermType;

constexpr auto kInputNames =
    std::to_array<std::string_view>({"score", "b", "h", "q", "kv", "q_offset"});

template <typename Text>
Term TermOf(const Declaration<Text>& declared, int index) {
  if (declared.rank < 0) {
    return Term(
        {.kind = Kind::kNumber, .type = attn::TypeOfElement(declared.dtype), .index = index});
  }
  return Term({.kind = Kind::kTable,
               .type = TermType::kTable,
               .index = index,
               .dtype = declared.dtype,
               .rank = declared.rank});
}

// Passes the inputs, and whatever else the body names.
Term CallOf(std::string_view what, const std::string& body, const Scope& scope, TermType result) {
  Require(body.size() <= attn::kLongestExpression, "{} has {} characters; the limit is {}", what,
          body.size(), attn::kLongestExpression);
  const std::vector<std::string_view> words = Words(body);
  auto code = std::make_shared<attn::DeviceCode>(attn::DeviceCode{body});
  Term::Node node{.kind = Kind::kCode, .type = result, .code = code};
  for (const auto& [name, term] : scope) {
    if (std::ranges::count(words, name) == 0) continue;
    code->names.push_back(name);
    node.operands.push_back(term->type == TermType::kTable && term->rank == 0 ? Lookup(term, {})
                                                                              : term);
  }
  return Term(std::move(node));
}

// Each name's index is its place among the declarations.
Scope ScopeOf(const Modifiers::Source& source) {
  Scope scope;
  for (const auto& declared : source.declarations) {
    Require(attn::IsIdentifier(declared.name) && declared.name.size() <= 64,
            "a table is named '{}'; use up to 64 letters, digits and _", declared.name);
    Require(declared.rank <= kMostTableDims, "the table {} has {} dims; the limit is {}",
            declared.name, declared.rank, kMostTableDims);
    Require(scope.emplace(declared.name, TermOf(declared, scope.size())).second,
            "two tables are named {}", declared.name);
  }
  for (size_t i = 0; i < kInputNames.size(); ++i) {
    Require(scope.emplace(kInputNames[i], static_cast<Input>(i)).second,
            "a table is named {}, which modifiers already have; rename it", kInputNames[i]);
  }
  return scope;
}

Term TermOf(std::string_view what, const ModifierText<std::string>& text, const Scope& scope,
            const Term& otherwise, const attn::Reviser& revise) {
  Require(text.expression.empty() || text.code.empty(),
          "{0}_mod and {0}_code are both given; use one", what);
  if (!text.code.empty()) return CallOf(Format("{}_code", what), text.code, scope, otherwise->type);
  if (text.expression.empty()) return otherwise;
  return ParseExpression(Format("{}_mod", what), text.expression, scope, otherwise->type, revise);
}

// The mask's come first, so that it is the same term under any score modifier.
std::vector<Term> NamedIn(const ModifierTerms& terms, Kind kind) {
  std::vector<Term> named = attn::PartsOf({terms.mask, terms.score});
  std::erase_if(named, [&](const Term& part) { return part->kind != kind; });
  return named;
}

// Gives each table and number its place in the order of first use.
ModifierTerms Renumbered(const ModifierTerms& terms) {
  attn::TermMap<Term> changed;
  absl::flat_hash_map<Kind, int> counts;
  for (const Term& part : attn::PartsOf({terms.mask, terms.score})) {
    Term::Node node = *part;
    for (Term& operand : node.operands) operand = changed.at(operand->hash);
    const bool is_named = node.kind == Kind::kTable || node.kind == Kind::kNumber;
    if (is_named) node.index = counts[node.kind]++;
    changed.emplace(part->hash, is_named ? Term(node) : WithOperands(part, node.operands));
  }
  return {changed.at(terms.score->hash), changed.at(terms.mask->hash)};
}

void AddSpellings(const attn::Literal& literal, int number, const std::string& expression,
                  std::vector<Modifiers::Spelling>& spellings) {
  for (const std::string_view text : literal.texts) {
    const size_t begin =
        reinterpret_cast<uintptr_t>(text.data()) - reinterpret_cast<uintptr_t>(expression.data());
    if (begin < expression.size())
      spellings.push_back({begin, begin + text.size(), number, literal.bits});
  }
  std::ranges::sort(spellings, {}, [](const Modifiers::Spelling& each) {
    return std::pair(each.begin, ~each.end);
  });
}

void AddIdle(const Modifiers::Source& source, Modifiers& modifiers) {
  for (const auto& [name, dtype, rank] : source.declarations) {
    const auto named = [&](const ModifierText<std::string>& text) {
      return std::ranges::count(Words(text.expression), name) > 0;
    };
    const auto& used = rank < 0 ? modifiers.numbers : modifiers.tables;
    if (std::ranges::count(used, name, &Declaration<std::string>::name) == 0 &&
        (named(modifiers.score_text) || named(modifiers.mask_text))) {
      modifiers.idle.push_back({std::string(name), dtype, rank});
    }
  }
  std::ranges::sort(modifiers.idle, {}, &Declaration<std::string>::name);
}

ParsedSource ParseHere(const Modifiers::Source& source, std::optional<attn::Lifting> lifting) {
  ParsedSource parsed;
  Modifiers& modifiers = parsed.modifiers;
  modifiers.score_text = {std::string(source.score.expression), std::string(source.score.code)};
  modifiers.mask_text = {std::string(source.mask.expression), std::string(source.mask.code)};
  const Scope of_score = ScopeOf(source);
  Scope of_mask = of_score;
  of_mask.erase("score");
  const ModifierTerms plain;
  const ModifierTerms written{TermOf("score", modifiers.score_text, of_score, plain.score, nullptr),
                              TermOf("mask", modifiers.mask_text, of_mask, plain.mask, nullptr)};
  const size_t table_count = NamedIn(written, Kind::kTable).size();
  const size_t number_count = NamedIn(written, Kind::kNumber).size();
  Require(table_count <= kMostTables && number_count <= kMostNumbers,
          "the modifiers use {} tables and {} numbers; the limits are {} and {}", table_count,
          number_count, kMostTables, kMostNumbers);

  // One that changes nothing stays so. The mask has the first claim on the free numbers.
  const auto revised = [&](const attn::Reviser& revise) {
    ModifierTerms terms = written;
    if (!terms.mask.Is(plain.mask))
      terms.mask = TermOf("mask", modifiers.mask_text, of_mask, plain.mask, revise);
    if (!terms.score.Is(plain.score))
      terms.score = TermOf("score", modifiers.score_text, of_score, plain.score, revise);
    return terms;
  };
  attn::Lifted lifted{written};
  if (lifting) {
    lifted =
        LiftLiterals(written, revised, {*lifting, kMostDeclarations, kMostNumbers - number_count});
  }
  // A literal may have hidden a name, as in `max(t[q] % 4, 9)`, for which there is no room.
  if (NamedIn(lifted.terms, Kind::kTable).size() > kMostTables ||
      NamedIn(lifted.terms, Kind::kNumber).size() > kMostNumbers) {
    lifted = {written};
  }

  for (const Term& table : NamedIn(lifted.terms, Kind::kTable)) {
    modifiers.tables.push_back(
        {std::string(source.declarations[table->index].name), table->dtype, table->rank});
  }
  for (const Term& number : NamedIn(lifted.terms, Kind::kNumber)) {
    const int place = modifiers.numbers.size();
    modifiers.numbers.push_back({.dtype = number.is_float() ? DType::kF32 : DType::kI32});
    if (number->index < kMostDeclarations) {
      modifiers.numbers[place].name = source.declarations[number->index].name;
      continue;
    }
    const attn::Literal& literal = lifted.literals[number->index - kMostDeclarations];
    parsed.literals[place] = literal.bits;
    AddSpellings(literal, place, modifiers.score_text.expression, modifiers.score_spellings);
    AddSpellings(literal, place, modifiers.mask_text.expression, modifiers.mask_spellings);
  }
  const ModifierTerms terms = Renumbered(lifted.terms);
  modifiers.score = terms.score;
  modifiers.mask = terms.mask;
  modifiers.bounds = attn::AnalyzeMask(modifiers.mask);
  AddIdle(source, modifiers);
  return parsed;
}

}  // namespace

ParsedSource Parse(const Modifiers::Source& source, std::optional<attn::Lifting> lifting) {
  return OnLargeStack([&] { return ParseHere(source, lifting); });
}

}  // namespace jitattn
