#include "runtime/verify/outputs.h"

#include <absl/container/node_hash_map.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/term/elements.h"
#include "support/interruption.h"
#include "support/mutex.h"

namespace jitattn {
namespace {

// By its bits, each value of a dtype of one or two bytes.
const std::vector<float>& AllValues(DType dtype) {
  using Tables = absl::node_hash_map<DType, std::vector<float>>;
  static Mutex mutex;
  // Never destroyed: other threads may still be in a call at exit.
  static Tables* const known ABSL_PT_GUARDED_BY(mutex) = new Tables();
  const MutexLock lock(mutex);
  std::vector<float>& values = (*known)[dtype];
  for (uint32_t bits = values.size(); bits < 1U << 8 * SizeOf(dtype); ++bits)
    values.push_back(Decode(dtype, &bits));
  return values;
}

template <typename Stored, typename Convert>
void Gather(const char* first, int64_t stride, std::span<float> values, Convert convert) {
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, first + i * stride * sizeof stored, sizeof stored);
    values[i] = convert(stored);
  }
}

template <typename Visit>
void ForEachRow(const SampleTensor::Form& form, Visit visit) {
  for (int64_t b = 0; b < form.shape[0]; ++b) {
    for (int64_t head = 0; head < form.shape[1]; ++head) {
      Checkpoint();
      for (int64_t row = 0; row < form.RowsOf(b); ++row) visit(Index{b, head, row, 0});
    }
  }
}

}  // namespace

double Distance(double one, double other) {
  const double distance = std::abs(one - other);
  if (!std::isnan(distance)) return distance;
  return one == other || (std::isnan(one) && std::isnan(other)) ? 0 : INFINITY;
}

Outputs::Outputs(const Sample& sample) : sample_(&sample) {
  for (const SampleTensor* output : sample.outputs()) bytes_.push_back(output->Download());
}

void Outputs::Read(size_t output, const Index& index, std::span<float> values) const {
  const SampleTensor& tensor = *sample_->outputs()[output];
  const DType dtype = tensor.form().dtype;
  const char* first = bytes_.at(output).data() + tensor.OffsetOf(index) * SizeOf(dtype);
  const int64_t stride = tensor.form().strides[3];
  if (IsBlockFormat(dtype)) {
    for (size_t i = 0; i < values.size(); i += kBlockElements)
      std::ranges::copy(DecodeBlock(dtype, first + StoredWidth(dtype, i)), &values[i]);
    return;
  }
  if (dtype == DType::kF32) return Gather<float>(first, stride, values, std::identity());
  const auto look_up = [&all = AllValues(dtype)](size_t bits) { return all[bits]; };
  SizeOf(dtype) == 2 ? Gather<uint16_t>(first, stride, values, look_up)
                     : Gather<uint8_t>(first, stride, values, look_up);
}

std::optional<std::string_view> Outputs::FindPoison() const {
  for (size_t output = 0; output < bytes_.size(); ++output) {
    const std::string& bytes = bytes_[output];
    const SampleTensor::Form& form = sample_->outputs()[output]->form();
    if (IsQuantised(form.dtype)) continue;
    const std::string nan = Encode(form.dtype, NAN);
    for (size_t at = bytes.find(nan); at != std::string::npos; at = bytes.find(nan, at + 1)) {
      if (at % nan.size() == 0) return form.name;
    }
  }
  return std::nullopt;
}

std::optional<std::string_view> Outputs::FindDifference(const Outputs& other) const {
  for (size_t output = 0; output < bytes_.size(); ++output) {
    if (bytes_[output] != other.bytes_[output]) return sample_->outputs()[output]->form().name;
  }
  return std::nullopt;
}

double Outputs::LargestMagnitude(size_t output) const {
  const SampleTensor::Form& form = sample_->outputs()[output]->form();
  std::vector<float> row(sample_->outputs()[output]->columns());
  float largest = 0;
  ForEachRow(form, [&](const Index& index) {
    Read(output, index, row);
    for (const float value : row) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
  });
  return largest;
}

std::vector<Outputs::Disagreement> Outputs::Compare(const Outputs& other, size_t output,
                                                    double floor, double least,
                                                    size_t count) const {
  const SampleTensor::Form& form = sample_->outputs()[output]->form();
  std::vector<float> ours(sample_->outputs()[output]->columns());
  std::vector<float> theirs(ours.size());
  std::vector<Disagreement> worst;
  ForEachRow(form, [&](Index index) {
    Read(output, index, ours);
    other.Read(output, index, theirs);
    double differences = 0;
    double sizes = 0;
    double farthest = 0;
    for (size_t column = 0; column < ours.size(); ++column) {
      const double distance = Distance(ours[column], theirs[column]);
      differences += distance * distance;
      if (std::isfinite(theirs[column])) sizes += std::pow(theirs[column], 2);
      if (distance <= farthest) continue;
      farthest = distance;
      index[3] = column;
    }
    if (differences == 0) return;
    const double error = std::sqrt(differences) / (floor + std::sqrt(sizes));
    if (error <= least) return;
    worst.insert(std::ranges::upper_bound(worst, error, std::greater(), &Disagreement::error),
                 {index, error});
    if (worst.size() > count) worst.pop_back();
  });
  return worst;
}

}  // namespace jitattn
