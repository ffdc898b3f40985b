#include "tools/simulator/gcn/statement.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <format>

#include "tools/simulator/core/minifloat.h"

namespace jitattn::sim::gcn {
namespace {

bool Unwrap(std::string_view& text, std::string_view open, std::string_view close) {
  if (!text.starts_with(open) || !text.ends_with(close)) return false;
  text = text.substr(open.size(), text.size() - open.size() - close.size());
  return true;
}

bool IsNumber(std::string_view text) {
  return !text.empty() && std::isdigit(text[text.starts_with('-') && text.size() > 1]) != 0;
}

int64_t Integer(std::string_view text) { return std::stoull(std::string(text), nullptr, 0); }

Operand ParseOperand(std::string_view text) {
  static const std::map<std::string_view, std::pair<int, int>> kNamed = {
      {"vcc", {kVcc, 2}},           {"vcc_lo", {kVcc, 1}},
      {"vcc_hi", {kVcc + 1, 1}},    {"m0", {kM0, 1}},
      {"exec", {kExec, 2}},         {"exec_lo", {kExec, 1}},
      {"exec_hi", {kExec + 1, 1}},  {"flat_scratch_lo", {102, 1}},
      {"flat_scratch_hi", {103, 1}}};
  Operand operand;
  operand.negated = Unwrap(text, "neg(", ")") || (!IsNumber(text) && Unwrap(text, "-", ""));
  operand.absolute = Unwrap(text, "|", "|");
  operand.sign_extended = Unwrap(text, "sext(", ")");
  if (Unwrap(text, "", ".l")) operand.part = Operand::Part::kLowHalf;
  if (Unwrap(text, "", ".h")) operand.part = Operand::Part::kHighHalf;
  if (text == "off" || text == "null") {
    operand.kind = Operand::Kind::kOff;
  } else if (IsNumber(text) && text.find('.') != std::string_view::npos) {
    operand.kind = Operand::Kind::kReal;
    operand.real = std::stod(std::string(text));
  } else if (IsNumber(text)) {
    operand.kind = Operand::Kind::kInteger;
    operand.integer = Integer(text);
  } else if (const auto named = kNamed.find(text); named != kNamed.end()) {
    operand.kind = Operand::Kind::kRegister;
    std::tie(operand.first, operand.count) = named->second;
  } else if (text.size() > 1 && text.find_first_of("svat") == 0) {
    std::string_view range = text.substr(text.starts_with("ttmp") ? 4 : 1);
    Unwrap(range, "[", "]");
    if (!IsNumber(range)) return operand;
    operand.kind = Operand::Kind::kRegister;
    operand.count = Integer(range.substr(range.find(':') + 1)) - Integer(range) + 1;
    operand.first = Integer(range) + (text[0] == 's'   ? 0
                                      : text[0] == 't' ? kFirstTtmp
                                      : text[0] == 'v' ? kFirstVgpr
                                                       : kFirstAgpr);
  }
  return operand;
}

// At spaces that no bracket encloses.
std::vector<std::string_view> Words(std::string_view line) {
  std::vector<std::string_view> words;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i <= line.size(); ++i) {
    const char character = i < line.size() ? line[i] : ' ';
    depth += (character == '(' || character == '[') - (character == ')' || character == ']');
    if (depth > 0 || std::isspace(character) == 0) continue;
    if (i > start) words.push_back(line.substr(start, i - start));
    start = i + 1;
  }
  return words;
}

}  // namespace

uint64_t Operand::Bits(int width) const {
  if (kind != Kind::kReal) return integer;
  if (width == 64) return std::bit_cast<uint64_t>(real);
  return EncodeFloat(real, width == 16 ? kFloat16 : kFloat32);
}

Statement::Statement(std::string_view line) {
  const std::vector<std::string_view> words = Words(line);
  std::string_view name = words.at(0);
  text = name;
  for (const char* suffix : {"_dpp", "_e32", "_e64", "_sdwa"}) Unwrap(name, "", suffix);
  opcode = form = name;
  bool is_operand = opcode != "s_waitcnt" && !Named({"_inv", "_wb"});
  for (size_t i = 1; i < words.size(); ++i) {
    std::string_view word = words[i];
    text += std::format(" {}", word);
    if (is_operand) {
      is_operand = Unwrap(word, "", ",");
      operands.push_back(ParseOperand(word));
    } else {
      const size_t end = std::min(word.find_first_of(":("), word.size());
      modifiers[std::string(word.substr(0, end))] = word.substr(std::min(end + 1, word.size()));
    }
  }
}

std::optional<std::string> Statement::Take(const std::string& modifier) {
  auto node = modifiers.extract(modifier);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

int64_t Statement::TakeInteger(const std::string& modifier) {
  return Integer(Take(modifier).value_or("0"));
}

uint32_t Statement::TakeBits(const std::string& modifier, uint32_t otherwise) {
  const std::optional<std::string> list = Take(modifier);
  if (!list) return otherwise;
  uint32_t bits = 0;
  for (size_t i = 1; i < list->size(); i += 2) bits |= ((*list)[i] == '1' ? 1 : 0) << i / 2;
  return bits;
}

bool Statement::Named(std::initializer_list<std::string_view> parts) const {
  return std::ranges::any_of(parts, [&](auto part) { return form.find(part) != form.npos; });
}

bool Statement::IsTranscendental() const {
  return Named({"v_exp", "v_log", "v_rcp", "v_rsq", "v_sqrt", "v_sin", "v_cos"});
}

size_t Statement::ResultCount() const {
  const bool has_two = Named({"swap", "_co_", "div_scale", "64_u32", "64_i32"});
  return has_two && form.starts_with("v_") ? 2 : 1;
}

void Statement::ExpectOperands(size_t count) const {
  if (operands.size() != count) Refuse(std::format("it should have {} operands", count));
  for (const Operand& operand : operands) {
    if (operand.kind == Operand::Kind::kOther) Refuse("an operand is not simulated");
  }
}

void Statement::Refuse(std::string_view why) const {
  throw InvalidCodeObject(std::format("{}: {}", text, why));
}

}  // namespace jitattn::sim::gcn
