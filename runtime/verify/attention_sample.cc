#include "runtime/verify/attention_sample.h"

#include <cstring>

#include "runtime/verify/error_bounds.h"

namespace jitattn {

AttentionSample::AttentionSample(const Attention& problem, Workbench& bench)
    : Sample(problem, AttentionKernelArgs()),
      inputs_(problem_, std::get<AttentionKernelArgs>(any_args_), bench) {
  for (const Operand operand : kOperands) {
    if (!problem[operand] || !problem.signature.Writes(operand) || operand == Operand::kDBias)
      continue;
    written_.push_back(operand);
    outputs_.push_back(&inputs_[operand]);
  }
}

KernelArgs AttentionSample::timed_args() const { return inputs_.TimedArgs(); }

size_t AttentionSample::PlaceOf(Operand output) const {
  return std::ranges::find(written_, output) - written_.begin();
}

int64_t AttentionSample::WorkOfARow() const {
  return (inputs_.keys().longest() + 64) *
         (problem_.signature.head_dim + problem_.signature.value_dim);
}

double AttentionSample::WorkOfEveryRow() const {
  const AttentionSignature& signature = problem_.signature;
  const double pairs = 1.0 * problem_.heads * inputs_.queries().total() * inputs_.keys().longest();
  const int score = problem_.modifiers != nullptr ? 512 : 128;
  return pairs * (signature.head_dim + signature.value_dim + score) * (signature.backward ? 3 : 1);
}

void AttentionSample::ForSomeRowsOf(Operand operand, int64_t count,
                                    const std::function<void(const Index&)>& visit) const {
  const SampleTensor::Form& form = inputs_[operand].form();
  ForSomeRows(count, form.shape, [&](Index row) {
    const int64_t rows = form.RowsOf(row[0]);
    if (row[2] >= rows && count == kEveryRow) return;
    row[2] %= rows;
    visit(row);
  });
}

void AttentionSample::Expect(int64_t count, ExpectedRows& rows) const {
  if (!problem_.signature.backward)
    return ForSomeRowsOf(Operand::kQ, count, [&](const Index& row) { ExpectOutput(row, rows); });
  const auto part = [&](int64_t parts) {
    return count == kEveryRow ? count : std::max<int64_t>(count / parts, 2);
  };
  ForSomeRowsOf(Operand::kQ, part(2), [&](const Index& row) { ExpectGradients(false, row, rows); });
  ForSomeRowsOf(Operand::kK, part(2 * problem_.group()),
                [&](const Index& row) { ExpectGradients(true, row, rows); });
}

void AttentionSample::ExpectAt(size_t output, const Index& index, ExpectedRows& rows) const {
  if (!problem_.signature.backward) return ExpectOutput(index, rows);
  if (HasHeadDim(written_[output])) ExpectGradients(HasKeyRows(written_[output]), index, rows);
}

// A GPU may round K and V to Q's dtype, or to 16 bits under fp8.
double AttentionSample::DecodingError() const {
  const DType q = problem_[Operand::kQ].dtype;
  const auto is_rounded = [&](Operand operand) {
    const ElementFormat format = problem_.signature.FormatOf(operand);
    return format.has_scales() || Info(format.dtype).mantissa_bits > Info(q).mantissa_bits;
  };
  return is_rounded(Operand::kK) || is_rounded(Operand::kV) ? HalfUlp(IsFp8(q) ? DType::kBF16 : q)
                                                            : 0;
}

// A kernel may round its weights to Q's dtype.
double AttentionSample::WeightError() const {
  return DecodingError() + std::max(HalfUlp(problem_[Operand::kQ].dtype),
                                    problem_.signature.fast ? HalfUlp(DType::kBF16) : 0);
}

double AttentionSample::LseError() const {
  // fp8 tensor cores keep about 14 bits of a score, whose terms here add up to some sqrt(d).
  const double score_error =
      IsFp8(problem_[Operand::kQ].dtype) ? 0x1p-11 * std::sqrt(problem_.signature.head_dim) : 0;
  return score_error + 4 * DecodingError() + (problem_.signature.fast ? HalfUlp(DType::kBF16) : 0);
}

double AttentionSample::Noise(size_t output) const {
  if (written_[output] == Operand::kLse) return 2 * (kF32Slack + LseError()) / kUsualLse;
  return HalfUlp(problem_[written_[output]].dtype) + WeightError() + kF32Slack;
}

void AttentionSample::ExpectOutput(const Index& query, ExpectedRows& rows) const {
  const auto [b, h, i, column] = query;
  const auto [scores, lse] = definition_.SoftmaxAt(b, h, i);
  Sums sums(problem_.signature.value_dim);
  const double gain = definition_.Gain(b, h);
  const double error = 4 * WeightError();
  for (int64_t j = 0; j < std::ssize(scores); ++j) {
    if (std::isinf(scores[j]) || !definition_.Keeps(b, h, i, j)) continue;
    sums.Add(gain * std::exp(scores[j] - lse), error,
             inputs_.Row(Operand::kV, {b, h / problem_.group(), j}));
  }
  if (const double earlier = definition_.PrefixLse({b, h, i}); std::isfinite(earlier))
    sums.Add(gain * std::exp(earlier - lse), error, inputs_.Row(Operand::kPrefixOut, {b, h, i}));
  rows.push_back({PlaceOf(Operand::kOut), {b, h, i}, sums.values, sums.Errors(SlackAt(lse))});
  if (problem_[Operand::kLse])
    rows.push_back({PlaceOf(Operand::kLse), {b, h, i}, {lse}, {SlackAt(lse) + LseError()}});
}

void AttentionSample::ExpectGradients(bool of_key, const Index& row, ExpectedRows& rows) const {
  const auto [b, head, position, column] = row;
  Sums by_scores(problem_.signature.head_dim);
  Sums by_weights(problem_.signature.value_dim);
  const double weight_error = WeightError();
  const int64_t group = problem_.group();
  const int64_t terms = of_key ? group * inputs_.queries()[b] : inputs_.keys()[b];
  for (int64_t n = 0; n < terms; ++n) {
    const int64_t h = of_key ? head * group + n % group : head;
    const Index query = {b, h, of_key ? n / group : position};
    const Index key = {b, h / group, of_key ? position : n};
    const auto [score, slope] = definition_.ScoreAt(b, h, query[2], key[2]);
    if (score == -INFINITY) continue;
    const double lse = inputs_[Operand::kLse].At(query);
    const double weight = std::exp(score - lse);
    const double gain = definition_.Keeps(b, h, query[2], key[2]) ? definition_.Gain(b, h) : 0;
    const double gradient =
        weight * (gain * definition_.Dot(Operand::kDOut, query, Operand::kV, key) -
                  definition_.Delta(query));
    const double error = 4 * weight_error + SlackAt(lse);
    by_scores.Add(gradient * slope, error,
                  of_key ? inputs_.Row(Operand::kQ, query) : inputs_.Row(Operand::kK, key));
    if (of_key) by_weights.Add(weight * gain, error, inputs_.Row(Operand::kDOut, query));
  }
  const Index index = {b, head, position};
  rows.push_back({PlaceOf(of_key ? Operand::kDK : Operand::kDQ), index, by_scores.values,
                  by_scores.Errors(kF32Slack)});
  if (of_key)
    rows.push_back({PlaceOf(Operand::kDV), index, by_weights.values, by_weights.Errors(kF32Slack)});
}

std::vector<float> AttentionSample::TrueLses() const {
  const SampleTensor& tensor = inputs_[Operand::kLse];
  std::vector<float> lses(tensor.elements());
  ForSomeRowsOf(Operand::kLse, kEveryRow, [&](const Index& query) {
    lses[tensor.OffsetOf(query)] = definition_.SoftmaxAt(query[0], query[1], query[2]).lse;
  });
  return lses;
}

void AttentionSample::LearnLses(Workbench& bench,
                                const std::function<void(const KernelArgs&)>& launch_forward) {
  if (problem_.queries == 0) return;
  // The backward pass goes on reading the made-up output, which the host knows.
  const SampleTensor spare(inputs_[Operand::kOut].form(), bench);
  AttentionKernelArgs args = inputs_.args();
  args.tensors[Operand::kOut] = spare.arg();
  launch_forward(args);
  SampleTensor& tensor = inputs_[Operand::kLse];
  std::vector<float> lses(tensor.elements());
  std::memcpy(lses.data(), tensor.Download().data(), lses.size() * sizeof(float));
  tensor.FillWith(std::move(lses));
}

}  // namespace jitattn
