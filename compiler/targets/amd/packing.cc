#include "compiler/targets/amd/packing.h"

#include "compiler/tile/convert.h"
#include "support/text.h"

namespace jitattn::amd {
namespace {

using tile::Expr;
using tile::Registers;
using tile::Scalar;

const char* FormatName(const Chip& chip, DType dtype) { return dtype == chip.e4m3 ? "fp8" : "bf8"; }

Expr UnpackNativePair(const Chip& chip, const Expr& word, DType dtype, bool upper) {
  constexpr tile::Type kPair{Scalar::kF32, 2};
  const char* format = FormatName(chip, dtype);
  if (chip.cdna < 4) {
    return gcn::Call(Format("cvt.pk.f32.{}", format), kPair, {word, tile::Bool(upper)});
  }
  return gcn::Call(Format("cvt.scalef32.pk.f32.{}", format), kPair,
                   {word, 1.0F, tile::Bool(upper)});
}

Expr PackNativeFp8(const Chip& chip, std::span<const Expr> values, DType dtype, Values kind) {
  const float limit = Info(dtype).largest;
  // The instruction turns an overflow into NaN. These two let NaN through.
  const auto clamped = [&](int i) {
    return kind == Values::kTame ? values[i] : Max(-limit, Min(limit, values[i]));
  };
  const char* format = FormatName(chip, dtype);
  // The first keeps the upper half of the word, and the second overwrites that.
  Expr word = Bitcast(values[0], tile::kI32);
  for (const int i : {0, 2}) {
    const Expr upper = tile::Bool(i == 2);
    if (chip.cdna < 4) {
      word = gcn::Call(Format("cvt.pk.{}.f32", format), tile::kI32,
                       {clamped(i), clamped(i + 1), word, upper});
    } else {
      constexpr tile::Type kHalves{Scalar::kI16, 2};
      word = Bitcast(gcn::Call(Format("cvt.scalef32.pk.{}.f32", format), kHalves,
                               {Bitcast(word, kHalves), clamped(i), clamped(i + 1), 1.0F, upper}),
                     tile::kI32);
    }
  }
  return word;
}

Expr PackWord(const Chip& chip, std::span<const Expr> values, DType dtype, Values kind) {
  if (dtype == DType::kF32) return Bitcast(values[0], tile::kI32);
  if (chip.IsNativeFp8(dtype)) return PackNativeFp8(chip, values, dtype, kind);
  if (dtype == DType::kF16 || (dtype == DType::kBF16 && chip.cdna >= 4)) {
    return Bitcast(Cast(gcn::Joined(values), dtype == DType::kF16 ? Scalar::kF16 : Scalar::kBF16),
                   tile::kI32);
  }
  if (dtype == DType::kBF16 && kind == Values::kTame) {
    const auto rounded = [&](int i) { return Bitcast(values[i], tile::kI32) + 0x8000; };
    return gcn::PermuteBytes(rounded(0), rounded(1), {2, 3, 6, 7});
  }
  Expr word = 0;
  for (int i = 0; i < std::ssize(values); ++i) {
    word = word | ZeroExtend(NarrowByBits(values[i], dtype), Scalar::kI32) << 8 * SizeOf(dtype) * i;
  }
  return word;
}

}  // namespace

Registers Pack(const Chip& chip, std::span<const Expr> values, DType dtype, Values kind) {
  const size_t in_a_word = gcn::kWordBytes / SizeOf(dtype);
  Registers words;
  for (size_t i = 0; i < values.size(); i += in_a_word) {
    words.push_back(PackWord(chip, values.subspan(i, in_a_word), dtype, kind));
  }
  return words;
}

Registers Unpack(const Chip& chip, std::span<const Expr> words, DType dtype) {
  Registers values;
  for (const Expr& word : words) {
    if (chip.IsNativeFp8(dtype)) {
      for (const bool upper : {false, true}) {
        const Expr pair = UnpackNativePair(chip, word, dtype, upper);
        values.insert(values.end(), {Lane(pair, 0), Lane(pair, 1)});
      }
      continue;
    }
    for (int shift = 0; shift < 32; shift += 8 * SizeOf(dtype)) {
      values.push_back(WidenByBits(Cast(word >> shift, tile::StorageOf(dtype)), dtype));
    }
  }
  return values;
}

Registers Repack(const Chip& chip, const Registers& words, DType from, DType to) {
  return from == to ? words : Pack(chip, Unpack(chip, words, from), to, Values::kTame);
}

}  // namespace jitattn::amd
