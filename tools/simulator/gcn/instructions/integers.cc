// Vector moves, integer arithmetic, logic and comparisons.

#include <algorithm>
#include <format>
#include <limits>

#include "tools/simulator/gcn/instructions/bit_fields.h"
#include "tools/simulator/gcn/instructions/lanewise.h"

namespace jitattn::sim::gcn {
namespace {

Carried<u32> WithCarry(u64 sum) { return {static_cast<u32>(sum), sum >> 32 != 0}; }
u64 Low24(u32 value) { return value & 0xffffff; }
i64 Signed24(u32 value) { return SignedField(value, 0, 24); }

template <typename T>
void AddOrderings(Decoders& decoders, const std::string& type) {
  const Family compare{decoders, "compare"};
  compare("cmp_eq_" + type, [](T a, T b) { return a == b; });
  compare("cmp_ne_" + type, [](T a, T b) { return a != b; });
  compare("cmp_lt_" + type, [](T a, T b) { return a < b; });
  compare("cmp_le_" + type, [](T a, T b) { return a <= b; });
  compare("cmp_gt_" + type, [](T a, T b) { return a > b; });
  compare("cmp_ge_" + type, [](T a, T b) { return a >= b; });
  if constexpr (sizeof(T) < 8) {
    const Family add{decoders, "integer"};
    add("min_" + type, [](T a, T b) { return std::min(a, b); });
    add("max_" + type, [](T a, T b) { return std::max(a, b); });
    add("min3_" + type, [](T a, T b, T c) { return std::min({a, b, c}); });
    add("max3_" + type, [](T a, T b, T c) { return std::max({a, b, c}); });
    add("med3_" + type,
        [](T a, T b, T c) { return std::clamp(c, std::min(a, b), std::max(a, b)); });
    const auto saturated = [](i64 value) -> T {
      return std::clamp<i64>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
    };
    const auto plus = [](T a, T b) -> T { return i64{a} + b; };
    const auto minus = [](T a, T b) -> T { return i64{a} - b; };
    add.Saturating("add_" + type, plus, [=](T a, T b) { return saturated(i64{a} + b); });
    add.Saturating("sub_" + type, minus, [=](T a, T b) { return saturated(i64{a} - b); });
    if constexpr (sizeof(T) == 4) {
      add("minmax_" + type, [](T a, T b, T c) { return std::max(std::min(a, b), c); });
      add("maxmin_" + type, [](T a, T b, T c) { return std::min(std::max(a, b), c); });
    } else {
      const auto multiply_add = [](T a, T b, T c) -> T { return i64{a} * b + c; };
      add("mad_" + type, multiply_add);
      add("mad_legacy_" + type, multiply_add);
      add(std::format("mad_{}32_{}", type[0], type),
          [](T a, T b, u32 c) -> u32 { return i64{a} * b + c; });
      add.Packed("mad_" + type, multiply_add);
      add.Packed("add_" + type, plus);
      add.Packed("sub_" + type, minus);
      add.Packed("min_" + type, [](T a, T b) { return std::min(a, b); });
      add.Packed("max_" + type, [](T a, T b) { return std::max(a, b); });
    }
  }
}

void AddArithmetic(const Family& add) {
  add.Saturating(
      "subrev_u32", [](u32 a, u32 b) { return b - a; },
      [](u32 a, u32 b) { return b - std::min(a, b); });
  add("add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; });
  add("add_co_u32", [](u32 a, u32 b) { return WithCarry(u64{a} + b); });
  add("sub_co_u32", [](u32 a, u32 b) { return WithCarry(u64{a} - b); });
  add("subrev_co_u32", [](u32 a, u32 b) { return WithCarry(u64{b} - a); });
  add("addc_co_u32", [](u32 a, u32 b, bool c) { return WithCarry(u64{a} + b + c); });
  add("subb_co_u32", [](u32 a, u32 b, bool c) { return WithCarry(u64{a} - b - c); });
  add("subbrev_co_u32", [](u32 a, u32 b, bool c) { return WithCarry(u64{b} - a - c); });
  add("mul_lo_u32", [](u32 a, u32 b) { return a * b; });
  add("mul_hi_u32", [](u32 a, u32 b) -> u32 { return u64{a} * b >> 32; });
  add("mul_hi_i32", [](i32 a, i32 b) -> u32 { return i64{a} * b >> 32; });
  add("mul_u32_u24", [](u32 a, u32 b) -> u32 { return Low24(a) * Low24(b); });
  add("mul_i32_i24", [](u32 a, u32 b) -> u32 { return Signed24(a) * Signed24(b); });
  add("mul_hi_u32_u24", [](u32 a, u32 b) -> u32 { return Low24(a) * Low24(b) >> 32; });
  add("mul_hi_i32_i24", [](u32 a, u32 b) -> u32 { return Signed24(a) * Signed24(b) >> 32; });
  add("mad_u32_u24", [](u32 a, u32 b, u32 c) -> u32 { return Low24(a) * Low24(b) + c; });
  add("mad_i32_i24", [](u32 a, u32 b, u32 c) -> u32 { return Signed24(a) * Signed24(b) + c; });
  add("mad_u64_u32", [](u32 a, u32 b, u64 c) {
    const u64 sum = u64{a} * b + c;
    return Carried<u64>{sum, sum < c};
  });
  add("mad_i64_i32", [](i32 a, i32 b, i64 c) {
    const __int128 sum = static_cast<__int128>(a) * b + c;
    return Carried<u64>{static_cast<u64>(sum), sum < 0};
  });
  add("subrev_u16", [](u16 a, u16 b) -> u16 { return b - a; });
  const auto times = [](u16 a, u16 b) -> u16 { return u32{a} * b; };
  add("mul_lo_u16", times);
  add.Packed("mul_lo_u16", times);
  add("sad_u32", [](u32 a, u32 b, u32 c) { return std::max(a, b) - std::min(a, b) + c; });
  add("cvt_u32_u16", [](u16 a) -> u32 { return a; });
  add("cvt_i32_i16", [](i16 a) -> i32 { return a; });
}

u32 PermuteBytes(u32 high, u32 low, u32 selectors) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const u32 selector = Field(selectors, shift, 8);
    u32 byte = selector == 12 ? 0 : 0xff;
    if (selector < 8) byte = Field(bytes, 8 * selector, 8);
    if (selector >= 8 && selector < 12) byte *= Field(bytes, 16 * (selector - 8) + 15, 1);
    result |= byte << shift;
  }
  return result;
}

// Each result bit is the entry of a truth table that the three operands' bits choose.
template <typename T>
Instruction AnyLogic(Statement& statement, const Chip& /*chip*/) {
  constexpr int kWidth = 8 * sizeof(T);
  const u32 table = statement.TakeInteger("bitop3");
  return DecodeLanewise(statement, {{kWidth, kWidth, kWidth}, kWidth, false, false, "integer"},
                        OverLanes([table](T a, T b, T c) {
                          T result = 0;
                          for (int entry = 0; entry < 8; ++entry) {
                            if ((table >> entry & 1) == 0) continue;
                            result |= ((entry & 4) != 0 ? a : ~a) & ((entry & 2) != 0 ? b : ~b) &
                                      ((entry & 1) != 0 ? c : ~c);
                          }
                          return result;
                        }));
}

void AddBits(const Family& add) {
  add("and_b32", [](u32 a, u32 b) { return a & b; });
  add("or_b32", [](u32 a, u32 b) { return a | b; });
  add("xor_b32", [](u32 a, u32 b) { return a ^ b; });
  add("xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); });
  add("not_b32", [](u32 a) { return ~a; });
  add("or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; });
  add("and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; });
  add("xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
  add("bfi_b32", [](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); });
  add("bfe_u32", [](u32 a, u32 b, u32 c) -> u32 { return Field(a, b % 32, c % 32); });
  add("bfe_i32", [](i32 a, u32 b, u32 c) -> u32 { return SignedField(a, b % 32, c % 32); });
  add("bfrev_b32", [](u32 a) { return Reversed(a); });
  add("ffbh_u32", [](u32 a) { return FromTop(a); });
  add("ffbh_i32", [](i32 a) { return FromSign(a); });
  add("ffbl_b32", [](u32 a) { return FromBottom(a); });
  add("perm_b32", [](u32 a, u32 b, u32 c) { return PermuteBytes(a, b, c); });
  add("alignbit_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64{a} << 32 | b) >> c % 32; });
  add("alignbyte_b32", [](u32 a, u32 b, u32 c) -> u32 { return (u64{a} << 32 | b) >> c % 4 * 8; });
  add("xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
  add("bcnt_u32_b32", [](u32 a, u32 b) -> u32 { return std::popcount(a) + b; });
  add("bfm_b32", [](u32 a, u32 b) { return ((1u << a % 32) - 1) << b % 32; });
  add("and_b16", [](u16 a, u16 b) -> u16 { return a & b; });
  add("or_b16", [](u16 a, u16 b) -> u16 { return a | b; });
  add("xor_b16", [](u16 a, u16 b) -> u16 { return a ^ b; });
  add("not_b16", [](u16 a) -> u16 { return ~a; });
  const auto alone_and_packed = [&](const std::string& opcode, auto function) {
    add(opcode, function);
    add.Packed(opcode, function);
  };
  alone_and_packed("lshlrev_b16", [](u16 a, u16 b) -> u16 { return b << a % 16; });
  alone_and_packed("lshrrev_b16", [](u16 a, u16 b) -> u16 { return b >> a % 16; });
  alone_and_packed("ashrrev_i16", [](u16 a, i16 b) -> u16 { return b >> a % 16; });
  add("lshlrev_b32", [](u32 a, u32 b) { return b << a % 32; });
  add("lshrrev_b32", [](u32 a, u32 b) { return b >> a % 32; });
  add("ashrrev_i32", [](u32 a, i32 b) { return b >> a % 32; });
  add("lshlrev_b64", [](u32 a, u64 b) { return b << a % 64; });
  add("lshrrev_b64", [](u32 a, u64 b) { return b >> a % 64; });
  add("ashrrev_i64", [](u32 a, i64 b) { return b >> a % 64; });
  add("lshl_or_b32", [](u32 a, u32 b, u32 c) { return a << b % 32 | c; });
  add("lshl_add_u32", [](u32 a, u32 b, u32 c) { return (a << b % 32) + c; });
  add("lshl_add_u64", [](u64 a, u32 b, u64 c) { return (a << b % 8) + c; });
  add("add_lshl_u32", [](u32 a, u32 b, u32 c) { return (a + b) << c % 32; });
  add.decoders["v_bitop3_b32"] = AnyLogic<u32>;
  add.decoders["v_bitop3_b16"] = AnyLogic<u16>;
}

}  // namespace

void AddIntegers(Decoders& decoders) {
  const Family move{decoders, "move"};
  move("mov_b16", [](u16 a) { return a; });
  move("cndmask_b16", [](u16 a, u16 b, bool c) { return c ? b : a; });
  move("mov_b32", [](u32 a) { return a; });
  move("mov_b64", [](u64 a) { return a; });
  move("cndmask_b32", [](u32 a, u32 b, bool c) { return c ? b : a; });
  for (const char* copy : {"v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"}) {
    decoders[copy] = decoders["v_mov_b32"];
  }
  AddArithmetic({decoders, "integer"});
  AddBits({decoders, "integer"});
  AddOrderings<i16>(decoders, "i16");
  AddOrderings<u16>(decoders, "u16");
  AddOrderings<i32>(decoders, "i32");
  AddOrderings<u32>(decoders, "u32");
  AddOrderings<i64>(decoders, "i64");
  AddOrderings<u64>(decoders, "u64");
}

}  // namespace jitattn::sim::gcn
