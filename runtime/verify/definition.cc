#include "runtime/verify/definition.h"

#include <cmath>
#include <numeric>

#include "ir/modifiers/modifiers.h"
#include "ir/term/derivative.h"
#include "runtime/verify/error_bounds.h"

namespace jitattn {

Definition::Definition(const AttentionInputs& inputs)
    : inputs_(inputs), problem_(inputs.problem()) {
  if (problem_.modifiers == nullptr || problem_.signature.device_code) return;
  mask_mod_.emplace(problem_.modifiers->mask, inputs);
  if (problem_.modifiers->score.Is(attn::Input::kScore)) return;
  score_mod_.emplace(problem_.modifiers->score, inputs);
  slope_.emplace(problem_.signature.backward ? Derivative(problem_.modifiers->score) : 1.0F,
                 inputs);
}

double Definition::PerHead(Operand operand, int64_t b, int64_t h, double otherwise) const {
  return problem_[operand] ? inputs_[operand].At({b, h}) : otherwise;
}

double Definition::Gain(int64_t b, int64_t h) const {
  return PerHead(Operand::kVScale, b, h / problem_.group(), 1) /
         PerHead(Operand::kOutScale, b, h, 1);
}

double Definition::Dot(Operand left, const Index& row, Operand right, const Index& other) const {
  const std::span<const float> lefts = inputs_.Row(left, row);
  return std::transform_reduce(lefts.begin(), lefts.end(), inputs_.Row(right, other).begin(), 0.0,
                               std::plus(), [](double a, double b) { return a * b; });
}

double Definition::Delta(const Index& query) const {
  return Dot(Operand::kDOut, query, Operand::kOut, query) -
         (problem_[Operand::kDLse] ? inputs_[Operand::kDLse].At(query) : 0);
}

double Definition::PrefixLse(const Index& query) const {
  const int64_t keys = inputs_.keys()[query[0]];
  const bool resumes =
      problem_[Operand::kPrefixLse] && keys > 0 && keys + 1 >= inputs_.queries()[query[0]];
  return resumes ? inputs_[Operand::kPrefixLse].At(query) : -INFINITY;
}

Definition::Softmax Definition::SoftmaxAt(int64_t b, int64_t h, int64_t i) const {
  std::vector<double> scores(inputs_.keys()[b]);
  for (int64_t j = 0; j < std::ssize(scores); ++j) scores[j] = ScoreAt(b, h, i, j).value;
  const std::array others = {PerHead(Operand::kSinks, b, h, -INFINITY), PrefixLse({b, h, i})};
  const double lse = LogSumExp(scores, LogSumExp(others));
  return {std::move(scores), lse};
}

bool Definition::Keeps(int64_t b, int64_t h, int64_t i, int64_t j) const {
  const auto [low, high, threshold] = inputs_.args().dropout;
  return !problem_.signature.dropout ||
         IsKept<uint32_t>(QueryWord<uint32_t>(low, high, b, h, i), KeyWord<uint32_t>(low, high, j),
                          threshold);
}

Definition::Score Definition::ScoreAt(int64_t b, int64_t h, int64_t i, int64_t j) const {
  const AttentionKernelArgs& args = inputs_.args();
  const int64_t keys = inputs_.keys()[b];
  const int64_t offset = inputs_.DiagonalOf(b);
  const int64_t diagonal = i + (problem_.causal == Causal::kTopLeft ? 0 : offset);
  attn::Inputs at{{attn::Number{}, {b}, {h}, {i}, {j}, {offset}}};
  if (j >= keys || !inputs_.Lists({b, h / problem_.group(), i}, j) ||
      (mask_mod_ && (*mask_mod_)(at).whole == 0) ||
      (problem_.causal != Causal::kNone && j > diagonal) ||
      (problem_.window_left != kNoLimit && j < diagonal - problem_.window_left) ||
      (problem_.window_right != kNoLimit && j > diagonal + problem_.window_right) ||
      (problem_[Operand::kMask] && inputs_[Operand::kMask].At({b, h, i, j}) == 0)) {
    return {-INFINITY};
  }
  const int64_t kv_head = h / problem_.group();
  double slope =
      args.scale * PerHead(Operand::kQScale, b, h, 1) * PerHead(Operand::kKScale, b, kv_head, 1);
  double score = slope * Dot(Operand::kQ, {b, h, i}, Operand::kK, {b, kv_head, j});
  if (problem_.softcap) {
    slope /= std::pow(std::cosh(score / args.softcap), 2);
    score = args.softcap * std::tanh(score / args.softcap);
  }
  if (score_mod_) {
    at[attn::Input::kScore].real = score;
    score = (*score_mod_)(at).real;
    slope *= (*slope_)(at).real;
  }
  score -= PerHead(Operand::kSlopes, b, h, 0) * std::abs(j - diagonal);
  return {score + (problem_[Operand::kBias] ? inputs_[Operand::kBias].At({b, h, i, j}) : 0), slope};
}

}  // namespace jitattn
