// The scalar unit: integer arithmetic and logic.

#include <algorithm>
#include <bit>
#include <format>

#include "tools/simulator/gcn/decoder.h"
#include "tools/simulator/gcn/instructions/bit_fields.h"
#include "tools/simulator/gcn/wave.h"

namespace jitattn::sim::gcn {
namespace {

using u32 = uint32_t;
using i32 = int32_t;
using u64 = uint64_t;
using i64 = int64_t;

// Operands arrive zero-extended from their registers, and the result is cut to its own.
using Function = u64 (*)(u64 a, u64 b, bool& scc);

enum class Form {
  kUnary,      // d, a
  kBinary,     // d, a, b
  kCompare,    // a, b
  kImmediate,  // d, k: the destination is also `a`, and k has 16 signed bits.
};

enum class Scc { kAsLeft, kNonZero };

void Add(Decoders& decoders, const std::string& opcode, Form form, Function function,
         Scc scc = Scc::kAsLeft) {
  decoders["s_" + opcode] = [=](Statement& statement, const Chip&) -> Instruction {
    statement.ExpectOperands(form == Form::kBinary ? 3 : 2);
    const Operand result = statement.operands[0];
    const Operand a = statement.operands[form == Form::kUnary || form == Form::kBinary ? 1 : 0];
    Operand b = statement.operands.back();
    const bool is_short = form == Form::kImmediate || opcode.starts_with("cmpk");
    if (is_short && !opcode.ends_with("u32")) b.integer = static_cast<int16_t>(b.integer);
    const int width = opcode.ends_with("64") ? 64 : 32;
    return {[=](Wave& wave) {
              const u64 mask = ~u64{0} >> (64 - width);
              const u64 value =
                  function(wave.Scalar(a, width) & mask, wave.Scalar(b, width) & mask, wave.scc);
              if (form != Form::kCompare) wave.SetScalar(result, value);
              if (scc == Scc::kNonZero) wave.scc = wave.Scalar(result) != 0;
            },
            "scalar"};
  };
}

u64 WithCarry(u64 sum, bool& scc) {
  scc = sum >> 32 != 0;
  return sum;
}

u64 WithOverflow(i64 sum, bool& scc) {
  scc = sum != static_cast<i32>(sum);
  return sum;
}

i64 Signed(u64 word) { return static_cast<i32>(word); }

template <int kShift>
u64 ShiftAndAdd(u64 a, u64 b, bool& scc) {
  return WithCarry((a << kShift) + b, scc);
}

template <typename T, typename Comparison>
u64 Compare(u64 a, u64 b, bool& scc) {
  return scc = Comparison()(static_cast<T>(a), static_cast<T>(b));
}

template <typename T, typename Comparison>
u64 Choose(u64 a, u64 b, bool& scc) {
  return Compare<T, Comparison>(a, b, scc) != 0 ? a : b;
}

template <typename T>
void AddComparisons(Decoders& decoders, std::string_view type) {
  for (const auto& [name, function] :
       std::map<std::string_view, Function>{{"eq", Compare<T, std::equal_to<>>},
                                            {"lg", Compare<T, std::not_equal_to<>>},
                                            {"lt", Compare<T, std::less<>>},
                                            {"le", Compare<T, std::less_equal<>>},
                                            {"gt", Compare<T, std::greater<>>},
                                            {"ge", Compare<T, std::greater_equal<>>}}) {
    for (const char* family : {"cmp", "cmpk"}) {
      Add(decoders, std::format("{}_{}_{}", family, name, type), Form::kCompare, function);
    }
  }
}

#define OF_A(value) [](u64 a, u64, bool&) -> u64 { return (value); }
#define OF_BOTH(value) [](u64 a, u64 b, [[maybe_unused]] bool& scc) -> u64 { return (value); }

void AddArithmetic(Decoders& decoders) {
  for (const auto& [name, function] : std::map<std::string, Function>{
           {"add_u32", OF_BOTH(WithCarry(a + b, scc))},
           {"addc_u32", OF_BOTH(WithCarry(a + b + scc, scc))},
           {"sub_u32", OF_BOTH(WithCarry(a - b, scc))},
           {"subb_u32", OF_BOTH(WithCarry(a - b - scc, scc))},
           {"add_i32", OF_BOTH(WithOverflow(Signed(a) + Signed(b), scc))},
           {"sub_i32", OF_BOTH(WithOverflow(Signed(a) - Signed(b), scc))},
           {"lshl1_add_u32", ShiftAndAdd<1>},
           {"lshl2_add_u32", ShiftAndAdd<2>},
           {"lshl3_add_u32", ShiftAndAdd<3>},
           {"lshl4_add_u32", ShiftAndAdd<4>},
           {"mul_i32", OF_BOTH(a * b)},
           {"mul_hi_u32", OF_BOTH(a * b >> 32)},
           {"mul_hi_i32", OF_BOTH(Signed(a) * Signed(b) >> 32)},
           {"min_i32", Choose<i32, std::less<>>},
           {"min_u32", Choose<u32, std::less<>>},
           {"max_i32", Choose<i32, std::greater<>>},
           {"max_u32", Choose<u32, std::greater<>>},
           {"cselect_b32", OF_BOTH(scc ? a : b)},
           {"cselect_b64", OF_BOTH(scc ? a : b)},
           {"add_u64", OF_BOTH(a + b)},
           {"sub_u64", OF_BOTH(a - b)},
           {"mul_u64", OF_BOTH(a * b)},
           {"bfm_b64", OF_BOTH(((u64{1} << a % 64) - 1) << b % 64)},
           {"pack_lh_b32_b16", OF_BOTH((a & 0xffff) | (b & 0xffff0000))},
           {"pack_hl_b32_b16", OF_BOTH(a >> 16 | b << 16)},
           {"pack_hh_b32_b16", OF_BOTH(a >> 16 | (b & 0xffff0000))},
           {"pack_ll_b32_b16", OF_BOTH((a & 0xffff) | b << 16)}}) {
    Add(decoders, name, Form::kBinary, function);
  }
  for (const auto& [name, function] : std::map<std::string, Function>{
           {"lshl_b32", OF_BOTH(a << b % 32)},
           {"lshl_b64", OF_BOTH(a << b % 64)},
           {"lshr_b32", OF_BOTH(a >> b % 32)},
           {"lshr_b64", OF_BOTH(a >> b % 64)},
           {"ashr_i32", OF_BOTH(Signed(a) >> b % 32)},
           {"ashr_i64", OF_BOTH(static_cast<i64>(a) >> b % 64)},
           {"bfe_u32", OF_BOTH(Field(a, b % 32, b >> 16 & 127))},
           {"bfe_i32", OF_BOTH(SignedField(Signed(a), b % 32, b >> 16 & 127))},
           {"absdiff_i32", OF_BOTH(std::abs(Signed(a - b)))},
           {"bfe_u64", OF_BOTH(Field(a, b % 64, b >> 16 & 127))},
           {"bfe_i64", OF_BOTH(SignedField(a, b % 64, b >> 16 & 127))}}) {
    Add(decoders, name, Form::kBinary, function, Scc::kNonZero);
  }
  Add(decoders, "mov_b32", Form::kUnary, OF_A(a));
  Add(decoders, "mov_b64", Form::kUnary, OF_A(a));
  Add(decoders, "brev_b32", Form::kUnary, OF_A(Reversed(a)));
  Add(decoders, "ff1_i32_b32", Form::kUnary, OF_A(FromBottom(a)));
  Add(decoders, "ff1_i32_b64", Form::kUnary, OF_A(FromBottom(a)));
  Add(decoders, "flbit_i32", Form::kUnary, OF_A(FromSign(a)));
  Add(decoders, "flbit_i32_b32", Form::kUnary, OF_A(FromTop<u32>(a)));
  Add(decoders, "flbit_i32_b64", Form::kUnary, OF_A(FromTop(a)));
  Add(decoders, "bfm_b32", Form::kBinary, OF_BOTH(((u64{1} << a % 32) - 1) << b % 32));
  Add(decoders, "sext_i32_i8", Form::kUnary, OF_A(SignedField(a, 0, 8)));
  Add(decoders, "sext_i32_i16", Form::kUnary, OF_A(SignedField(a, 0, 16)));
  Add(decoders, "not_b32", Form::kUnary, OF_A(~a), Scc::kNonZero);
  Add(decoders, "not_b64", Form::kUnary, OF_A(~a), Scc::kNonZero);
  Add(decoders, "bcnt1_i32_b32", Form::kUnary, OF_A(std::popcount(a)), Scc::kNonZero);
  Add(decoders, "bcnt1_i32_b64", Form::kUnary, OF_A(std::popcount(a)), Scc::kNonZero);
  Add(decoders, "brev_b64", Form::kUnary, OF_A(u64{Reversed(a)} << 32 | Reversed(a >> 32)));
  Add(decoders, "abs_i32", Form::kUnary, OF_A(std::abs(Signed(a))), Scc::kNonZero);
  Add(decoders, "movk_i32", Form::kImmediate, [](u64, u64 b, bool&) { return b; });
  Add(decoders, "addk_i32", Form::kImmediate, OF_BOTH(WithOverflow(Signed(a) + Signed(b), scc)));
  Add(decoders, "mulk_i32", Form::kImmediate, OF_BOTH(a * b));
  Add(decoders, "bitset0_b32", Form::kImmediate, OF_BOTH(a & ~(u64{1} << b % 32)));
  Add(decoders, "bitset1_b32", Form::kImmediate, OF_BOTH(a | u64{1} << b % 32));
  Add(decoders, "bitcmp0_b32", Form::kCompare, OF_BOTH(scc = (a >> b % 32 & 1) == 0));
  Add(decoders, "bitcmp1_b32", Form::kCompare, OF_BOTH(scc = (a >> b % 32 & 1) == 1));
  Add(decoders, "bitcmp0_b64", Form::kCompare, OF_BOTH(scc = (a >> b % 64 & 1) == 0));
  Add(decoders, "bitcmp1_b64", Form::kCompare, OF_BOTH(scc = (a >> b % 64 & 1) == 1));
  AddComparisons<i32>(decoders, "i32");
  AddComparisons<u32>(decoders, "u32");
  AddComparisons<u64>(decoders, "u64");
}

void AddLogic(Decoders& decoders) {
  for (const auto& [name, function] :
       std::map<std::string, Function>{{"and", OF_BOTH(a & b)},
                                       {"or", OF_BOTH(a | b)},
                                       {"xor", OF_BOTH(a ^ b)},
                                       {"andn2", OF_BOTH(a & ~b)},
                                       {"orn2", OF_BOTH(a | ~b)},
                                       {"nand", OF_BOTH(~(a & b))},
                                       {"nor", OF_BOTH(~(a | b))},
                                       {"xnor", OF_BOTH(~(a ^ b))}}) {
    Add(decoders, name + "_b32", Form::kBinary, function, Scc::kNonZero);
    Add(decoders, name + "_b64", Form::kBinary, function, Scc::kNonZero);
    decoders["s_" + name + "_saveexec_b32"] = decoders["s_" + name + "_saveexec_b64"] =
        [function](Statement& statement, const Chip&) -> Instruction {
      statement.ExpectOperands(2);
      return {[function, operands = statement.operands](Wave& wave) {
                const u64 before = wave.exec();
                wave.SetScalar({Operand::Kind::kRegister, kExec, wave.lanes / 32},
                               function(wave.Scalar(operands[1], wave.lanes), before, wave.scc));
                wave.SetScalar(operands[0], before);
                wave.scc = wave.exec() != 0;
              },
              "control"};
    };
  }
}

#undef OF_A
#undef OF_BOTH

}  // namespace

void AddScalar(Decoders& decoders) {
  AddArithmetic(decoders);
  AddLogic(decoders);
}

}  // namespace jitattn::sim::gcn
