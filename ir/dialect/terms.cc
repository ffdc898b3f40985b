#include "ir/dialect/terms.h"

#include "ir/modifiers/modifiers.h"
#include "ir/term/scalars.h"

namespace jitattn::attn {
namespace {

Term Option(std::string_view name) {
  const ScalarArg* option = FindScalarArg(name);
  return Term({.kind = Kind::kOption,
               .type = option->is_float ? TermType::kFloat : TermType::kInt,
               .index = static_cast<int>(option - kScalarArgs.data())});
}

Term Read(Operand operand) {
  const std::vector<Term> at = {Input::kBatch, Input::kHead, Input::kQuery, Input::kKey};
  return Term({Kind::kOperand,
               operand == Operand::kMask ? TermType::kBool : TermType::kFloat,
               {at.begin(), at.begin() + Rank(operand)},
               static_cast<int>(operand)});
}

// The key on this query's diagonal.
Term Diagonal(const Attention& problem) {
  return Term(Input::kQuery) + (problem.causal == Causal::kTopLeft ? Term(0) : Input::kQOffset);
}

Term CappedScore() {
  const Term cap = Option("softcap");
  return Make(Kind::kTanh, {Input::kScore * (1.0F / cap)}) * cap;
}

}  // namespace

bool IsOnlySoftcap(const Term& score) { return score.Is(CappedScore()); }

Term ScoreOf(const Attention& problem) {
  Term score = problem.softcap ? CappedScore() : Input::kScore;
  if (problem.modifiers != nullptr)
    score = Substitute(problem.modifiers->score, Input::kScore, score);
  if (problem[Operand::kSlopes]) {
    const Term distance = Abs(Input::kKey - Diagonal(problem));
    score = score - Read(Operand::kSlopes) * Make(Kind::kToFloat, {distance});
  }
  return problem[Operand::kBias] ? score + Read(Operand::kBias) : score;
}

Term MaskOf(const Attention& problem) {
  const Term key = Input::kKey;
  const Term diagonal = Diagonal(problem);
  Term visible = problem.modifiers != nullptr ? problem.modifiers->mask : Bool(true);
  if (problem.causal != Causal::kNone) visible = visible & (key <= diagonal);
  if (problem.window_left != kNoLimit)
    visible = visible & (key >= diagonal - Option("window_left"));
  if (problem.window_right != kNoLimit)
    visible = visible & (key <= diagonal + Option("window_right"));
  return problem[Operand::kMask] ? visible & Read(Operand::kMask) : visible;
}

}  // namespace jitattn::attn
