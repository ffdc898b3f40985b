// A modifier's text: a C expression, after any definitions, as in "d = q - kv; d >= 0 && d < w".
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/term/term.h"

namespace jitattn::attn {

inline constexpr size_t kLongestExpression = 8192;
inline constexpr int kDeepestNesting = 64;
inline constexpr size_t kMostOperations = 512;

using Scope = std::map<std::string, Term, std::less<>>;

bool IsIdentifier(std::string_view text);

// An operator, a function or a table's indexing, as the text applies it.
struct Application {
  std::string_view name;  // "where" for ?:, and "[]" for indexing.
  std::vector<Term> operands;
  std::vector<std::string_view> texts;  // Of each operand, within the expression.
};
// Gives the operands to use in place of those that made `result`.
using Reviser = std::function<std::vector<Term>(const Application&, const Term& result)>;

// `result` is kFloat or kBool. An error begins with `what`, and points at its column.
Term ParseExpression(std::string_view what, std::string_view text, Scope scope, TermType result,
                     const Reviser& revise = nullptr);

}  // namespace jitattn::attn
