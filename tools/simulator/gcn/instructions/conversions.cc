// Vector conversions to and from floats.

#include <algorithm>
#include <cmath>
#include <format>
#include <limits>

#include "tools/simulator/gcn/instructions/lanewise.h"

namespace jitattn::sim::gcn {
namespace {

template <typename T>
T Truncated(float x) {
  if (std::isnan(x)) return 0;
  return std::clamp<double>(x, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

u32 Pair(float low, float high, FloatFormat format, bool saturates = false) {
  const auto code = [&](float x) {
    return EncodeFloat(x, format, Rounding::kNearestEven, saturates && std::isfinite(x));
  };
  return code(low) | code(high) << (1 + format.exponent_bits + format.fraction_bits);
}

// Only a scale's exponent counts.
float PowerIn(float scale) { return std::bit_cast<float>(std::bit_cast<u32>(scale) & 0x7f800000); }

// Two f32, divided by a scale if there is one, into one half of the destination.
Instruction ToFp8(Statement& statement, FloatFormat format, bool is_scaled) {
  statement.keeps_other_half = true;
  return DecodeLanewise(
      statement, {std::vector(is_scaled ? 3 : 2, 32), 16, false, false, "convert"},
      [=](const Wave& wave, const Inputs& in, Outputs& out) {
        for (int lane = 0; lane < wave.lanes; ++lane) {
          const auto at = [&](int i) { return lanewise::Get<float>(in[i], lane); };
          const float scale = is_scaled ? PowerIn(at(2)) : 1;
          out[0][lane] = Pair(at(0) / scale, at(1) / scale, format, wave.saturates_conversions);
        }
      });
}

// One or two codes, times a scale if there is one, as f32 or as a pair of narrower floats.
Instruction FromFp8(Statement& statement, FloatFormat format, int count, bool is_scaled,
                    std::optional<FloatFormat> narrow = std::nullopt) {
  if (const int64_t byte = statement.TakeInteger("byte_sel"); byte != 0) {
    statement.modifiers["src0_sel"] = std::format("BYTE_{}", byte);
  }
  LaneShape shape{{count == 2 ? 16 : 32}, narrow ? 32 : 32 * count, false, false, "convert"};
  if (is_scaled) shape.widths.push_back(32);
  return DecodeLanewise(statement, shape, [=](const Wave& wave, const Inputs& in, Outputs& out) {
    for (int lane = 0; lane < wave.lanes; ++lane) {
      const float scale = is_scaled ? PowerIn(lanewise::Get<float>(in[1], lane)) : 1;
      const auto value = [&](int i) {
        return static_cast<float>(DecodeFloat((*in[0])[lane] >> 8 * i & 0xff, format)) * scale;
      };
      if (narrow) {
        out[0][lane] = Pair(value(0), value(1), *narrow);
        continue;
      }
      for (int i = 0; i < count; ++i) out[i][lane] = std::bit_cast<u32>(value(i));
    }
  });
}

void AddFp8(Decoders& decoders, const std::string& name, FloatFormat Chip::* format) {
  decoders["v_cvt_pk_" + name + "_f32"] = [=](Statement& statement, const Chip& chip) {
    return ToFp8(statement, chip.*format, false);
  };
  decoders["v_cvt_scalef32_pk_" + name + "_f32"] = [=](Statement& statement, const Chip& chip) {
    return ToFp8(statement, chip.*format, true);
  };
  decoders["v_cvt_f32_" + name] = [=](Statement& statement, const Chip& chip) {
    return FromFp8(statement, chip.*format, 1, false);
  };
  decoders["v_cvt_pk_f32_" + name] = [=](Statement& statement, const Chip& chip) {
    return FromFp8(statement, chip.*format, 2, false);
  };
  decoders["v_cvt_scalef32_pk_f32_" + name] = [=](Statement& statement, const Chip& chip) {
    return FromFp8(statement, chip.*format, 2, true);
  };
  for (const auto& [type, narrow] : {std::pair{"f16", kFloat16}, {"bf16", kBfloat16}}) {
    decoders[std::format("v_cvt_scalef32_pk_{}_{}", type, name)] = [=](Statement& statement,
                                                                       const Chip& chip) {
      return FromFp8(statement, chip.*format, 2, true, narrow);
    };
  }
}

}  // namespace

void AddConversions(Decoders& decoders) {
  const Family add{decoders, "convert"};
  add("cvt_f32_i32", [](i32 a) -> float { return a; });
  add("cvt_f32_u32", [](u32 a) -> float { return a; });
  add("cvt_i32_f32", [](float a) { return Truncated<i32>(a); });
  add("cvt_u32_f32", [](float a) { return Truncated<u32>(a); });
  add("cvt_f32_f64", [](double a) -> float { return a; });
  add("cvt_f32_f16", [](Half a) { return Float16ToFloat(a.bits); });
  add("cvt_f16_f32", [](float a) -> u16 { return EncodeFloat(a, kFloat16); });
  add("cvt_f32_bf16", [](u16 a) { return Bfloat16ToFloat(a); });
  add("cvt_f16_i16", [](i16 a) { return Half::Of(a); });
  add("cvt_f16_u16", [](u16 a) { return Half::Of(a); });
  add("cvt_i16_f16", [](Half a) { return Truncated<i16>(a.value()); });
  add("cvt_u16_f16", [](Half a) { return Truncated<u16>(a.value()); });
  add("cvt_floor_i32_f32", [](float a) { return Truncated<i32>(std::floor(a)); });
  add("cvt_pkrtz_f16_f32", [](float a, float b) {
    return EncodeFloat(a, kFloat16, Rounding::kTowardZero) |
           EncodeFloat(b, kFloat16, Rounding::kTowardZero) << 16;
  });
  add("cvt_pk_f16_f32", [](float a, float b) { return Pair(a, b, kFloat16); });
  add("cvt_pk_bf16_f32", [](float a, float b) { return Pair(a, b, kBfloat16); });
  add("pack_b32_f16", [](Half a, Half b) { return a.bits | u32{b.bits} << 16; });
  for (int byte = 0; byte < 4; ++byte) {
    add("cvt_f32_ubyte" + std::to_string(byte),
        [=](u32 a) -> float { return a >> 8 * byte & 0xff; });
  }
  AddFp8(decoders, "fp8", &Chip::fp8);
  AddFp8(decoders, "bf8", &Chip::bf8);
}

}  // namespace jitattn::sim::gcn
