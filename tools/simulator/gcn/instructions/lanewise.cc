#include "tools/simulator/gcn/instructions/lanewise.h"

#include <algorithm>
#include <format>
#include <tuple>

#include "tools/simulator/gcn/instructions/bit_fields.h"
#include "tools/simulator/gcn/instructions/dpp.h"

namespace jitattn::sim::gcn {
namespace {

// The first bit and the size of "BYTE_2", "WORD_1" or "DWORD".
std::pair<int, int> Selected(const std::optional<std::string>& part) {
  if (!part || *part == "DWORD") return {0, 32};
  const int bits = part->starts_with("BYTE") ? 8 : 16;
  return {bits * (part->back() - '0'), bits};
}

u64 MaskOf(const Row& flags, u64 active) {
  u64 mask = 0;
  for (int lane = 0; lane < kMostLanes; ++lane) mask |= u64{flags[lane]} << lane;
  return mask & active;
}

struct Result {
  void Write(Wave& wave, Outputs& outputs, u64 active) const {
    if (carry) wave.SetScalar(*carry, MaskOf(outputs[2], active));
    if (!value) return;
    if (clamps) {
      for (u32& word : outputs[0]) {
        const auto number = std::bit_cast<float>(word);
        word = std::bit_cast<u32>(number > 0 ? std::min(number, 1.0F) : 0);
      }
    }
    if (bits < 32) {
      const u32 mask = ((1u << bits) - 1) << first_bit;
      const Row& before = wave.Vector(value->first);
      for (int lane = 0; lane < kMostLanes; ++lane) {
        outputs[0][lane] =
            (outputs[0][lane] << first_bit & mask) | (preserves ? before[lane] & ~mask : 0);
      }
    }
    for (int i = 0; i < value->count; ++i) wave.SetVector(value->first + i, outputs[i], active);
  }

  std::optional<Operand> value;
  std::optional<Operand> carry;
  int first_bit = 0;
  int bits = 32;
  bool preserves = false;
  bool clamps = false;
};

// Returns the lanes that write their result.
u64 Compute(Wave& wave, const std::vector<Source>& sources, const LaneFunction& function,
            Outputs& outputs, const LaneMap* dpp = nullptr) {
  std::array<std::array<Row, 2>, 4> spare;
  Inputs inputs{};
  for (size_t i = 0; i < sources.size(); ++i) inputs[i] = sources[i].Read(wave, spare[i]);
  u64 active = wave.exec();
  if (dpp != nullptr) {
    active = dpp->Apply(wave, *inputs[0], spare[0][1]);
    inputs[0] = &spare[0][1];
  }
  function(wave, inputs, outputs);
  return active;
}

bool IsUpper(const Operand& operand, u32 selection, size_t index) {
  if (operand.part != Operand::Part::kWhole) return operand.part == Operand::Part::kHighHalf;
  return (selection >> index & 1) != 0;
}

// `selection` is op_sel, which has a bit for each source and then one for the result.
std::vector<Source> TakeSources(Statement& statement, const LaneShape& shape, size_t results,
                                u32 selection) {
  std::vector<Source> sources;
  for (size_t i = 0; i < shape.widths.size(); ++i) {
    auto [first_bit, bits] = Selected(statement.Take(std::format("src{}_sel", i)));
    const Operand& operand =
        statement.operands[results + i < statement.operands.size() ? results + i : 0];
    if (IsUpper(operand, selection, i)) {
      if (shape.widths[i] != 16) statement.Refuse("only a 16-bit source has an upper half");
      first_bit = bits = 16;
    }
    sources.push_back({operand, shape.widths[i], first_bit, bits});
  }
  return sources;
}

Result TakeResult(Statement& statement, const LaneShape& shape, u32 selection) {
  Result result{.clamps = shape.can_clamp && statement.Take("clamp")};
  (shape.result_width == 1 ? result.carry : result.value) = statement.operands[0];
  if (shape.carries) result.carry = statement.operands[1];
  std::tie(result.first_bit, result.bits) = Selected(statement.Take("dst_sel"));
  const std::string unused = statement.Take("dst_unused").value_or("UNUSED_PAD");
  if (unused == "UNUSED_SEXT") statement.Refuse("UNUSED_SEXT is not simulated");
  result.preserves = unused == "UNUSED_PRESERVE";
  // On CDNA, only the instructions that have op_sel keep the other half.
  const bool has_op_sel = shape.widths.size() == 3 && !statement.Named({"legacy", "mac"});
  if (shape.result_width == 16 && (statement.keeps_other_half || has_op_sel)) {
    result.first_bit = IsUpper(statement.operands[0], selection, shape.widths.size()) ? 16 : 0;
    result.bits = 16;
    result.preserves = true;
  } else if (selection >> shape.widths.size() != 0) {
    statement.Refuse("the result has no upper half");
  }
  return result;
}

// A comparison sets SCC, and has no operand for it.
Instruction DecodeUniform(Statement& statement, const LaneShape& shape, LaneFunction function) {
  const bool compares = shape.result_width == 1;
  return {[compares, result = statement.operands[0],
           sources = TakeSources(statement, shape, compares ? 0 : 1, 0),
           function = std::move(function)](Wave& wave) {
            Outputs outputs;
            Compute(wave, sources, function, outputs);
            if (compares) {
              wave.scc = outputs[2][0] != 0;
            } else {
              wave.SetScalar(result, outputs[0][0]);
            }
          },
          statement.form.starts_with("s_") ? "scalar" : shape.category};
}

// One half of a packed operand.
Source HalfOf(Operand operand, int width, bool upper, bool negated) {
  operand.negated = negated;
  if (width == 16) return {operand, 16, upper ? 16 : 0, 16};
  if (operand.kind == Operand::Kind::kRegister) {
    operand.first += upper ? 1 : 0;
    operand.count = 1;
  } else if (upper) {
    operand = {
        .kind = Operand::Kind::kInteger, .integer = operand.integer >> 32, .negated = negated};
  }
  return {operand};
}

}  // namespace

const Row* Source::Read(Wave& wave, std::array<Row, 2>& spare) const {
  const int rows = width == 64 ? 2 : 1;
  if (operand.is_vector()) {
    const Row* stored = &wave.Vector(operand.first);
    if (bits == 32 && !operand.negated && !operand.absolute) return stored;
    std::copy_n(stored, rows, spare.begin());
  } else if (const u64 value = wave.Scalar(operand, width == 1 ? 64 : width); width == 1) {
    for (int lane = 0; lane < kMostLanes; ++lane) spare[0][lane] = value >> lane & 1;
  } else {
    for (int row = 0; row < rows; ++row) spare[row].fill(value >> 32 * row);
  }
  if (bits < 32) {
    for (u32& word : spare[0]) {
      word =
          operand.sign_extended ? SignedField(word, first_bit, bits) : Field(word, first_bit, bits);
    }
  }
  if (operand.negated || operand.absolute) {
    const u32 sign = width == 16 ? 0x8000 : 0x80000000;
    for (u32& word : spare[rows - 1]) {
      word = (operand.absolute ? word & ~sign : word) ^ (operand.negated ? sign : 0);
    }
  }
  return spare.data();
}

Instruction DecodeLanewise(Statement& statement, const LaneShape& shape, LaneFunction function) {
  const size_t results = statement.is_uniform && shape.result_width == 1 ? 0
                         : shape.carries                                 ? 2
                                                                         : 1;
  statement.ExpectOperands(results + shape.widths.size() - (shape.reads_result ? 1 : 0));
  if (statement.is_uniform) return DecodeUniform(statement, shape, std::move(function));
  const u32 selection = statement.TakeBits("op_sel");
  const std::optional<LaneMap> dpp = TakeDpp(statement);
  if (dpp && shape.widths[0] == 64) statement.Refuse("DPP on 64 bits is not simulated");
  return {[result = TakeResult(statement, shape, selection),
           sources = TakeSources(statement, shape, results, selection),
           dpp = dpp ? std::make_unique<LaneMap>(*dpp) : nullptr,
           function = std::move(function)](Wave& wave) {
            Outputs outputs;
            const u64 active = Compute(wave, sources, function, outputs, dpp.get());
            result.Write(wave, outputs, active);
          },
          shape.category};
}

void Family::Add(const std::string& opcode, LaneShape shape, Destination destination,
                 const std::function<LaneFunction()>& make) const {
  shape.category = category;
  shape.reads_result = destination == Destination::kAlsoRead;
  decoders["v_" + opcode] = [shape, make](Statement& statement, const Chip&) {
    return DecodeLanewise(statement, shape, make());
  };
}

void Family::AddPacked(const std::string& opcode, const LaneShape& shape,
                       const std::function<LaneFunction()>& make) const {
  decoders["v_pk_" + opcode] = [shape, make, category = category](Statement& statement,
                                                                  const Chip&) -> Instruction {
    statement.ExpectOperands(1 + shape.widths.size());
    const std::array uppers = {statement.TakeBits("op_sel"), statement.TakeBits("op_sel_hi", ~0u)};
    const std::array negated = {statement.TakeBits("neg_lo"), statement.TakeBits("neg_hi")};
    for (Operand& operand : statement.operands) {
      // To packed integers, an inline float is an f32.
      if (operand.kind != Operand::Kind::kReal || statement.Named({"_f"})) continue;
      operand = {.kind = Operand::Kind::kInteger, .integer = static_cast<i64>(operand.Bits(32))};
    }
    std::array<std::vector<Source>, 2> halves;
    for (size_t half = 0; half < 2; ++half) {
      for (size_t i = 0; i < shape.widths.size(); ++i) {
        halves[half].push_back(HalfOf(statement.operands[1 + i], shape.result_width,
                                      (uppers[half] >> i & 1) != 0, (negated[half] >> i & 1) != 0));
      }
    }
    return {[halves, result = statement.operands[0], function = make()](Wave& wave) {
              Outputs low;
              Outputs high;
              Compute(wave, halves[0], function, low);
              Compute(wave, halves[1], function, high);
              if (result.count == 2) {
                wave.SetVector(result.first + 1, high[0]);
              } else {
                for (int lane = 0; lane < kMostLanes; ++lane) low[0][lane] |= high[0][lane] << 16;
              }
              wave.SetVector(result.first, low[0]);
            },
            category};
  };
}

}  // namespace jitattn::sim::gcn
