#include "ir/modifiers/literal_key.h"

#include <absl/strings/str_replace.h>

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"

namespace jitattn {

std::optional<std::string> LiteralKeyOf(const Problem& problem) {
  const Attention* attention = problem.attention();
  const auto literal = attention != nullptr ? KeyTextOfLiterals(*attention) : std::nullopt;
  if (!literal) return std::nullopt;
  const Problem key = KeyOf(problem);
  return absl::StrReplaceAll(ToText(key), {{ModifiersText(*key.attention()), *literal}});
}

}  // namespace jitattn
