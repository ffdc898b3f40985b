// Integer arithmetic.

#include <algorithm>

#include "tools/simulator/core/set_bits.h"
#include "tools/simulator/ptx/lanewise.h"

namespace jitattn::sim::ptx {
namespace {

constexpr std::string_view kScalarTypes = "u16 u32 u64 s16 s32 s64";
constexpr std::string_view kScalarAndPackedTypes = "u16 u32 u64 s16 s32 s64 u16x2 s16x2";

// The type that holds a full product.
template <typename T>
using Doubled = std::conditional_t<
    sizeof(T) == 2, std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>,
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                       std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>>>;

template <typename T>
T HighProduct(T a, T b) {
  return static_cast<Doubled<T>>(a) * b >> kBitsOf<T>;
}

template <typename Function>
Operation OnHalves(Decoder& decoder, const Type& type, Function function) {
  decoder.RequireTarget(90);
  return Lanewise(decoder, [function, is_signed = type.is_signed()](uint32_t a, uint32_t b) {
    auto half = [&](int shift) -> uint32_t {
      return static_cast<uint16_t>(
          function(static_cast<int32_t>(Extend(a >> shift, 16, is_signed)),
                   static_cast<int32_t>(Extend(b >> shift, 16, is_signed))));
    };
    return half(0) | half(16) << 16;
  });
}

// The extended-precision forms: add.cc, addc, sub.cc, subc, mad.cc and madc.
Operation DecodeWithCarry(Decoder& decoder, bool sets_carry) {
  const bool takes_carry = decoder.opcode().ends_with('c');
  const bool subtracts = decoder.opcode().starts_with("sub");
  const bool multiplies = decoder.opcode().starts_with("mad");
  const bool is_high = multiplies && decoder.RequireOneOf({"lo", "hi"}) == 1;
  const Type type = decoder.TakeType("u32 s32 u64 s64");
  const Register result = decoder.NextDestination(type.bits);
  const Register a = decoder.NextSource(type.bits);
  const Register b = multiplies ? decoder.NextSource(type.bits) : decoder.symbols().Literal(1, 64);
  const Register c = decoder.NextSource(type.bits);
  const Register carry = decoder.symbols().Carry();
  return [=](Warp& warp, LaneMask active) {
    const std::array sources = {ReadWidened(warp, a), ReadWidened(warp, b), ReadWidened(warp, c)};
    auto widen = [&](uint64_t value) -> __uint128_t {
      if (!type.is_signed()) return value;
      return static_cast<int64_t>(Extend(value, type.bits, true));
    };
    Lanes<uint64_t> results{};
    LaneMask carries = 0;
    for (int lane : SetBits(active)) {
      const __uint128_t product = widen(sources[0][lane]) * widen(sources[1][lane]);
      const __uint128_t left = (is_high ? product >> type.bits : product) & LowBits(type.bits);
      const __uint128_t right = static_cast<__uint128_t>(sources[2][lane]) +
                                (takes_carry && HasLane(warp.Predicate(carry), lane));
      const __uint128_t total = subtracts ? left - right : left + right;
      results[lane] = total;
      if (total >> type.bits != 0) carries |= kLaneBits[lane];
    }
    Write(warp, result, results, active);
    if (sets_carry) Write(warp, carry, carries, active);
  };
}

Operation DecodeCarryIn(Decoder& decoder) { return DecodeWithCarry(decoder, decoder.Take("cc")); }

template <int kSign>
Operation DecodeAddOrSubtract(Decoder& decoder) {
  if (decoder.Take("cc")) return DecodeWithCarry(decoder, true);
  if (decoder.Take("sat")) {
    decoder.TakeType("s32");
    return Lanewise(decoder, [](int32_t a, int32_t b) -> int32_t {
      return std::clamp<int64_t>(a + kSign * int64_t{b}, INT32_MIN, INT32_MAX);
    });
  }
  const Type& type = decoder.TakeType(kSign > 0 ? kScalarAndPackedTypes : kScalarTypes);
  if (type.elements == 2) return OnHalves(decoder, type, [](int a, int b) { return a + b; });
  return WithUnsigned(type.bits, [&]<typename T>(T) {
    return Lanewise(decoder, [](T a, T b) -> T { return kSign > 0 ? a + b : a - b; });
  });
}

// mul, or with `kAdds` mad. `product` gives the part of a * b that the instruction keeps.
template <bool kAdds, typename T, typename Product>
Operation Multiply(Decoder& decoder, Product product) {
  using Result = std::make_unsigned_t<decltype(product(T{}, T{}))>;
  if constexpr (kAdds) {
    return Lanewise(decoder, [=](T a, T b, Result c) -> Result { return product(a, b) + c; });
  } else {
    return Lanewise(decoder, [=](T a, T b) -> Result { return product(a, b); });
  }
}

template <bool kAdds>
Operation DecodeMultiply(Decoder& decoder) {
  if (kAdds && decoder.Take("cc")) return DecodeWithCarry(decoder, true);
  enum Part { kLow, kHigh, kWide };
  const int part = decoder.RequireOneOf({"lo", "hi", "wide"});
  const Type& type = decoder.TakeType(part == kWide ? "u16 u32 s16 s32" : kScalarTypes);
  if (part == kLow) {
    return WithUnsigned(type.bits, [&]<typename T>(T) {
      return Multiply<kAdds, T>(decoder, [](T a, T b) -> T { return StoredAs<T>{a} * b; });
    });
  }
  return WithInteger(type, [&]<typename T>(T) {
    if constexpr (sizeof(T) < 8) {
      if (part == kWide) {
        return Multiply<kAdds, T>(decoder, [](T a, T b) { return static_cast<Doubled<T>>(a) * b; });
      }
    }
    return Multiply<kAdds, T>(decoder, [](T a, T b) { return HighProduct(a, b); });
  });
}

// Division by zero gives an unspecified value and no trap.
template <bool kRemainder>
Operation DecodeDivide(Decoder& decoder) {
  return WithInteger(decoder.TakeType(kScalarTypes), [&]<typename T>(T) {
    return Lanewise(decoder, [](T a, T b) -> T {
      if (b == 0) return static_cast<T>(-1);
      if (std::is_signed_v<T> && b == static_cast<T>(-1)) {
        return kRemainder ? 0 : -static_cast<uint64_t>(a);
      }
      return kRemainder ? a % b : a / b;
    });
  });
}

template <bool kMax>
Operation DecodeMinOrMax(Decoder& decoder) {
  auto pick = [](auto a, auto b) { return kMax ? std::max(a, b) : std::min(a, b); };
  if (decoder.Take("relu")) {
    decoder.RequireTarget(90);
    auto rectified = [=](int32_t a, int32_t b) { return std::max(pick(a, b), 0); };
    const Type& type = decoder.TakeType("s32 s16x2");
    return type.elements == 2 ? OnHalves(decoder, type, rectified) : Lanewise(decoder, rectified);
  }
  const Type& type = decoder.TakeType(kScalarAndPackedTypes);
  if (type.elements == 2) return OnHalves(decoder, type, pick);
  return WithInteger(
      type, [&]<typename T>(T) { return Lanewise(decoder, [=](T a, T b) { return pick(a, b); }); });
}

template <bool kAlways>
Operation DecodeNegate(Decoder& decoder) {
  return WithUnsigned(decoder.TakeType("s16 s32 s64").bits, [&]<typename T>(T) {
    return Lanewise(decoder, [](T a) -> T { return kAlways || a >> (kBitsOf<T> - 1) ? -a : a; });
  });
}

// The two halves of a, times two bytes of b, plus c.
Operation DecodeDotProduct(Decoder& decoder) {
  const int shift = 16 * decoder.RequireOneOf({"lo", "hi"});
  const bool a_is_signed = decoder.TakeType("u32 s32").is_signed();
  const bool b_is_signed = decoder.TakeType("u32 s32").is_signed();
  return Lanewise(decoder, [=](uint32_t a, uint32_t b, uint32_t c) {
    for (int i = 0; i < 2; ++i) {
      c += Extend(a >> 16 * i, 16, a_is_signed) * Extend(b >> (shift + 8 * i), 8, b_is_signed);
    }
    return c;
  });
}

constexpr Opcode kOpcodes[] = {
    {"add", "integer", DecodeAddOrSubtract<1>}, {"sub", "integer", DecodeAddOrSubtract<-1>},
    {"mul", "integer", DecodeMultiply<false>},  {"mad", "integer", DecodeMultiply<true>},
    {"div", "integer", DecodeDivide<false>},    {"rem", "integer", DecodeDivide<true>},
    {"min", "integer", DecodeMinOrMax<false>},  {"max", "integer", DecodeMinOrMax<true>},
    {"abs", "integer", DecodeNegate<false>},    {"neg", "integer", DecodeNegate<true>},
    {"addc", "integer", DecodeCarryIn},         {"subc", "integer", DecodeCarryIn},
    {"madc", "integer", DecodeCarryIn},         {"dp2a", "integer", DecodeDotProduct},
};

}  // namespace

std::span<const Opcode> IntegerOpcodes() { return kOpcodes; }

}  // namespace jitattn::sim::ptx
