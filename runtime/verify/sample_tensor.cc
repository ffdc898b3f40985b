#include "runtime/verify/sample_tensor.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "ir/term/elements.h"
#include "support/interruption.h"

namespace jitattn {
namespace {

constexpr int kPaletteBits = 10;
constexpr int64_t kChunk = 1 << 18;

size_t PaletteIndex(int64_t offset) {
  uint64_t hash = (offset + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 32)) * 0xd6e8feb86659fd93;
  return hash >> (64 - kPaletteBits);
}

}  // namespace

double TypicalValue(DType dtype, double unit) {
  if (dtype == DType::kBool) return unit < 0.8 ? 1 : 0;
  if (dtype == DType::kI8) return std::round(254 * unit - 127);
  return IsFloat(dtype) ? 4 * unit - 2 : 4 * unit;
}

Index PackedStrides(const Index& extents, LayoutClass layout) {
  const auto [batch, heads, rows, columns] = extents;
  if (HasContiguousRows(layout)) return {heads * rows * columns, rows * columns, columns, 1};
  return {heads * rows * columns, rows * columns, 1, rows};
}

SampleTensor::SampleTensor(Form form, Workbench& bench) : form_(std::move(form)), bench_(bench) {
  if (std::ranges::count(form_.extents, 0) == 0) {
    elements_ = 1;
    for (int dim = 0; dim < 4; ++dim) elements_ += (form_.extents[dim] - 1) * form_.strides[dim];
  }
  const int size = SizeOf(form_.dtype);
  const int least_alignment = IsBlockFormat(form_.dtype) ? 2 : size;
  memory_ = bench.Allocate(elements_ * size + least_alignment);
  data_ = static_cast<char*>(memory_.get()) + (form_.aligned ? 0 : least_alignment);
}

int64_t SampleTensor::OffsetOf(const Index& index) const {
  const Index stored = form_.place ? form_.place(index) : index;
  return std::inner_product(stored.begin(), stored.end(), form_.strides.begin(), int64_t{0});
}

TensorArg SampleTensor::From(const Index& index) const {
  return {data_ + OffsetOf(index) * SizeOf(form_.dtype), form_.strides};
}

void SampleTensor::MakeBlocks(int seed) {
  const BlockFormat& format = Info(form_.dtype).block;
  const int levels = format.levels ? 256 : 1 << format.code_bits;
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> modest(0.5, 1);
  for (int i = 0; i < 1 << kPaletteBits; ++i) {
    const double scale = (i % 2 == 0 ? 4.0 : -4.0) / levels * modest(random);
    std::string block = Encode(DType::kF16, scale);
    if (format.has_minimum) block += Encode(DType::kF16, -scale * levels / 2 * modest(random));
    while (std::ssize(block) < format.bytes()) block += static_cast<char>(random());
    palette_ += block;
    std::ranges::copy(DecodeBlock(form_.dtype, block.data()), std::back_inserter(decoded_));
  }
}

void SampleTensor::FillAtRandom(int seed, const std::function<double(double)>& value) {
  if (IsBlockFormat(form_.dtype)) MakeBlocks(seed);
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> uniform;
  const auto add = [&](double number) {
    const std::string element = Encode(form_.dtype, number);
    palette_ += element;
    decoded_.push_back(Decode(form_.dtype, element.data()));
  };
  while (decoded_.size() < 1 << kPaletteBits) add(value(uniform(random)));
  for (const double constant : constants_) add(constant);
  Fill([&](int64_t offset) { return StoredAt(offset); });
}

void SampleTensor::MixIn(std::vector<double> constants, std::function<int(int64_t)> choose) {
  constants_ = std::move(constants);
  choose_ = std::move(choose);
}

size_t SampleTensor::PlaceInPalette(int64_t offset) const {
  const int constant = choose_ ? choose_(offset) : -1;
  return constant < 0 ? PaletteIndex(offset) : (1 << kPaletteBits) + constant;
}

void SampleTensor::FillWith(std::vector<float> values) {
  given_ = std::move(values);
  Fill([&](int64_t offset) { return &given_[offset]; });
}

void SampleTensor::Fill(const std::function<const void*(int64_t)>& element) const {
  const int size = SizeOf(form_.dtype);
  std::string chunk(std::min(elements_, kChunk) * size, '\0');
  for (int64_t start = 0; start < elements_; start += kChunk) {
    Checkpoint();
    const int64_t count = std::min(kChunk, elements_ - start);
    for (int64_t i = 0; i < count; ++i) std::memcpy(&chunk[i * size], element(start + i), size);
    bench_.Upload(data_ + start * size, chunk.data(), count * size);
  }
}

void SampleTensor::Poison() const {
  // In a block format, that makes each scale NaN.
  std::string chunk = IsQuantised(form_.dtype) ? "\xff" : Encode(form_.dtype, NAN);
  const size_t bytes = elements_ * chunk.size();
  const size_t most = std::min(bytes, kChunk * chunk.size());
  while (chunk.size() < most) chunk += chunk;
  for (size_t at = 0; at < bytes; at += chunk.size())
    bench_.Upload(data_ + at, chunk.data(), std::min(chunk.size(), bytes - at));
}

const void* SampleTensor::StoredAt(int64_t offset) const {
  if (!IsBlockFormat(form_.dtype)) return &palette_[PlaceInPalette(offset) * SizeOf(form_.dtype)];
  const int bytes = Info(form_.dtype).block.bytes();
  return &palette_[PaletteIndex(offset / bytes) * bytes + offset % bytes];
}

double SampleTensor::At(const Index& index) const {
  const int64_t offset = OffsetOf(index);
  return given_.empty() ? decoded_[PlaceInPalette(offset)] : given_[offset];
}

std::span<const float> SampleTensor::Row(const Index& index, size_t count) const {
  constexpr size_t kKept = 4096;
  recent_.resize(kKept);
  Decoded& row = recent_[(index[2] + (index[1] + 3 * index[0]) * 1021) % kKept];
  if (row.index == index && row.values.size() == count) return row.values;
  row.index = index;
  row.values.resize(count);
  const int64_t offset = OffsetOf(index);
  const double scale = row_scales_ != nullptr ? row_scales_->At(index) : 1;
  const int64_t first_block =
      IsBlockFormat(form_.dtype) ? offset / Info(form_.dtype).block.bytes() : -1;
  for (size_t i = 0; i < count; ++i) {
    row.values[i] = first_block < 0
                        ? scale * decoded_[PlaceInPalette(offset + i * form_.strides[3])]
                        : decoded_[PaletteIndex(first_block + i / kBlockElements) * kBlockElements +
                                   i % kBlockElements];
  }
  return row.values;
}

std::string SampleTensor::Download() const {
  std::string bytes(elements_ * SizeOf(form_.dtype), '\0');
  if (!bytes.empty()) bench_.Download(bytes.data(), data_, bytes.size());
  return bytes;
}

}  // namespace jitattn
