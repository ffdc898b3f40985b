#include "tools/simulator/ptx/decode/decoder.h"

#include <algorithm>

namespace jitattn::sim::ptx {
namespace {

using Kind = Operand::Kind;

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

}  // namespace

Decoder::Decoder(const Statement& statement, Frame& frame, Symbols& symbols)
    : statement_(statement),
      frame_(frame),
      symbols_(symbols),
      modifiers_(Split(statement.form, '.')) {
  opcode_ = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
}

bool Decoder::HasFloatType() const {
  return std::ranges::any_of(modifiers_, [](std::string_view modifier) {
    const Type* type = FindType(modifier);
    return type != nullptr && type->is_float();
  });
}

bool Decoder::Take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers_, modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

void Decoder::Require(std::string_view modifier) { RequireOneOf({modifier}); }

std::optional<int> Decoder::TakeOneOf(std::initializer_list<std::string_view> choices) {
  auto found = std::ranges::find_first_of(modifiers_, choices);
  if (found == modifiers_.end()) return std::nullopt;
  int position = std::ranges::find(choices, *found) - choices.begin();
  modifiers_.erase(found);
  return position;
}

int Decoder::RequireOneOf(std::initializer_list<std::string_view> choices) {
  if (std::optional<int> position = TakeOneOf(choices)) return *position;
  std::string message = "expected a modifier from:";
  for (std::string_view choice : choices) message.append(" .").append(choice);
  Fail(message);
}

const Type& Decoder::TakeType(std::string_view allowed) {
  auto found = std::ranges::find_if(modifiers_, FindType);
  if (found == modifiers_.end() || std::ranges::count(Split(allowed, ' '), *found) == 0) {
    Fail("expected a type from: " + std::string(allowed));
  }
  const Type& type = *FindType(*found);
  modifiers_.erase(found);
  return type;
}

Space Decoder::TakeSpace() {
  if (Take("global")) return Space::kGlobal;
  if (TakeOneOf({"shared", "shared::cta"})) return Space::kShared;
  if (Take("local")) return Space::kLocal;
  if (Take("const")) return Space::kConst;
  if (TakeOneOf({"param", "param::entry", "param::func"})) return Space::kParam;
  return Space::kGeneric;
}

int Decoder::TakeVectorSize() { return 1 << (TakeOneOf({"v2", "v4", "v8"}).value_or(-1) + 1); }

std::optional<Rounding> Decoder::TakeRounding() {
  std::optional<int> position = TakeOneOf({"rn", "rz", "rm", "rp"});
  return position ? std::optional(static_cast<Rounding>(*position)) : std::nullopt;
}

void Decoder::RequireTarget(int sm) {
  if (symbols_.module().target < sm) Fail("needs .target sm_" + std::to_string(sm) + " or later");
}

void Decoder::RequireHopper() {
  const ModuleSyntax& module = symbols_.module();
  if (module.target != 90 || module.target_suffix != 'a') Fail("needs .target sm_90a");
}

void Decoder::RequireTensorMemory() {
  const ModuleSyntax& module = symbols_.module();
  if (module.target / 10 != 10 || module.target_suffix == 0) {
    Fail("needs .target sm_100a, sm_100f, sm_103a or sm_103f");
  }
}

const Operand& Decoder::Peek() const {
  if (operands_left() == 0) Fail("too few operands");
  return statement_.operands[next_operand_];
}

const Operand& Decoder::Next() {
  const Operand& operand = Peek();
  ++next_operand_;
  return operand;
}

uint64_t Decoder::NextInteger() {
  if (Peek().kind != Kind::kInteger) Fail("expected an integer literal");
  return Next().value;
}

std::span<const Operand> Decoder::NextList(size_t count) {
  const Operand& operand = Next();
  std::span<const Operand> items(&operand, 1);
  if (operand.kind == Kind::kList) items = operand.items;
  if (items.size() != count) Fail("expected a list of " + std::to_string(count) + " operands");
  return items;
}

void Decoder::NoteAccess(Space space, uint32_t bytes) {
  uint32_t& smallest = symbols_.kernel().smallest_shared_access;
  if (space == Space::kShared || space == Space::kGeneric) smallest = std::min(smallest, bytes);
}

Address Decoder::NextAddress(Space space) {
  const Operand& operand = Next();
  if (operand.kind != Kind::kAddress) Fail("expected an address");
  return AddressOf(operand, space);
}

std::pair<Address, std::vector<Register>> Decoder::NextTensor(size_t rank) {
  const Operand& operand = Next();
  if (operand.kind != Kind::kTensor || operand.items.size() != rank) {
    Fail("expected a tensor map and " + std::to_string(rank) + " coordinates");
  }
  std::vector<Register> coordinates;
  coordinates.reserve(rank);
  for (const Operand& item : operand.items) coordinates.push_back(Source(item, 32));
  return {AddressOf(operand, Space::kGeneric), coordinates};
}

Address Decoder::AddressOf(const Operand& operand, Space space) {
  if (operand.name.empty()) return {space, symbols_.Literal(0, 64), operand.value};
  if (auto variable = symbols_.FindVariable(frame_, statement_.scope, operand.name)) {
    bool is_call_argument = space == Space::kParam && variable->space == Space::kLocal;
    if (space != variable->space && space != Space::kGeneric && !is_call_argument) {
      Fail(operand.name + " is in another state space");
    }
    return {variable->space, symbols_.AddressOf(*variable, 0, 64), operand.value};
  }
  const int least_bits = space <= Space::kGlobal ? 64 : 32;
  return {space, Source({.name = operand.name}, least_bits, Width::kAtLeast), operand.value};
}

Register Decoder::Source(const Operand& operand, int bits, Width width) {
  if (operand.kind == Kind::kInteger || operand.kind == Kind::kFloat32 ||
      operand.kind == Kind::kFloat64) {
    return symbols_.Literal(LiteralBits(operand, bits), bits);
  }
  if (operand.kind != Kind::kName) Fail("expected a register or a literal");
  std::optional<Register> reg = symbols_.FindRegister(frame_, statement_.scope, operand.name);
  if (reg) {
    uses.reads.push_back(*reg);
  } else if (auto variable = symbols_.FindVariable(frame_, statement_.scope, operand.name)) {
    return symbols_.AddressOf(*variable, operand.value, bits);
  } else {
    reg = symbols_.FindSpecial(operand.name);
  }
  if (!reg) Fail("unknown name " + operand.name);
  CheckWidth(operand, *reg, bits, width);
  reg->negated = operand.negated;
  return *reg;
}

Register Decoder::Destination(const Operand& operand, int bits, Width width) {
  if (operand.kind != Kind::kName || operand.negated) Fail("expected a register to write");
  if (operand.name == "_") return symbols_.NewRegister(bits);
  std::optional<Register> reg = symbols_.FindRegister(frame_, statement_.scope, operand.name);
  if (!reg) Fail("unknown register " + operand.name);
  CheckWidth(operand, *reg, bits, width);
  uses.writes.push_back(*reg);
  return *reg;
}

std::pair<Register, Register> Decoder::NextDestinationPair(int bits) {
  const Operand& operand = Next();
  if (operand.kind != Kind::kPair) return {Destination(operand, bits), symbols_.NewRegister(1)};
  return {Destination(operand.items[0], bits), Destination(operand.items[1], 1)};
}

void Decoder::CheckWidth(const Operand& operand, Register reg, int bits, Width width) const {
  if (width == Width::kExact ? reg.bits != bits : reg.bits < bits) {
    Fail(operand.name + " has " + std::to_string(reg.bits) + " bits, not " + std::to_string(bits));
  }
  if (operand.value != 0 || (operand.negated && bits != 1)) Fail("bad use of " + operand.name);
}

void Decoder::MakeCollective(std::optional<Register> members) {
  flow = Flow::kCollective;
  control.members = members;
}

void Decoder::RequireAligned() {
  Require("sync");
  Require("aligned");
  MakeCollective();
}

void Decoder::Finish() const {
  if (!modifiers_.empty()) Fail("unknown modifier ." + std::string(modifiers_.front()));
  if (operands_left() != 0) Fail("too many operands");
}

void Decoder::Fail(const std::string& message) const {
  throw InvalidPtx(statement_.line, message + " in: " + statement_.text);
}

}  // namespace jitattn::sim::ptx
