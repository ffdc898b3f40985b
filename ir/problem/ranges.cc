#include "ir/problem/ranges.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "support/error.h"

namespace jitattn {
namespace {

// With both its ends.
struct Span {
  int64_t least;
  int64_t most;
};

// Every problem with the signature of `most` and sizes from those of `least` to its own.
template <typename Op>
struct Box {
  Op least;
  Op most;

  Span Of(int64_t Op::* size) const { return {least.*size, most.*size}; }
};

// The values that one size takes.
template <typename Op>
struct Axis {
  std::function<void(Op&, int64_t)> set;
  std::vector<int64_t> values;
};

// Keeps the first problem of each key.
class Cover {
 public:
  explicit Cover(const Keying& keying) : keying_(keying) {}

  const Keying& keying() const { return keying_; }
  std::vector<Problem> Take() && { return std::move(problems_); }

  void Add(const Problem& problem) {
    if (problem.empty() || !keys_.insert(keying_(problem)).second) return;
    Require(keys_.size() <= kMostKeysInARange,
            "the range has more than {} keys; narrow it, or give prefill and decode a range each",
            kMostKeysInARange);
    problems_.push_back(problem);
  }

  template <typename Op>
  void AddProduct(Op problem, const std::vector<Axis<Op>>& axes, size_t first = 0) {
    if (first == axes.size()) return Add(problem);
    for (const int64_t value : axes[first].values) {
      axes[first].set(problem, value);
      AddProduct(problem, axes, first + 1);
    }
  }

 private:
  Keying keying_;
  absl::flat_hash_set<Problem, size_t (*)(const Problem&)> keys_{0, Hash};
  std::vector<Problem> problems_;
};

// Cuts a span wherever the key changes. Sizes are rounded up, so a key never comes back.
template <typename Op, typename Set>
std::vector<Span> Steps(Op problem, Span span, const Set& set, const Keying& keying) {
  const Keying only_rounding{.fixed = keying.fixed};
  const auto key_at = [&](int64_t value) {
    set(problem, value);
    return only_rounding(problem);
  };
  std::vector<Span> steps;
  for (int64_t least = span.least; least <= span.most; least = steps.back().most + 1) {
    const Problem key = key_at(least);
    int64_t most = least;
    for (int64_t beyond = span.most + 1; beyond - most > 1;) {
      const int64_t middle = std::midpoint(most, beyond);
      (key_at(middle) == key ? most : beyond) = middle;
    }
    steps.push_back({least, most});
  }
  return steps;
}

// `follower` takes the same values as `size`.
template <typename Op>
Axis<Op> Along(const Box<Op>& box, int64_t Op::* size, const Keying& keying,
               int64_t Op::* follower = nullptr) {
  Axis<Op> axis{[=](Op& problem, int64_t value) {
    problem.*size = value;
    if (follower != nullptr) problem.*follower = value;
  }};
  for (const Span step : Steps(box.most, box.Of(size), axis.set, keying))
    axis.values.push_back(step.most);
  return axis;
}

// A key has the product of the batch and the heads, so each count of heads cuts the batch anew.
template <typename Op>
void AddWithEachBatch(const Box<Op>& box, const std::vector<Op>& choices_of_heads,
                      const std::vector<Axis<Op>>& axes, Cover& cover) {
  Cover starts(cover.keying());
  for (const Op& choice : choices_of_heads)
    starts.AddProduct(choice, {Along<Op>({box.least, choice}, &Op::batch, cover.keying())});
  for (const Problem& start : std::move(starts).Take()) cover.AddProduct(std::get<Op>(start), axes);
}

// From the most heads down.
std::vector<Attention> ChoicesOfHeads(const Box<Attention>& box, bool kv_heads_follow) {
  std::vector<Attention> choices;
  Attention choice = box.most;
  for (; choice.heads >= std::max<int64_t>(box.least.heads, 1); --choice.heads) {
    const Span span =
        kv_heads_follow ? Span{choice.heads, choice.heads} : box.Of(&Attention::kv_heads);
    for (choice.kv_heads = span.most; choice.kv_heads >= span.least; --choice.kv_heads) {
      if (choice.heads % choice.kv_heads == 0) choices.push_back(choice);
    }
  }
  return choices;
}

// A dim of one element has no stride, so tensors that are laid out as the range says can be
// classed differently there. For each box, this adds the part where `size` is 1, after `change`.
template <typename Op, typename Size, typename Change>
void AddCorners(std::vector<Box<Op>>& boxes, const Size& size, const Change& change) {
  for (size_t i = 0, count = boxes.size(); i < count; ++i) {
    Box<Op> corner = boxes[i];
    if (std::invoke(size, corner.least) > 1) continue;
    std::invoke(size, corner.most) = std::min<int64_t>(std::invoke(size, corner.most), 1);
    change(corner.most);
    if (corner.most.signature != boxes[i].most.signature) boxes.push_back(corner);
  }
}

void ClassAsOneRow(Attention& problem, Operand operand) {
  if (!problem[operand]) return;
  problem.signature.operands[operand].layout = ClassifyLayout(operand, 1, 2, 0, 1);
  problem.signature.SettleLayouts();
}

void ClassRowsOfKeysAsDense(Attention& problem) {
  for (const Operand operand : {Operand::kK, Operand::kV}) {
    if (problem[operand].contiguous_rows()) ClassAsOneRow(problem, operand);
  }
}

std::vector<Box<Attention>> WithCorners(const Box<Attention>& box, const ProblemRange& range) {
  const auto queries = &Attention::queries;
  const auto keys = range.keys_follow ? queries : &Attention::keys;
  const auto kv_heads = range.kv_heads_follow ? &Attention::heads : &Attention::kv_heads;
  const bool ragged = box.most.signature.IsRagged(Operand::kQ);
  std::vector<Box<Attention>> boxes = {box};

  AddCorners(boxes, queries, [&](Attention& problem) {
    if (ragged) problem.batch = 1;  // Its rows are those of the whole batch.
    for (const Operand operand : {Operand::kMask, Operand::kBias}) ClassAsOneRow(problem, operand);
  });
  if (boxes.size() > 1 && !ragged) boxes.front().least.queries = 2;
  AddCorners(boxes, keys, ClassRowsOfKeysAsDense);
  // [B, S, 1, D] is dense.
  if (box.least.*kv_heads < box.most.*kv_heads) AddCorners(boxes, kv_heads, ClassRowsOfKeysAsDense);

  // What becomes of a strided tensor depends on its strides, so each may change or not.
  for (const Operand operand : kOperands) {
    if (Rank(operand) < 4 || box.most[operand].layout != LayoutClass::kStrided) continue;
    if (!IsMaskOrBias(operand)) {
      AddCorners(boxes, HasKeyRows(operand) ? keys : queries,
                 [&](Attention& problem) { ClassAsOneRow(problem, operand); });
    }
    if (!IsPerScore(operand) || !box.most[operand]) continue;
    AddCorners(boxes, keys, [&](Attention& problem) {
      LayoutClass& layout = problem.signature.operands[operand].layout;
      if (layout == LayoutClass::kStrided) layout = ClassifyLayout(operand, 2, 1, 1, 0);
    });
  }
  for (const auto size : {queries, keys})
    AddCorners(boxes, size, [](Attention& problem) { problem.signature.aligned = true; });
  return boxes;
}

void AddKeys(Box<Attention> whole, ProblemRange range, Cover& cover) {
  const AttentionSignature& signature = whole.most.signature;
  // An uneven batch counts as an even one whose lengths lie between its shortest and its longest.
  // That has as many queries in all, and so may have fewer sequences.
  if (signature.IsRagged(Operand::kQ)) {
    whole.least.batch =
        whole.least.batch * whole.least.queries / std::max<int64_t>(whole.most.queries, 1);
  }
  if (signature.IsRagged(Operand::kQ) || signature.has_uneven_keys()) range.keys_follow = false;

  const Keying& keying = cover.keying();
  for (const Box<Attention>& box : WithCorners(whole, range)) {
    std::vector axes = {
        Along(box, &Attention::queries, keying, range.keys_follow ? &Attention::keys : nullptr),
        Along(box, &Attention::window_left, keying), Along(box, &Attention::window_right, keying)};
    if (!range.keys_follow) axes.push_back(Along(box, &Attention::keys, keying));
    AddWithEachBatch(box, ChoicesOfHeads(box, range.kv_heads_follow), axes, cover);
  }
}

void AddKeys(const Box<Merge>& box, const ProblemRange& /*range*/, Cover& cover) {
  std::vector<Merge> choices;
  for (Merge choice = box.most; choice.heads >= box.least.heads; --choice.heads)
    choices.push_back(choice);
  AddWithEachBatch(
      box, choices,
      {Along(box, &Merge::rows, cover.keying()), Along(box, &Merge::parts, cover.keying())}, cover);
}

void AddKeys(const Box<Append>& box, const ProblemRange& /*range*/, Cover& cover) {
  cover.Add(box.most);
}

std::vector<Box<Matmul>> WithCorners(const Box<Matmul>& box) {
  std::vector<Box<Matmul>> boxes = {box};
  for (const Dim dim : kDims) {
    if (box.most.partition[dim].size() > 1) continue;
    const auto size = [dim](Matmul& problem) -> int64_t& { return problem.partition[dim][0]; };
    for (const MatmulOperand& operand : kMatmulOperands) {
      if (operand.rows != dim && operand.columns != dim) continue;
      AddCorners(boxes, size,
                 [&](Matmul& problem) { problem.signature[operand].layout = LayoutClass::kRows; });
      if (operand.rows != dim || operand.written) continue;
      AddCorners(boxes, size, [&](Matmul& problem) {
        LayoutClass& layout = problem.signature[operand].layout;
        if (layout == LayoutClass::kStrided) layout = LayoutClass::kColumns;
      });
    }
    AddCorners(boxes, size, [](Matmul& problem) { problem.signature.aligned = true; });
  }
  return boxes;
}

// Within one step, sizes that keep rows aligned and sizes that do not have different keys.
Axis<Matmul> Along(const Box<Matmul>& box, Dim dim, const Keying& keying) {
  Axis<Matmul> axis{[dim](Matmul& problem, int64_t value) { problem.partition[dim][0] = value; }};
  const Span span{box.least.partition[dim][0], box.most.partition[dim][0]};
  for (const auto [least, most] : Steps(box.most, span, axis.set, keying)) {
    axis.values.push_back(most);
    const int64_t other = most - std::max<int64_t>(most % kAlignedElements, 1);
    if (other >= least) axis.values.push_back(other);
  }
  return axis;
}

void AddKeys(const Box<Matmul>& whole, const ProblemRange& /*range*/, Cover& cover) {
  for (const Box<Matmul>& box : WithCorners(whole)) {
    std::vector<Axis<Matmul>> axes;
    axes.reserve(kDims.size());
    for (const Dim dim : kDims) axes.push_back(Along(box, dim, cover.keying()));
    cover.AddProduct(box.most, axes);
  }
}

// How uneven a recorded batch was is no part of its key, and would be untrue of other sizes.
bool DescribesOneBatch(const Field& field) {
  return !IsRange(field) &&
         (field.key == "sequences" || field.key == "max_sq" || field.key == "shared_prefix" ||
          field.key == "mean_sk" || field.key == "max_sk");
}

Span ReadSpan(const Field& field) {
  static const std::vector<std::string> sizes = {
      "b", "h", "hkv", "sq", "sk", "window_left", "window_right", "parts", "m", "n", "k"};
  Require(std::ranges::count(sizes, field.key) > 0, "{}: {} is '{}', but only {} can be a range",
          field.list, field.key, field.value, Alternatives(sizes));
  const std::vector<std::string_view> ends = absl::StrSplit(field.value, "..");
  const std::optional<int64_t> least = ParseInteger(ends.front());
  const std::optional<int64_t> most = ParseInteger(ends.back());
  Require(ends.size() == 2 && least && most && *least <= *most,
          "{}: {} is '{}'; write a range as two whole numbers, the lesser first, as in 1..64",
          field.list, field.key, field.value);
  Require((field.key != "h" && field.key != "hkv") || (*least >= 1 && *most <= kMostHeadsInARange),
          "{}: {} is '{}'; keep a range of heads within 1..{}", field.list, field.key, field.value,
          kMostHeadsInARange);
  return {*least, *most};
}

}  // namespace

Problem Keying::operator()(Problem problem) const {
  problem.SettleAlignment(row_alignment);
  return fixed ? FixedKeyOf(problem) : KeyOf(problem);
}

bool IsRange(const Field& field) {
  return !IsModifierKey(field.key) && field.value.find("..") != std::string::npos;
}

ProblemRange ParseRange(std::vector<Field> given) {
  if (std::ranges::none_of(given, IsRange)) {
    const Problem problem = ParseProblem(given);
    return {problem, problem};
  }
  std::erase_if(given, DescribesOneBatch);
  std::vector<Field> least = given;
  std::vector<Field> most = given;
  const bool heads_vary = std::ranges::any_of(given, [](const Field& field) {
    return (field.key == "h" || field.key == "hkv") && IsRange(field);
  });
  std::optional<Span> kv_heads;
  for (size_t i = 0; i < given.size(); ++i) {
    const Field& field = given[i];
    if (field.key == "hkv" && heads_vary) {
      const int64_t one = IsRange(field) ? 0 : field.Integer(1, kMaxExtent);
      kv_heads = IsRange(field) ? ReadSpan(field) : Span{one, one};
      least[i].value = most[i].value = "1";  // It divides the heads at both ends.
    } else if (IsRange(field)) {
      const Span span = ReadSpan(field);
      least[i].value = std::to_string(span.least);
      most[i].value = std::to_string(span.most);
    }
  }
  const auto lacks = [&](std::string_view key) {
    return std::ranges::count(given, key, &Field::key) == 0;
  };
  ProblemRange range{ParseProblem(least), ParseProblem(most), true, lacks("sk"), lacks("hkv")};
  if (!kv_heads) return range;
  Attention& first = std::get<Attention>(range.least);
  Attention& last = std::get<Attention>(range.most);
  first.kv_heads = kv_heads->least;
  last.kv_heads = kv_heads->most;
  Require(!ChoicesOfHeads({first, last}, /*kv_heads_follow=*/false).empty(),
          "no hkv in the range divides an h in it");
  return range;
}

std::vector<Problem> OneOfEachKey(const ProblemRange& range, const Keying& keying) {
  Cover cover(keying);
  Match(range.most, [&]<typename Op>(const Op& most) {
    AddKeys(Box<Op>{std::get<Op>(range.least), most}, range, cover);
  });
  return std::move(cover).Take();
}

}  // namespace jitattn
