// MFMA and WMMA: D (M x M) = A (M x K) B (K x M) + C, whatever EXEC holds.
//
// The lanes form groups of M. Lane l has row l % M of A and column l % M of B and of D. Each group
// has a share of the K of A and B, except on RDNA3, where both groups must have all of it. The
// registers of D hold runs of adjacent rows, and the groups take turns:
//
//   CDNA    runs of 4   section 7.1 of each guide
//   RDNA3   runs of 1   section 7.9
//   RDNA4   runs of 8   section 7.12.2
//
// A and B order their K alike, so how a share is chosen shows only in the rounding.

#include <cmath>
#include <format>

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

constexpr int kMostElements = 2048;  // Of A or B.

// How one side's codes become floats. What is not inlined into an Operation gets no AVX2.
class Side {
 public:
  Side(std::string_view name, const Operand& operand, FloatFormat format, const Chip& chip)
      : name_(name),
        operand_(operand),
        format_(format),
        bits_(1 + format.exponent_bits + format.fraction_bits),
        flushes_(chip.cdna == 2),
        is_repeated_(chip.rdna == 3) {
    if (bits_ != 8) return;
    for (uint32_t code = 0; code < 256; ++code) bytes_.push_back(DecodeFloat(code, format));
  }

  // As [k][l % M].
  template <int kSide, int kLanes>
  [[gnu::always_inline]] void Read(Wave& wave, int depth, float* __restrict values) const {
    if (is_repeated_) CheckRepetition(wave);
    const int groups = is_repeated_ ? 1 : kLanes / kSide;
    const int share = depth / groups;
    for (int element = 0; element < share; ++element) {
      std::array<float, kLanes> decoded;
      Decode<kLanes>(wave.Vector(operand_.first + element * bits_ / 32), element * bits_ % 32,
                     decoded);
      for (int group = 0; group < groups; ++group) {
        std::copy_n(&decoded[group * kSide], kSide, &values[(group * share + element) * kSide]);
      }
    }
  }

 private:
  void CheckRepetition(Wave& wave) const {
    for (int i = 0; i < operand_.count; ++i) {
      const Row& words = wave.Vector(operand_.first + i);
      if (std::equal(&words[0], &words[16], &words[16])) continue;
      const int lane = std::mismatch(&words[0], &words[16], &words[16]).first - words.data();
      throw Fault(FaultKind::kIllegalOperand, lane,
                  std::format("lanes {} and {} differ in register {} of {}, which RDNA3 needs "
                              "in both halves of the wave",
                              lane, lane + 16, i, name_));
    }
  }

  template <int kLanes>
  [[gnu::always_inline]] void Decode(const Row& words, int shift,
                                     std::array<float, kLanes>& values) const {
    if (bits_ == 32) {
      std::memcpy(&values, &words, sizeof values);
    } else if (bits_ == 8) {
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = bytes_[words[lane] >> shift & 0xff];
    } else {
      const bool is_half = format_.exponent_bits == kFloat16.exponent_bits;
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint16_t stored = words[lane] >> shift;
        const uint16_t code = flushes_ ? FlushSubnormal(stored, format_) : stored;
        values[lane] = is_half ? Float16ToFloat(code) : Bfloat16ToFloat(code);
      }
    }
  }

  std::string_view name_;
  Operand operand_;
  FloatFormat format_;
  int bits_;
  bool flushes_;
  bool is_repeated_;
  std::vector<float> bytes_;
};

// One row of D. A product of narrow floats is exact in f32, so only f32 needs to be fused.
template <int kSide, bool kIsFused>
[[gnu::always_inline]] inline void AddProducts(const float* row, const float* columns, int depth,
                                               uint32_t* sums) {
  std::array<float, kSide> line;
  std::memcpy(&line, sums, sizeof line);
  for (int k = 0; k < depth; ++k) {
    const float factor = row[k * kSide];
    for (int j = 0; j < kSide; ++j) {
      const float other = columns[k * kSide + j];
      line[j] = kIsFused ? std::fma(factor, other, line[j]) : line[j] + factor * other;
    }
  }
  std::memcpy(sums, &line, sizeof line);
}

template <int kSide, int kLanes = kMostLanes, bool kIsFused = false>
Instruction Multiply(Statement& statement, const Chip& chip, int depth, FloatFormat left,
                     FloatFormat right) {
  constexpr int kGroups = kLanes / kSide;
  constexpr int kSums = kSide / kGroups;
  statement.ExpectOperands(4);
  const std::vector<Operand>& operands = statement.operands;
  const int run = chip.cdna > 0 ? 4 : chip.rdna == 3 ? 1 : 8;
  std::array<int, kSide> row_at;
  for (int i = 0; i < kSide; ++i) {
    const int sum = i / kGroups;
    row_at[i] = (sum / run * kGroups + i % kGroups) * run + sum % run;
  }
  return {[a = Side("A", operands[1], left, chip), b = Side("B", operands[2], right, chip),
           c = operands[3], d = operands[0].first, depth, row_at](Wave& wave) {
            std::array<float, kMostElements> rows;
            std::array<float, kMostElements> columns;
            a.template Read<kSide, kLanes>(wave, depth, rows.data());
            b.template Read<kSide, kLanes>(wave, depth, columns.data());
            std::array<Row, kSums> sums;
            for (int i = 0; i < kSums; ++i) {
              if (c.is_vector()) {
                sums[i] = wave.Vector(c.first + i);
              } else {
                sums[i].fill(c.Bits(32));
              }
              for (int group = 0; group < kGroups; ++group) {
                AddProducts<kSide, kIsFused>(&rows[row_at[i * kGroups + group]], columns.data(),
                                             depth, &sums[i][group * kSide]);
              }
            }
            std::ranges::copy(sums, &wave.Vector(d));
          },
          "matrix"};
}

// Of a name such as "fp8_bf8".
template <int kSide, int kLanes>
void AddFp8Pairs(Decoders& decoders, const std::string& prefix, int depth) {
  for (const std::string_view types : {"fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8"}) {
    decoders[std::format("{}_{}", prefix, types)] = [=](Statement& statement, const Chip& chip) {
      return Multiply<kSide, kLanes>(statement, chip, depth, types[0] == 'f' ? chip.fp8 : chip.bf8,
                                     types[4] == 'f' ? chip.fp8 : chip.bf8);
    };
  }
}

void AddWmma(Decoders& decoders) {
  for (const auto& [type, format] : {std::pair{"f16", kFloat16}, {"bf16", kBfloat16}}) {
    decoders[std::format("v_wmma_f32_16x16x16_{}", type)] = [format](Statement& statement,
                                                                     const Chip& chip) {
      return Multiply<16, 32>(statement, chip, 16, format, format);
    };
  }
  AddFp8Pairs<16, 32>(decoders, "v_wmma_f32_16x16x16", 16);
}

template <int kSide>
void AddShapes(Decoders& decoders) {
  constexpr int kGroups = kMostLanes / kSide;
  const auto name = [](int depth, std::string_view types) {
    return std::format("v_mfma_f32_{0}x{0}x{1}{2}", kSide, depth, types);
  };
  struct Wide {
    std::string_view types;
    int share;
    FloatFormat format;
  };
  for (const Wide& wide : {Wide{"f16", 4, kFloat16},
                           {"bf16_1k", 4, kBfloat16},
                           {"_f16", 4, kFloat16},
                           {"_bf16", 4, kBfloat16},
                           {"_f16", 8, kFloat16},
                           {"_bf16", 8, kBfloat16}}) {
    decoders[name(kGroups * wide.share, wide.types)] = [wide](Statement& statement,
                                                              const Chip& chip) {
      return Multiply<kSide>(statement, chip, kGroups * wide.share, wide.format, wide.format);
    };
  }
  decoders[name(kGroups, "f32")] =
      decoders[name(kGroups, "_f32")] = [](Statement& statement, const Chip& chip) {
        return Multiply<kSide, kMostLanes, true>(statement, chip, kGroups, kFloat32, kFloat32);
      };
  AddFp8Pairs<kSide, kMostLanes>(decoders, name(8 * kGroups, ""), 8 * kGroups);
  decoders[name(32 * kGroups, "_f8f6f4")] = [](Statement& statement, const Chip& chip) {
    const auto format = [&](const std::string& modifier) {
      const int64_t code = statement.TakeInteger(modifier);
      if (code > 1) statement.Refuse("only the 8-bit formats are simulated");
      return code == 0 ? chip.fp8 : chip.bf8;
    };
    return Multiply<kSide>(statement, chip, 32 * kGroups, format("cbsz"), format("blgp"));
  };
}

}  // namespace

void AddMatrix(Decoders& decoders) {
  AddShapes<16>(decoders);
  AddShapes<32>(decoders);
  AddWmma(decoders);
}

}  // namespace jitattn::sim::gcn
