#include "ir/problem/visibility.h"

#include <bit>
#include <cmath>

#include "ir/modifiers/modifiers.h"

namespace jitattn {
namespace {

using attn::Input;
using attn::Inputs;

// Calls `visit` with points that causality and the window show, and a weight for each.
template <typename Visit>
void ForEachPoint(const Attention& problem, int count, Visit visit) {
  Inputs at;
  at[Input::kQOffset] = {problem.q_offset.value_or(problem.keys - problem.queries)};
  for (int n = 0; n < count && !problem.empty(); ++n) {
    // Multiples of unrelated irrationals spread evenly, and follow no tile size.
    const auto along = [&](double step, int64_t extent) -> int64_t {
      const double place = (n + 0.5) * step;
      return (place - std::floor(place)) * extent;
    };
    const int64_t query = along(1.0 / count, problem.queries);
    const KeySpan keys = VisibleKeys(problem, query, query);
    if (keys.size() <= 0) continue;
    at[Input::kBatch] = {along(0.4142135623730951, problem.batch)};
    at[Input::kHead] = at[Input::kLastHead] = {along(0.7320508075688772, problem.heads)};
    at[Input::kQuery] = {query};
    at[Input::kKey] = {keys.begin + along(0.6180339887498949, keys.size())};
    visit(at, keys.size());
  }
}

Inputs BlockAround(Inputs at, const Attention& problem, int rows, int keys) {
  int64_t& query = at[Input::kQuery].whole;
  int64_t& key = at[Input::kKey].whole;
  query -= query % rows;
  key -= key % keys;
  at[Input::kLastQuery] = {std::min(query + rows, problem.queries) - 1};
  at[Input::kLastKey] = {std::min(key + keys, problem.keys) - 1};
  return at;
}

double CountShare(const Attention& problem, int rows, int keys) {
  constexpr int kPoints = 2048;
  const Modifiers& modifiers = *problem.modifiers;
  const bool mapped = modifiers.bounds.needs_map();
  const NumbersOf numbers(problem);
  const attn::Interpreter may(TestsOverBlock(mapped ? modifiers.bounds.band : modifiers.mask).may,
                              numbers);
  double all = 0;
  double shown = 0;
  ForEachPoint(problem, kPoints, [&](const Inputs& at, double weight) {
    all += weight;
    shown += weight * may(BlockAround(at, problem, rows, keys)).whole;
  });
  return (all > 0 ? shown / all : 1) * (mapped ? problem.visible : 1);
}

}  // namespace

attn::Number NumbersOf::NumberAt(int index) const {
  return {numbers_[index], std::bit_cast<float>(numbers_[index])};
}

bool HasMaskModifier(const Attention& problem) {
  return problem.modifiers != nullptr && !problem.modifiers->mask.Is(attn::Bool(true)) &&
         !problem.signature.lists_keys();
}

double VisibleShare(const Attention& problem, int rows, int keys) {
  if (!HasMaskModifier(problem)) return 1;
  // A model asks again for each run of rows of each candidate.
  constexpr size_t kMostKept = 128;
  using Question = std::tuple<int, int, Attention>;
  thread_local std::vector<std::pair<Question, double>> answers;
  for (const auto& [question, share] : answers) {
    if (question == std::tie(rows, keys, problem)) return share;
  }
  if (answers.size() == kMostKept) answers.clear();
  return answers.emplace_back(Question{rows, keys, problem}, CountShare(problem, rows, keys))
      .second;
}

double MappedShare(const Attention& problem, const attn::TableSource& tables) {
  constexpr int kPoints = 1024;
  const attn::MaskBounds& bounds = problem.modifiers->bounds;
  const attn::Interpreter band(bounds.band, tables);
  const attn::Interpreter rest(bounds.rest, tables);
  // Tries one element in each row and column.
  const auto shows_any = [&](Inputs block) {
    Inputs at = block;
    for (int i = 0; i < kMapBlock; ++i) {
      at[Input::kQuery] = {
          std::min(block[Input::kQuery].whole + i, block[Input::kLastQuery].whole)};
      at[Input::kKey] = {std::min(block[Input::kKey].whole + i * (i + 1) / 2 % kMapBlock,
                                  block[Input::kLastKey].whole)};
      if (rest(at).whole != 0) return true;
    }
    return false;
  };
  double all = 0;
  double shown = 0;
  ForEachPoint(problem, kPoints, [&](const Inputs& at, double weight) {
    if (band(at).whole == 0) return;
    all += weight;
    if (shows_any(BlockAround(at, problem, kMapBlock, kMapBlock))) shown += weight;
  });
  return all > 0 ? shown / all : 1;
}

}  // namespace jitattn
