#include "integrations/onnxruntime/rows.h"

#include <bit>
#include <cmath>
#include <cstring>

// Without F16C, each conversion of an f16 is a call.
#define FOR_EACH_CPU __attribute__((target_clones("arch=x86-64-v3", "default")))

namespace jitattn::ort {
namespace {

struct Bf16 {
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename T>
T Round(float value) {
  if constexpr (std::same_as<T, Bf16>) {
    const auto word = std::bit_cast<uint32_t>(value);
    return {uint16_t(std::isnan(value) ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16)};
  } else {
    return T(value);
  }
}

template <typename T>
[[gnu::always_inline]] inline void AddRowOf(const void* row, const void* bias, int64_t columns,
                                            void* result) {
  const auto *x = static_cast<const T*>(row), *y = static_cast<const T*>(bias);
  auto* __restrict sum = static_cast<T*>(result);
  for (int64_t i = 0; i < columns; ++i) sum[i] = Round<T>(float(x[i]) + float(y[i]));
}

FOR_EACH_CPU void AddRow(ElementType type, const void* row, const void* bias, int64_t columns,
                         void* result) {
  if (type == kF32) AddRowOf<float>(row, bias, columns, result);
  if (type == kF16) AddRowOf<_Float16>(row, bias, columns, result);
  if (type == kBf16) AddRowOf<Bf16>(row, bias, columns, result);
}

template <typename T>
[[gnu::always_inline]] inline void RotateRowOf(const void* row, const Rotary& rotary,
                                               int64_t position, void* result) {
  const int64_t pairs = rotary.cos[1];
  const T* x = static_cast<const T*>(row);
  const T* cos = rotary.cos.data<T>() + position * pairs;
  const T* sin = rotary.sin.data<T>() + position * pairs;
  auto* __restrict turned = static_cast<T*>(result);
  const auto turn = [&](int64_t pair, int64_t i, int64_t j) {
    const float c = float(cos[pair]), s = float(sin[pair]), a = float(x[i]), b = float(x[j]);
    turned[i] = Round<T>(a * c - b * s);
    turned[j] = Round<T>(b * c + a * s);
  };
  if (rotary.interleaved) {
    for (int64_t pair = 0; pair < pairs; ++pair) turn(pair, 2 * pair, 2 * pair + 1);
  } else {
    for (int64_t pair = 0; pair < pairs; ++pair) turn(pair, pair, pair + pairs);
  }
}

FOR_EACH_CPU void RotateRow(ElementType type, const void* row, const Rotary& rotary,
                            int64_t position, void* result) {
  if (type == kF32) RotateRowOf<float>(row, rotary, position, result);
  if (type == kF16) RotateRowOf<_Float16>(row, rotary, position, result);
  if (type == kBf16) RotateRowOf<Bf16>(row, rotary, position, result);
}

// Calls write(batch, head, token, row) for each row of a new tensor like this one.
template <typename Write>
Tensor MapRows(Run& run, const Tensor& heads, Write write) {
  const Tensor result =
      run.Scratch(heads.name(), heads.type(), {heads[0], heads[1], heads[2], heads[3]});
  ForSpans(run, result, [&](int64_t batch, int64_t head, int64_t first, int64_t count) {
    for (int64_t token = first; token < first + count; ++token) {
      write(batch, head, token, result.Row(batch, head, token));
    }
  });
  return result;
}

}  // namespace

Tensor AddBias(Run& run, const Tensor& heads, const Tensor& bias) {
  return MapRows(run, heads, [&](int64_t batch, int64_t head, int64_t token, char* row) {
    AddRow(heads.type(), heads.Row(batch, head, token), bias.data() + head * heads.row_bytes(),
           heads[kColumns], row);
  });
}

Tensor Rotate(Run& run, const Tensor& heads, const Rotary& rotary) {
  const Tensor& cos = rotary.cos;
  Require(cos.rank() == 2 && 2 * cos[1] <= heads[kColumns], cos,
          ", but must be a matrix with at most half the head size as its columns");
  Require(rotary.sin.rank() == 2 && rotary.sin[1] == cos[1], rotary.sin, ", while ", cos);
  const int64_t known = std::min(cos[0], rotary.sin[0]);
  for (const int64_t position : rotary.positions) {
    Require(position >= 0 && position < known, "position ", position, " is not among the ", known,
            " rows of the rotary caches");
  }
  const int64_t turned = 2 * cos[1] * BytesOf(heads.type());
  return MapRows(run, heads, [&](int64_t batch, int64_t head, int64_t token, char* row) {
    const char* from = heads.Row(batch, head, token);
    RotateRow(heads.type(), from, rotary, rotary.positions[batch * heads[kTokens] + token], row);
    std::memcpy(row + turned, from + turned, heads.row_bytes() - turned);
  });
}

}  // namespace jitattn::ort
