// Turns the numbers that modifiers spell out into launch arguments, so that `kv <= q + 5` and
// `kv <= q + 6` are one pair of terms, and so one key and one kernel.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ir/modifiers/expression.h"

namespace jitattn::attn {

struct ModifierTerms {
  Term score = Input::kScore;
  Term mask = Bool(true);
};

struct Literal {
  int32_t bits = 0;
  std::vector<std::string_view> texts;  // Each place that spells it.
};

struct Lifted {
  ModifierTerms terms;
  std::vector<Literal> literals;  // By their numbers' indices. The terms need not use them all.
};

enum class Lifting {
  kFree,  // Those whose values would not make the kernel faster.
  kAll,
};

struct LiftOptions {
  Lifting lifting = Lifting::kFree;
  int first_index = 0;  // Of the new numbers.
  size_t most = 0;
};

// `parse` reads the same text each time, and gave `written` with no reviser.
Lifted LiftLiterals(const ModifierTerms& written,
                    const std::function<ModifierTerms(const Reviser&)>& parse,
                    const LiftOptions& options);

}  // namespace jitattn::attn
