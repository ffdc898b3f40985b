#include "ir/modifiers/expression.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "ir/modifiers/functions.h"
#include "support/error.h"

namespace jitattn::attn {
namespace {

using Terms = std::vector<Term>;

constexpr std::string_view kSpace = " \t\r\n";

bool StartsNumber(std::string_view text) {
  return !text.empty() && (absl::ascii_isdigit(text[0]) ||
                           (text.size() > 1 && text[0] == '.' && absl::ascii_isdigit(text[1])));
}

std::string_view FirstToken(std::string_view text) {
  if (text.empty()) return text;
  size_t size = 1;
  if (const bool number = StartsNumber(text); number || IsWordCharacter(text[0])) {
    const auto continues_number = [&](char c) {
      const bool exponent = (text[size - 1] | ' ') == 'e' && (text[1] | ' ') != 'x';
      return c == '.' || (exponent && (c == '+' || c == '-'));
    };
    while (size < text.size() &&
           (IsWordCharacter(text[size]) || (number && continues_number(text[size]))))
      ++size;
  }
  for (const std::string_view pair : {"&&", "||", "==", "!=", "<=", ">=", "<<", ">>", "**", "//"}) {
    if (text.starts_with(pair)) size = 2;
  }
  return text.substr(0, size);
}

std::string_view Respelled(std::string_view token) {
  if (token == "and") return "&&";
  if (token == "or") return "||";
  return token == "not" ? "!" : token;
}

constexpr int kOrdering = 7;

// C's; zero for any other token.
int Precedence(std::string_view token) {
  static const std::map<std::string_view, int> levels = {
      {"||", 1},         {"&&", 2}, {"|", 3},         {"^", 4},          {"&", 5},
      {"==", 6},         {"!=", 6}, {"<", kOrdering}, {"<=", kOrdering}, {">", kOrdering},
      {">=", kOrdering}, {"<<", 8}, {">>", 8},        {"+", 9},          {"-", 9},
      {"*", 10},         {"/", 10}, {"%", 10}};
  const auto found = levels.find(token);
  return found == levels.end() ? 0 : found->second;
}

Term NumberIn(std::string_view token) {
  const bool hex = token.starts_with("0x") || token.starts_with("0X");
  const char* first = std::to_address(token.begin());
  const char* last = std::to_address(token.end());
  if (hex || std::ranges::all_of(token, absl::ascii_isdigit)) {
    int64_t whole = 0;
    const auto [end, error] = std::from_chars(first + (hex ? 2 : 0), last, whole, hex ? 16 : 10);
    Require(error == std::errc() && end == last, "'{}' is not a 64-bit integer", token);
    Require(hex || whole < 8 || token[0] != '0', "'{}' would be octal in C; drop the zero", token);
    return whole;
  }
  if ((token.back() | ' ') == 'f') --last;
  double real = 0;
  const auto [end, error] = std::from_chars(first, last, real);
  Require(error == std::errc() && end == last, "'{}' is not a number", token);
  return static_cast<float>(real);
}

// Reads from the front. What it throws concerns the token at `blamed()`.
class Parser {
 public:
  Parser(std::string_view text, Scope scope, const Reviser& revise)
      : text_(text), scope_(std::move(scope)), revise_(revise) {
    scope_.insert(
        {{"true", Bool(true)}, {"false", Bool(false)}, {"inf", INFINITY}, {"INFINITY", INFINITY}});
    MoveTo(0);
  }

  size_t blamed() const { return blamed_; }

  Term Whole(TermType result) {
    while (TakeDefinition()) continue;
    Take("return");
    const size_t start = at_;
    const Term value = Conditional();
    Take(";");
    if (!token_.empty()) Unexpected("an operator or the end");
    blamed_ = start;
    Require(result == TermType::kBool || value->type != TermType::kBool,
            "this is a condition, not a score; pass it as mask_mod");
    Term converted = result == TermType::kBool ? AsCondition(value) : AsFloat(value);
    const size_t operations = PartsOf({converted}).size();
    Require(operations <= kMostOperations, "it takes {} operations; the limit is {}", operations,
            kMostOperations);
    return converted;
  }

 private:
  void MoveTo(size_t place) {
    at_ = std::min(text_.find_first_not_of(kSpace, place), text_.size());
    token_ = FirstToken(text_.substr(at_));
  }
  std::string_view Next() {
    const std::string_view token = token_;
    blamed_ = at_;
    taken_ = at_ + token.size();
    MoveTo(taken_);
    return Respelled(token);
  }
  bool Take(std::string_view token) { return token_ == token && !Next().empty(); }
  void Expect(std::string_view token) {
    if (!Take(token)) Unexpected(Format("'{}'", token));
  }

  [[noreturn]] void Unexpected(std::string_view wanted) {
    static const std::map<std::string_view, std::string_view> hints = {
        {"=", "; compare with =="},
        {"**", "; write pow(a, b)"},
        {"//", "; write a / b, or floor_div(a, b)"},
        {"if", "; write condition ? a : b"}};
    blamed_ = at_;
    const bool printable = std::ranges::all_of(token_, [](char c) { return c > ' ' && c < 0x7f; });
    Refuse("expected {}, not {}{}", wanted,
           token_.empty() ? "the end"
           : printable    ? Format("'{}'", token_)
                          : "this character",
           hints.contains(token_) ? hints.at(token_) : "");
  }

  // Runs `build`, whose errors belong to the token at `place`.
  template <typename Build>
  Term At(size_t place, Build build) {
    blamed_ = place;
    Term term = build();
    Require(std::cmp_less_equal(term->depth, kMostOperations), "it takes more than {} operations",
            kMostOperations);
    return term;
  }

  // Its text runs from `start` to the last token taken.
  void AddOperand(Application& application, const Term& operand, size_t start) const {
    application.operands.push_back(operand);
    application.texts.push_back(text_.substr(start, taken_ - start));
  }

  template <typename Build>
  Term Applied(size_t place, const Application& application, Build build) {
    return At(place, [&] {
      const Term result = build(application.operands);
      return revise_ ? build(revise_(application, result)) : result;
    });
  }

  Term Called(size_t place, const Application& call) {
    return Applied(place, call, [&](const Terms& x) { return CallFunction(call.name, x); });
  }

  void TakeOperand(Application& application) {
    const size_t start = at_;
    AddOperand(application, Conditional(), start);
  }

  bool TakeDefinition() {
    const size_t start = at_;
    const std::string_view name = Next();
    if (!IsIdentifier(name) || !Take("=")) {
      MoveTo(start);
      return false;
    }
    blamed_ = start;
    Require(!scope_.contains(name), "'{}' already has a value; compare with ==, or use a new name",
            name);
    scope_.emplace(name, Conditional());
    Expect(";");
    return true;
  }

  template <typename Parse>
  Term Nested(Parse parse) {
    blamed_ = at_;
    Require(nesting_++ <= kDeepestNesting, "it nests more than {} deep", kDeepestNesting);
    Term term = parse();
    --nesting_;
    return term;
  }

  Term Conditional() {
    return Nested([&] {
      const size_t start = at_;
      Term condition = Infix(1);
      if (token_ != "?") return condition;
      Application choice{"where"};
      AddOperand(choice, condition, start);
      const size_t place = at_;
      Next();
      TakeOperand(choice);
      Expect(":");
      TakeOperand(choice);
      return Called(place, choice);
    });
  }

  Term Infix(int least) {
    const size_t start = at_;
    Term left = Prefixed();
    for (int previous = 0, level = 0; (level = Precedence(Respelled(token_))) >= least;
         previous = level) {
      const size_t place = at_;
      Application infix;
      AddOperand(infix, left, start);
      infix.name = Next();
      Require(level != kOrdering || previous != kOrdering,
              "comparisons do not chain; join them with &&");
      const size_t right = at_;
      AddOperand(infix, Infix(level + 1), right);
      left =
          Applied(place, infix, [&](const Terms& x) { return ApplyInfix(infix.name, x[0], x[1]); });
    }
    return left;
  }

  Term Prefixed() {
    const size_t place = at_;
    const auto operand = [&] { return Nested([&] { return Prefixed(); }); };
    const std::string_view first = Next();
    if (first == "-" || first == "+" || first == "!" || first == "~") {
      const Term x = operand();
      return At(place, [&] { return ApplyPrefix(first, x); });
    }
    if (first == "(" && (token_ == "int" || token_ == "float" || token_ == "bool")) {
      if (const std::string_view type = Next(); Take(")")) {
        const Term x = operand();
        return At(place, [&] { return CallFunction(type, {x}); });
      }
    }
    MoveTo(place);
    return Primary();
  }

  Term Primary() {
    const size_t place = at_;
    if (StartsNumber(token_)) return NumberIn(Next());
    if (Take("(")) {
      Term inner = Conditional();
      Expect(")");
      return inner;
    }
    if (!IsIdentifier(token_)) Unexpected("a value");
    const std::string_view name = Next();
    if (Take("(")) {
      Application call{name};
      do {
        TakeOperand(call);
      } while (Take(","));
      Expect(")");
      return Called(place, call);
    }
    Term named = Named(name);
    const bool is_table = named->type == TermType::kTable;
    Require(is_table || token_ != "[", "'{}' is a number, not a table", name);
    return is_table && (token_ == "[" || named->rank == 0) ? Indexed(name, named, place) : named;
  }

  Term Named(std::string_view name) const {
    if (const auto found = scope_.find(name); found != scope_.end()) return found->second;
    Require(name != "score", "a mask cannot see the score; hide the key in score_mod, with -inf");
    std::vector<std::string> known;
    for (const auto& [each, term] : scope_) {
      if (term->kind != Kind::kConstant) known.push_back(each);
    }
    Refuse("unknown name '{}'; pass it in tables, or use {}", name, Alternatives(known));
  }

  Term Indexed(std::string_view name, const Term& table, size_t place) {
    Application indexing{"[]"};
    while (Take("[")) {
      do {
        const size_t start = at_;
        const Term index = Conditional();
        AddOperand(indexing, At(start, [&] { return AsInteger(index); }), start);
      } while (Take(","));
      Expect("]");
    }
    return Applied(place, indexing, [&](const Terms& indices) {
      Require(std::ssize(indices) == table->rank, "{} takes {} ind{}, not {}", name, table->rank,
              table->rank == 1 ? "ex" : "ices", indices.size());
      return Lookup(table, indices);
    });
  }

  std::string_view text_;
  Scope scope_;
  const Reviser& revise_;
  size_t at_ = 0;
  size_t taken_ = 0;  // The end of the token before.
  std::string_view token_;
  size_t blamed_ = 0;
  int nesting_ = 0;
};

// "column 7: ...", then the line and a caret.
std::string Located(std::string_view text, size_t place, std::string_view message) {
  constexpr size_t kContext = 60;
  const std::string_view before = text.substr(0, place);
  const size_t column = place - (before.rfind('\n') + 1);
  const size_t shown = std::min(column, kContext);
  std::string line(*absl::StrSplit(text.substr(place - shown, shown + kContext), '\n').begin());
  std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, ' ');
  const bool one_line = text.find('\n') == std::string_view::npos;
  return Format("{}column {}: {}\n  {}\n  {}^",
                one_line ? "" : Format("line {}, ", std::ranges::count(before, '\n') + 1),
                column + 1, message, line, std::string(shown, ' '));
}

}  // namespace

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, IsWordCharacter);
}

Term ParseExpression(std::string_view what, std::string_view text, Scope scope, TermType result,
                     const Reviser& revise) {
  Require(text.size() <= kLongestExpression, "{} has {} characters; the limit is {}", what,
          text.size(), kLongestExpression);
  Parser parser(text, std::move(scope), revise);
  try {
    return parser.Whole(result);
  } catch (const Error& error) {
    Refuse("{}, {}", what, Located(text, parser.blamed(), error.what()));
  }
}

}  // namespace jitattn::attn
