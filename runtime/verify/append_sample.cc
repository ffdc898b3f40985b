#include "runtime/verify/append_sample.h"

#include "runtime/verify/error_bounds.h"

namespace jitattn {
namespace {

using enum appended::Tensor;
using appended::kTensors;

// How far an element may be from its value, as a share of its row's largest.
double CoarsestStep(DType dtype) {
  if (dtype == DType::kI8) return 1 / Info(dtype).largest;
  const BlockFormat& format = Info(dtype).block;
  // The widest gap between levels is a fifth of the lowest, and the scale is then fitted.
  if (format.levels) return 0.3;
  return IsBlockFormat(dtype) ? 2.2 / (1 << format.code_bits) : 0;
}

}  // namespace

AppendSample::AppendSample(const Append& problem, Workbench& bench)
    : Sample(problem, AppendKernelArgs()) {
  const AppendSignature& signature = problem_.signature;
  // A ragged batch is one sequence.
  if (signature.Has(kOffsets)) {
    auto& own = std::get<Append>(any_problem_);
    own.rows *= std::exchange(own.batch, 1);
  }
  auto& args = std::get<AppendKernelArgs>(any_args_);
  args.batch = args.pages = problem_.batch;
  args.page_size = Divisor(problem_.rows);
  args.capacity = args.positions = args.page_size.value;
  for (int i = 0; i < std::ssize(kTensors); ++i) {
    if (!signature.Has(i)) continue;
    const DType dtype = signature.dtypes[i];
    const Index extents = Extents(problem_, args, i);
    const bool has_rows = signature.contiguous || IsBlockFormat(dtype);
    SampleTensor& tensor = tensors_[i].emplace(
        SampleTensor::Form{
            kTensors[i].name, dtype, extents,
            PackedStrides(extents, has_rows ? LayoutClass::kRows : LayoutClass::kStrided),
            signature.aligned},
        bench);
    args.tensors[i] = tensor.arg();
    int64_t entry = 0;
    if (kTensors[i].written) {
      written_.push_back(i);
      outputs_.push_back(&tensor);
    } else if (kTensors[i].holds == OperandInfo::Holds::kIndices) {
      tensor.Fill([&](int64_t at) {
        return &(entry = i == kPageTable ? PageOf(at) : i == kOffsets ? at * problem_.rows : 0);
      });
    } else {
      tensor.FillAtRandom(
          i, [&](double unit) { return i <= kV ? TypicalValue(dtype, unit) : 0.5 + unit / 2; });
    }
  }
}

int64_t AppendSample::PageOf(int64_t sequence) const {
  return problem_.signature.Has(kPageTable) ? problem_.batch - 1 - sequence : sequence;
}

int64_t AppendSample::WorkOfARow() const {
  return problem_.signature.head_dim + problem_.signature.value_dim;
}

std::vector<double> AppendSample::Unrounded(const appended::Side& side, const Index& row) const {
  const AppendSignature& signature = problem_.signature;
  const std::span<const float> given = tensors_[side.source]->Row(row);
  std::vector<double> values(given.begin(), given.end());
  const int half = side.source == kK ? signature.rotary_dim / 2 : 0;
  for (int i = 0; i < half; ++i) {
    const auto [a, b] =
        signature.interleaved ? std::pair(2 * i, 2 * i + 1) : std::pair(i, i + half);
    const double cosine = tensors_[kCos]->At({0, 0, row[2], i});
    const double sine = tensors_[kSin]->At({0, 0, row[2], i});
    values[a] = given[a] * cosine - given[b] * sine;
    values[b] = given[a] * sine + given[b] * cosine;
  }
  if (signature.Has(side.scale)) {
    for (double& value : values) value /= tensors_[side.scale]->At({row[0], row[1]});
  }
  return values;
}

void AppendSample::Expect(int64_t count, ExpectedRows& rows) const {
  ForSomeRows(count, outputs_[0]->form().shape, [&](const Index& index) {
    for (size_t output = 0; output < outputs_.size(); ++output) ExpectAt(output, index, rows);
  });
}

void AppendSample::ExpectAt(size_t output, const Index& index, ExpectedRows& rows) const {
  const AppendSignature& signature = problem_.signature;
  const int tensor = written_[output];
  const appended::Side& side =
      appended::kSides[tensor == kKPages || tensor == kKTokenScales ? 0 : 1];
  const Index row = {index[0], index[1], index[2]};
  std::vector<double> values = Unrounded(side, {PageOf(row[0]), row[1], row[2]});
  double largest = std::abs(std::ranges::max(values, {}, [](double x) { return std::abs(x); }));
  const DType dtype = signature.dtypes[side.pages];
  double share = kF32Slack + CoarsestStep(dtype);
  if (signature.Has(side.token_scales) && largest > 0) {
    const double scale = largest / std::max(Info(dtype).largest, 1.0F);
    // A subnormal scale in f16 is rounded up.
    const double raised = signature.dtypes[side.token_scales] == DType::kF16 ? 0x1p-24 : 0;
    if (tensor == side.token_scales)
      return rows.push_back({output, row, {scale}, {kF32Slack * scale + raised}});
    share += raised / scale;
    for (double& value : values) value /= scale;
    largest /= scale;
    share += 2 * HalfUlp(signature.dtypes[side.token_scales]);
  } else if (tensor == side.token_scales) {
    values = {0};
  }
  rows.push_back({output, row, values, std::vector(values.size(), share * largest)});
}

}  // namespace jitattn
