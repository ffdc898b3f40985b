// Vector floating point: arithmetic and comparisons.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "tools/simulator/gcn/instructions/lanewise.h"

namespace jitattn::sim::gcn {
namespace {

constexpr float kLeastNormal = std::numeric_limits<float>::min();

// The transcendental unit has no subnormals.
float Flushed(float x) { return std::abs(x) < kLeastNormal ? std::copysign(0.0F, x) : x; }
float Minimum(float a, float b) { return a < b || std::isnan(b) ? a : b; }
float Maximum(float a, float b) { return a > b || std::isnan(b) ? a : b; }

// These two pass a NaN on.
float StrictMinimum(float a, float b) { return a < b || std::isnan(a) ? a : b; }
float StrictMaximum(float a, float b) { return a > b || std::isnan(a) ? a : b; }

float ValueOf(float x) { return x; }
float ValueOf(Half x) { return x.value(); }

// What T's arithmetic is done in, so that it rounds once.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, Half>, double, float>;

template <typename T>
T Rounded(Wide<T> value) {
  if constexpr (std::is_same_v<T, Half>) {
    return Half::Of(value);
  } else {
    return value;
  }
}

template <typename T>
bool IsOfClass(T number, u32 classes) {
  constexpr bool kIsHalf = std::is_same_v<T, Half>;
  const float x = ValueOf(number);
  if (std::isnan(x)) return (classes >> (std::bit_cast<u32>(x) >> 22 & 1) & 1) != 0;
  const bool is_normal = std::abs(x) >= (kIsHalf ? 0x1p-14F : kLeastNormal);
  const int size = std::isinf(x) ? 3 : is_normal ? 2 : x != 0 ? 1 : 0;
  return (classes >> (std::signbit(x) ? 5 - size : 6 + size) & 1) != 0;
}

// The instructions that f32 and f16 both have.
template <typename T>
void AddCommonArithmetic(Decoders& decoders, const std::string& type) {
  using W = Wide<T>;
  const Family add{decoders, "float"};
  const auto unary = [](auto function) {
    return [=](T a) { return Rounded<T>(function(W{ValueOf(a)})); };
  };
  const auto binary = [](auto function) {
    return [=](T a, T b) { return Rounded<T>(function(W{ValueOf(a)}, W{ValueOf(b)})); };
  };
  const auto ternary = [](auto function) {
    return [=](T a, T b, T c) {
      return Rounded<T>(function(W{ValueOf(a)}, W{ValueOf(b)}, W{ValueOf(c)}));
    };
  };
  const auto alone_and_packed = [&](const std::string& name, auto function) {
    add(name + type, function);
    add.Packed(name + type, function);
  };
  const auto fused = ternary([](W a, W b, W c) { return std::fma(a, b, c); });
  alone_and_packed("add", binary(std::plus<>()));
  alone_and_packed("mul", binary(std::multiplies<>()));
  alone_and_packed("fma", fused);
  add("fmac" + type, fused, Destination::kAlsoRead);
  decoders["v_fmaak" + type] = decoders["v_fmamk" + type] = decoders["v_fma" + type];
  add("sub" + type, binary(std::minus<>()));
  add("subrev" + type, binary([](W a, W b) { return b - a; }));
  alone_and_packed("min", binary([](W a, W b) { return Minimum(a, b); }));
  alone_and_packed("max", binary([](W a, W b) { return Maximum(a, b); }));
  add("min3" + type, ternary([](W a, W b, W c) { return Minimum(Minimum(a, b), c); }));
  add("max3" + type, ternary([](W a, W b, W c) { return Maximum(Maximum(a, b), c); }));
  add("minmax" + type, ternary([](W a, W b, W c) { return Maximum(Minimum(a, b), c); }));
  add("maxmin" + type, ternary([](W a, W b, W c) { return Minimum(Maximum(a, b), c); }));
  add("med3" + type, ternary([](W a, W b, W c) -> W {
        if (std::isnan(a) || std::isnan(b) || std::isnan(c)) return Minimum(Minimum(a, b), c);
        return std::clamp(c, std::min(a, b), std::max(a, b));
      }));
  add("trunc" + type, unary([](W a) { return std::trunc(a); }));
  add("rndne" + type, unary([](W a) { return std::nearbyint(a); }));
  add("floor" + type, unary([](W a) { return std::floor(a); }));
  add("ceil" + type, unary([](W a) { return std::ceil(a); }));
}

void AddStrictOrderings(const Family& add) {
  constexpr auto kLeast = StrictMinimum;
  constexpr auto kMost = StrictMaximum;
  add("minimum_f32", [](float a, float b) { return kLeast(a, b); });
  add("maximum_f32", [](float a, float b) { return kMost(a, b); });
  add("minimum3_f32", [](float a, float b, float c) { return kLeast(kLeast(a, b), c); });
  add("maximum3_f32", [](float a, float b, float c) { return kMost(kMost(a, b), c); });
  add("minimummaximum_f32", [](float a, float b, float c) { return kMost(kLeast(a, b), c); });
  add("maximumminimum_f32", [](float a, float b, float c) { return kLeast(kMost(a, b), c); });
}

void AddArithmetic(Decoders& decoders) {
  const Family add{decoders, "float"};
  AddCommonArithmetic<float>(decoders, "_f32");
  AddCommonArithmetic<Half>(decoders, "_f16");
  AddStrictOrderings(add);
  // Only CDNA2 has these, which round twice.
  const auto unfused = [](float a, float b, float c) {
    return Flushed(Flushed(Flushed(a) * Flushed(b)) + Flushed(c));
  };
  add("mad_f32", unfused);
  add("mac_f32", unfused, Destination::kAlsoRead);
  decoders["v_madak_f32"] = decoders["v_madmk_f32"] = decoders["v_mad_f32"];
  add("fract_f32", [](float a) { return std::min(a - std::floor(a), 0x1.fffffep-1F); });
  add("frexp_mant_f32",
      [](float a) { return std::isfinite(a) && a != 0 ? std::scalbn(a, -std::ilogb(a) - 1) : a; });
  add("frexp_exp_i32_f32",
      [](float a) { return std::isfinite(a) && a != 0 ? std::ilogb(a) + 1 : 0; });
  add("ldexp_f32", [](float a, i32 b) { return std::ldexp(a, b); });
  add("ldexp_f16", [](Half a, i16 b) { return Half::Of(std::ldexp(double{a.value()}, b)); });

  // A division scales its operands to keep its steps in range. Here none is scaled, and the last
  // step divides afresh where that matters.
  add("div_scale_f32", [](float a, float, float) { return Carried<float>{a, false}; });
  decoders["v_div_fmas_f32"] = decoders["v_fma_f32"];
  add("div_fixup_f32", [](float quotient, float divisor, float dividend) {
    const auto is_tame = [](float x) { return std::abs(x) > 0x1p-40F && std::abs(x) < 0x1p40F; };
    return is_tame(divisor) && is_tame(dividend) ? quotient : dividend / divisor;
  });

  const Family special{decoders, "special"};
  special("exp_f32", [](float a) { return Flushed(std::exp2(a)); });
  special("log_f32", [](float a) { return std::log2(Flushed(a)); });
  special("sqrt_f32", [](float a) { return std::sqrt(Flushed(a)); });
  special("rsq_f32", [](float a) { return 1 / std::sqrt(Flushed(a)); });
  special("rcp_f32", [](float a) { return Flushed(1 / Flushed(a)); });
  // Their angles are in turns.
  special("sin_f32", [](float a) -> float { return std::sin(2 * std::numbers::pi * a); });
  special("cos_f32", [](float a) -> float { return std::cos(2 * std::numbers::pi * a); });
  special("rcp_f16", [](Half a) { return Half::Of(1.0 / a.value()); });
  decoders["v_rcp_iflag_f32"] = decoders["v_rcp_f32"];
}

template <typename T>
void AddComparisons(const Family& add, const std::string& type) {
  const auto both = [&](const std::string& name, const std::string& opposite, auto holds) {
    add("cmp_" + name + type, [=](T a, T b) -> bool { return holds(ValueOf(a), ValueOf(b)); });
    add("cmp_" + opposite + type, [=](T a, T b) { return !holds(ValueOf(a), ValueOf(b)); });
  };
  both("eq", "neq", std::equal_to<>());
  both("lt", "nlt", std::less<>());
  both("le", "nle", std::less_equal<>());
  both("gt", "ngt", std::greater<>());
  both("ge", "nge", std::greater_equal<>());
  both("lg", "nlg", [](float a, float b) { return std::islessgreater(a, b); });
  both("u", "o", [](float a, float b) { return std::isunordered(a, b); });
  using Classes = std::conditional_t<std::is_same_v<T, Half>, u16, u32>;
  add("cmp_class" + type, [](T a, Classes classes) { return IsOfClass(a, classes); });
}

enum class Mixed { kF32, kLowHalf, kHighHalf };

// An f32 multiply-add, each of whose operands may be either half of a register.
Instruction MixedFma(Statement& statement, Mixed result) {
  const u32 halves = statement.TakeBits("op_sel_hi");
  const u32 uppers = statement.TakeBits("op_sel");
  LaneShape shape{{}, 32, false, false, "float", /*can_clamp=*/result == Mixed::kF32};
  for (int i = 0; i < 3; ++i) {
    shape.widths.push_back((halves >> i & 1) != 0 ? 16 : 32);
    if ((uppers >> i & 1) != 0) statement.modifiers["src" + std::to_string(i) + "_sel"] = "WORD_1";
  }
  if (result != Mixed::kF32) {
    statement.modifiers["dst_sel"] = result == Mixed::kLowHalf ? "WORD_0" : "WORD_1";
    statement.modifiers["dst_unused"] = "UNUSED_PRESERVE";
  }
  return DecodeLanewise(statement, shape, OverLanes([=](u32 a, u32 b, u32 c) {
                          const auto value = [&](u32 bits, int i) {
                            return (halves >> i & 1) != 0 ? Float16ToFloat(bits)
                                                          : std::bit_cast<float>(bits);
                          };
                          const float sum = std::fma(value(a, 0), value(b, 1), value(c, 2));
                          return EncodeFloat(sum, result == Mixed::kF32 ? kFloat32 : kFloat16);
                        }));
}

}  // namespace

void AddFloats(Decoders& decoders) {
  AddArithmetic(decoders);
  AddComparisons<float>({decoders, "compare"}, "_f32");
  AddComparisons<Half>({decoders, "compare"}, "_f16");
  for (const auto& [name, result] : {std::pair{"v_fma_mix_f32", Mixed::kF32},
                                     {"v_fma_mixlo_f16", Mixed::kLowHalf},
                                     {"v_fma_mixhi_f16", Mixed::kHighHalf}}) {
    decoders[name] = [result](Statement& statement, const Chip&) {
      return MixedFma(statement, result);
    };
  }
}

}  // namespace jitattn::sim::gcn
