// Floating-point arithmetic. Except for tanh in f32, the .approx forms are nearly exact.

#include <algorithm>
#include <cmath>
#include <functional>

#include "tools/simulator/ptx/instructions/float_modes.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

constexpr std::string_view kAllTypes = "f16 f16x2 bf16 bf16x2 f32 f32x2 f64";
constexpr std::string_view kUnpairedTypes = "f16 f16x2 bf16 bf16x2 f32 f64";

// `Same<T, kIndex>...` repeats T once for each operand.
template <typename T, size_t>
using Same = T;

template <typename Function, typename... Bits>
JITATTN_SIM_INLINE uint32_t ApplySingle(Function function, FloatModes modes, Bits... operands) {
  auto flush = [&](uint32_t bits) { return modes.flushes ? FlushSubnormal(bits, kFloat32) : bits; };
  const float result = modes.Clamp(function(std::bit_cast<float>(flush(operands))...));
  return std::isnan(result) ? kFloat32.nan() : flush(std::bit_cast<uint32_t>(result));
}

// 16-bit formats compute in double, which is wide enough that rounding twice does no harm.
template <typename Function, typename... Bits>
[[gnu::noinline]] uint32_t ApplyHalf(Function function, FloatFormat format, FloatModes modes,
                                     Bits... operands) {
  auto flush = [&](uint32_t bits) { return modes.flushes ? FlushSubnormal(bits, format) : bits; };
  return flush(EncodeFloat(modes.Clamp(function(DecodeFloat(flush(operands), format)...)), format));
}

template <typename Function, size_t... kIndex>
Operation MapHalves(Decoder& decoder, const Type& type, FloatModes modes, Function function,
                    std::index_sequence<kIndex...>) {
  const FloatFormat format = type.format;
  if (type.elements == 1) {
    return Lanewise(decoder, [=](Same<uint16_t, kIndex>... operands) -> uint16_t {
      return ApplyHalf(function, format, modes, uint32_t{operands}...);
    });
  }
  return Lanewise(decoder, [=](Same<uint32_t, kIndex>... operands) {
    return ApplyHalf(function, format, modes, operands...) |
           ApplyHalf(function, format, modes, (operands >> 16)...) << 16;
  });
}

template <typename Function, size_t... kIndex>
Operation MapWide(Decoder& decoder, const Type& type, FloatModes modes, Function function,
                  std::index_sequence<kIndex...>) {
  if (type.name == "f64") {
    return Lanewise(decoder, [=](Same<double, kIndex>... operands) {
      auto flush = [&](double x) {
        return modes.flushes && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0, x) : x;
      };
      return flush(function(flush(operands)...));
    });
  }
  if constexpr (sizeof...(kIndex) > 1) {
    if (type.elements == 2) {
      decoder.RequireTarget(100);
      return Lanewise(decoder, [=](Same<uint64_t, kIndex>... operands) {
        return ApplySingle(function, modes, operands...) |
               uint64_t{ApplySingle(function, modes, (operands >> 32)...)} << 32;
      });
    }
  }
  if (!modes.flushes && !modes.saturates) {
    return Lanewise(decoder, [=](Same<uint32_t, kIndex>... operands) {
      return ApplySingle(function, {}, operands...);
    });
  }
  return Lanewise(decoder, [=](Same<uint32_t, kIndex>... operands) {
    return ApplySingle(function, modes, operands...);
  });
}

// Applies a function, generic over float and double, to every element of any type.
template <size_t kOperands, typename Function>
Operation Map(Decoder& decoder, const Type& type, FloatModes modes, Function function) {
  constexpr auto kEach = std::make_index_sequence<kOperands>();
  if (type.element_bits() == 16) return MapHalves(decoder, type, modes, function, kEach);
  return WithHostRounding(modes.rounding, MapWide(decoder, type, modes, function, kEach));
}

FloatModes DecodeFlush(Decoder& decoder, const Type& type) {
  return {.flushes = type.name != "f64" && !type.name.starts_with("bf16") && decoder.Take("ftz")};
}

FloatModes DecodeModes(Decoder& decoder, const Type& type, bool needs_rounding) {
  FloatModes modes = DecodeFlush(decoder, type);
  const std::optional<Rounding> rounding = decoder.TakeRounding();
  if (needs_rounding && !rounding) decoder.Fail("expected a rounding mode");
  modes.rounding = rounding.value_or(Rounding::kNearestEven);
  if (type.element_bits() == 16 && modes.rounding != Rounding::kNearestEven) {
    decoder.Fail("16-bit arithmetic rounds only to nearest");
  }
  return modes;
}

bool TakeSaturate(Decoder& decoder, const Type& type) {
  return (type.name == "f32" || type.name.starts_with("f16")) && decoder.Take("sat");
}

// After .f32, a 16-bit type says that every operand but the last is of that type.
template <size_t... kIndex, typename Function>
std::optional<Operation> MapMixed(Decoder& decoder, const Type& type, FloatModes modes,
                                  Function function) {
  if (type.name != "f32" || modes.flushes) return std::nullopt;
  const std::optional<int> narrow = decoder.TakeOneOf({"f16", "bf16"});
  if (!narrow) return std::nullopt;
  decoder.RequireTarget(100);
  auto widen = [is_f16 = narrow == 0](uint16_t bits) {
    return std::bit_cast<uint32_t>(is_f16 ? Float16ToFloat(bits) : Bfloat16ToFloat(bits));
  };
  return WithHostRounding(modes.rounding,
                          Lanewise(decoder, [=](Same<uint16_t, kIndex>... halves, uint32_t last) {
                            return ApplySingle(function, modes, widen(halves)..., last);
                          }));
}

template <typename Arithmetic>
Operation DecodeArithmetic(Decoder& decoder) {
  const Type& type = decoder.TakeType(kAllTypes);
  if (type.name.starts_with("bf16")) decoder.RequireTarget(90);
  FloatModes modes = DecodeModes(decoder, type, false);
  modes.saturates = TakeSaturate(decoder, type);
  if constexpr (!std::is_same_v<Arithmetic, std::multiplies<>>) {
    if (auto mixed = MapMixed<0>(decoder, type, modes, Arithmetic())) return std::move(*mixed);
  }
  return Map<2>(decoder, type, modes, Arithmetic());
}

Operation DecodeFma(Decoder& decoder) {
  const Type& type = decoder.TakeType(kAllTypes);
  FloatModes modes = DecodeModes(decoder, type, true);
  modes.saturates = TakeSaturate(decoder, type);
  if (type.element_bits() > 16) {
    auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
    if (auto mixed = MapMixed<0, 1>(decoder, type, modes, fused)) return std::move(*mixed);
    return WithHostRounding(modes.rounding,
                            MapWide(decoder, type, modes, fused, std::make_index_sequence<3>()));
  }
  modes.rectifies = decoder.Take("relu");
  auto fused = [](double a, double b, double c) { return AddRoundingToOdd(a * b, c); };
  return MapHalves(decoder, type, modes, fused, std::make_index_sequence<3>());
}

Operation DecodeDivide(Decoder& decoder) {
  const Type& type = decoder.TakeType("f32 f64");
  const bool is_approximate = type.bits == 32 && decoder.Take("approx");
  const bool is_full = type.bits == 32 && !is_approximate && decoder.Take("full");
  const FloatModes modes =
      is_approximate || is_full ? DecodeFlush(decoder, type) : DecodeModes(decoder, type, true);
  return Map<2>(decoder, type, modes, [is_approximate]<typename T>(T a, T b) {
    // The fast form multiplies by a reciprocal, which is zero when it would be subnormal.
    return is_approximate && std::abs(b) > T{0x1p126} ? a * std::copysign(T{0}, b) : a / b;
  });
}

template <bool kMax>
Operation DecodeMinOrMax(Decoder& decoder) {
  const Type& type = decoder.TakeType(kUnpairedTypes);
  const FloatModes modes = DecodeFlush(decoder, type);
  const bool keeps_nan = type.name != "f64" && decoder.Take("NaN");
  auto pick = [keeps_nan]<typename T>(T a, T b) {
    const bool a_is_less = (a < b) | ((a == b) & std::signbit(a));
    const T ordered = a_is_less == kMax ? b : a;
    const T unordered = std::isnan(a) == keeps_nan ? a : b;
    return std::isunordered(a, b) ? unordered : ordered;
  };
  if (type.name == "f32" && decoder.operands_left() == 4) {
    decoder.RequireTarget(100);
    const bool of_magnitudes = decoder.Take("abs");
    auto pick3 = [=](auto a, auto b, auto c) {
      return of_magnitudes ? pick(pick(std::abs(a), std::abs(b)), std::abs(c))
                           : pick(pick(a, b), c);
    };
    return MapWide(decoder, type, modes, pick3, std::make_index_sequence<3>());
  }
  if (!decoder.Take("xorsign")) return Map<2>(decoder, type, modes, pick);
  decoder.Require("abs");
  decoder.RequireTarget(86);
  return Map<2>(decoder, type, modes, [=](auto a, auto b) {
    const auto magnitude = pick(std::abs(a), std::abs(b));
    return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
  });
}

template <bool kAlways>
Operation DecodeNegate(Decoder& decoder) {
  const Type& type = decoder.TakeType(kUnpairedTypes);
  return Map<1>(decoder, type, DecodeFlush(decoder, type),
                [](auto a) { return kAlways ? -a : std::abs(a); });
}

Operation DecodeCopySign(Decoder& decoder) {
  return WithUnsigned(decoder.TakeType("f32 f64").bits, [&]<typename T>(T) {
    return Lanewise(decoder, [](T sign, T magnitude) -> T {
      constexpr T kSign = T{1} << (kBitsOf<T> - 1);
      return (sign & kSign) | (magnitude & ~kSign);
    });
  });
}

// Functions of one operand. They are not inlined, so one instantiation serves them all.
struct Unary {
  double (*function)(double);

  template <typename T>
  T operator()(T value) const {
    return function(value);
  }
};

Operation Approximate(Decoder& decoder, std::string_view types, double (*function)(double)) {
  const Type& type = decoder.TakeType(types);
  decoder.Require("approx");
  const bool flushes = decoder.opcode() != "tanh" && decoder.Take("ftz");
  return Map<1>(decoder, type, {.flushes = flushes}, Unary{function});
}

// Errs by nearly the 2^-11 that the ISA allows, up or down by a hash of the magnitude: an error of
// one sign would only rescale a softmax's scores.
float WorstTanh(float x) {
  if (!std::isnormal(x)) return std::tanh(x);
  constexpr double kError = 0x1p-11 - 0x1p-22;
  const bool is_high = (std::bit_cast<uint32_t>(std::abs(x)) * 0x9e3779b1u) >> 31 != 0;
  return std::clamp(std::tanh(double{x}) * (is_high ? 1 + kError : 1 - kError), -1.0, 1.0);
}

Operation DecodeTanh(Decoder& decoder) {
  if (!decoder.form().ends_with(".f32")) {
    return Approximate(decoder, "f16 f16x2 bf16 bf16x2", std::tanh);
  }
  return Approximate(decoder, "f32", [](double x) -> double { return WorstTanh(x); });
}

// Rounding a reciprocal or a root to double and then to float is the same as rounding once.
Operation ExactOrApproximate(Decoder& decoder, double (*function)(double)) {
  const Type& type = decoder.TakeType("f32 f64");
  const FloatModes modes = decoder.Take("approx") ? FloatModes{.flushes = decoder.Take("ftz")}
                                                  : DecodeModes(decoder, type, true);
  return Map<1>(decoder, type, modes, Unary{function});
}

constexpr Opcode kOpcodes[] = {
    {"add", "float", DecodeArithmetic<std::plus<>>},
    {"sub", "float", DecodeArithmetic<std::minus<>>},
    {"mul", "float", DecodeArithmetic<std::multiplies<>>},
    {"fma", "float", DecodeFma},
    {"mad", "float", DecodeFma},
    {"min", "float", DecodeMinOrMax<false>},
    {"max", "float", DecodeMinOrMax<true>},
    {"abs", "float", DecodeNegate<false>},
    {"neg", "float", DecodeNegate<true>},
    {"copysign", "float", DecodeCopySign},
    {"div", "special", DecodeDivide},
    {"rcp", "special",
     [](Decoder& d) { return ExactOrApproximate(d, [](double x) { return 1 / x; }); }},
    {"sqrt", "special", [](Decoder& d) { return ExactOrApproximate(d, std::sqrt); }},
    {"rsqrt", "special",
     [](Decoder& d) {
       return Approximate(d, "f32 f64", [](double x) { return 1 / std::sqrt(x); });
     }},
    {"ex2", "special",
     [](Decoder& d) { return Approximate(d, "f16 f16x2 bf16 bf16x2 f32", std::exp2); }},
    {"tanh", "special", DecodeTanh},
    {"lg2", "special", [](Decoder& d) { return Approximate(d, "f32", std::log2); }},
    {"sin", "special", [](Decoder& d) { return Approximate(d, "f32", std::sin); }},
    {"cos", "special", [](Decoder& d) { return Approximate(d, "f32", std::cos); }},
};

}  // namespace

std::span<const Opcode> FloatOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
