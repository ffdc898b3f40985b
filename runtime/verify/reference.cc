#include "runtime/verify/reference.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "runtime/verify/error_bounds.h"
#include "support/text.h"

namespace jitattn {
namespace {

std::string RowName(const SampleTensor::Form& output, const Index& index) {
  return Format("{}[{}, {}, {}]", output.name, index[0], index[1], index[2]);
}

}  // namespace

Reference::Reference(const Sample& sample, int64_t rows) : sample_(sample), every_row_(false) {
  sample.Expect(rows, rows_);
}

void Reference::AddDisputedRows(const Outputs& one, const Outputs& other) {
  constexpr size_t kMostRows = 4;
  for (size_t output = 0; output < sample_.outputs().size(); ++output) {
    const double floor = FormOf(output).logarithms ? kUsualLse : 0;
    const double least = 1.5 * sample_.Noise(output);
    for (const auto& row : one.Compare(other, output, floor, least, kMostRows))
      sample_.ExpectAt(output, row.index, rows_);
  }
}

void Reference::Adopt(Outputs outputs) {
  for (ExpectedRow& row : rows_) {
    std::vector<float> values(row.values.size());
    outputs.Read(row.output, row.index, values);
    row.values.assign(values.begin(), values.end());
  }
  adopted_ = std::move(outputs);
}

std::optional<std::string> Reference::WhyWrong(const Outputs& got) const {
  if (const auto output = got.FindPoison(); output && !(adopted_ && adopted_->FindPoison()))
    return Format("part of {} is unwritten or NaN", *output);
  if (adopted_) return WhyUnlikeAdopted(got);
  for (const ExpectedRow& row : rows_) {
    if (auto why = WhyOff(row, got)) return why;
  }
  return std::nullopt;
}

std::optional<std::string> Reference::WhyOff(const ExpectedRow& row, const Outputs& got) const {
  // Over this many columns the errors average out, and a row may have half of what each may.
  constexpr size_t kLongRow = 16;
  const DType dtype = FormOf(row.output).dtype;
  const double half_ulp = HalfUlp(dtype);
  const double least_normal = std::ldexp(1.0, 1 - Info(dtype).exponent_bias);
  std::vector<float> values(row.values.size());
  got.Read(row.output, row.index, values);
  double distances = 0;
  double limits = 0;
  double sizes = 0;
  for (size_t c = 0; c < values.size(); ++c) {
    const double expected = row.values[c];
    const double distance = Distance(values[c], expected);
    const double rounding = half_ulp * std::max(std::abs(expected) + row.errors[c], least_normal);
    if (distance != 0 && (std::isinf(distance) || distance > row.errors[c] + rounding)) {
      Index index = row.index;
      index[3] += c;
      return Format("{}[{}] is {}, not {}", FormOf(row.output).name, absl::StrJoin(index, ", "),
                    values[c], expected);
    }
    distances += distance * distance;
    limits += std::pow(row.errors[c] / 2 + rounding, 2);
    sizes += expected * expected;
  }
  // Coarse inputs may all lie between a quantised format's levels.
  if (values.size() < kLongRow || IsQuantised(dtype) || !(distances > limits)) return std::nullopt;
  return Format("the relative error of {} is {:.2g}, not at most {:.2g}",
                RowName(FormOf(row.output), row.index), std::sqrt(distances / sizes),
                std::sqrt(limits / sizes));
}

std::optional<std::string> Reference::WhyUnlikeAdopted(const Outputs& got) const {
  for (size_t output = 0; output < sample_.outputs().size(); ++output) {
    // A short row's terms may cancel, and leave their errors behind.
    const double floor = FormOf(output).logarithms ? kUsualLse : adopted_->LargestMagnitude(output);
    const double limit = 4 * sample_.Noise(output);
    const auto worst = got.Compare(*adopted_, output, floor, limit, 1);
    if (worst.empty()) continue;
    return Format("{} differs from the unit routine's by {:.2g} of its size, not at most {:.2g}",
                  RowName(FormOf(output), worst[0].index), worst[0].error, limit);
  }
  return std::nullopt;
}

Accuracy Reference::Measure(const Outputs& got) const {
  std::vector<std::pair<double, double>> pairs;
  double got_sum = 0;
  double value_sum = 0;
  for (const ExpectedRow& row : rows_) {
    if (FormOf(row.output).logarithms) continue;
    std::vector<float> values(row.values.size());
    got.Read(row.output, row.index, values);
    for (size_t c = 0; c < values.size(); ++c) {
      pairs.emplace_back(values[c], row.values[c]);
      got_sum += values[c];
      value_sum += row.values[c];
    }
  }
  if (!std::isfinite(got_sum)) return {NAN, NAN};
  double largest = 0;
  double products = 0;
  double got_squares = 0;
  double value_squares = 0;
  for (const auto [found, value] : pairs) {
    largest = std::max(largest, std::abs(found - value));
    const double got_part = found - got_sum / pairs.size();
    const double value_part = value - value_sum / pairs.size();
    products += got_part * value_part;
    got_squares += got_part * got_part;
    value_squares += value_part * value_part;
  }
  return {largest, products / std::sqrt(got_squares * value_squares)};
}

}  // namespace jitattn
