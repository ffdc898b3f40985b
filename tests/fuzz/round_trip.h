#pragma once

#include "ir/modifiers/literal_key.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"

namespace jitattn {

// A modifier's text may spell a literal anew, as 6 for 2 * 3, and so be kept apart from its source.
inline bool SurvivesItsText(const Problem& problem) {
  const Problem read = ParseProblem(ToText(problem));
  if (read == problem) return true;
  if (!LiteralKeyOf(problem)) return false;
  const auto meaning = [](const Problem& each) {
    Attention rest = *each.attention();
    rest.modifiers = nullptr;
    rest.numbers = {};
    return std::pair(rest, LiteralKeyOf(each).value_or(ToText(KeyOf(each))));
  };
  return meaning(read) == meaning(problem);
}

}  // namespace jitattn
