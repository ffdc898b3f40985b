#include "tools/simulator/ptx/decode/symbols.h"

#include <algorithm>
#include <charconv>

#include "tools/simulator/ptx/text/types.h"

namespace jitattn::sim::ptx {
namespace {

std::optional<Special> ParseSpecial(std::string_view name) {
  using enum Special::Kind;
  static constexpr std::pair<std::string_view, Special::Kind> kVectors[] = {
      {"%tid.", kThreadIndex},
      {"%ntid.", kBlockSize},
      {"%ctaid.", kBlockIndex},
      {"%nctaid.", kGridSize}};
  static constexpr std::pair<std::string_view, Special::Kind> kScalars[] = {
      {"%laneid", kLane},
      {"%warpid", kWarp},
      {"%lanemask_eq", kLaneMaskEq},
      {"%lanemask_lt", kLaneMaskLt},
      {"%lanemask_le", kLaneMaskLe},
      {"%lanemask_gt", kLaneMaskGt},
      {"%lanemask_ge", kLaneMaskGe},
      {"%dynamic_smem_size", kDynamicSharedBytes}};
  for (auto [prefix, kind] : kVectors) {
    if (name.substr(0, name.size() - 1) == prefix && name.back() >= 'x' && name.back() <= 'z') {
      return Special{kind, name.back() - 'x'};
    }
  }
  for (auto [scalar, kind] : kScalars) {
    if (name == scalar) return Special{kind};
  }
  return std::nullopt;
}

// `%r<8>` declares %r0 to %r7.
const RegisterDeclaration* FindDeclaration(const Scope& scope, std::string_view name) {
  auto single = scope.registers.find(name);
  if (single != scope.registers.end() && single->second.count == 0) return &single->second;
  const size_t stem = name.find_last_not_of("0123456789") + 1;
  auto range = scope.registers.find(name.substr(0, stem));
  uint64_t index = 0;
  if (range == scope.registers.end() ||
      std::from_chars(name.begin() + stem, name.end(), index).ec != std::errc()) {
    return nullptr;
  }
  return index < range->second.count ? &range->second : nullptr;
}

uint32_t Reserve(uint32_t& used, const Variable& variable, uint32_t origin = 0) {
  uint64_t address = AlignUp(origin + used, variable.alignment);
  if (address + variable.bytes > INT32_MAX) throw InvalidPtx(variable.line, "too much storage");
  used = address + variable.bytes - origin;
  return address;
}

}  // namespace

std::optional<Register> Symbols::FindRegister(Frame& frame, int scope, const std::string& name) {
  for (; scope >= 0; scope = frame.function.scopes[scope].parent) {
    if (const auto* declaration = FindDeclaration(frame.function.scopes[scope], name)) {
      auto [entry, is_new] = frame.registers.try_emplace({scope, name});
      if (is_new) entry->second = NewRegister(declaration->bits);
      return entry->second;
    }
  }
  return std::nullopt;
}

std::optional<Register> Symbols::FindSpecial(const std::string& name) {
  if (name == "WARP_SZ") return Literal(kWarpSize, 32);
  if (name == "%cluster_ctarank") return Literal(0, 32);  // A cluster is one block here.
  std::optional<Special> special = ParseSpecial(name);
  if (!special) return std::nullopt;
  auto [entry, is_new] = specials_.try_emplace(name);
  if (is_new) {
    entry->second = NewRegister(32);
    kernel_.specials.emplace_back(entry->second, *special);
  }
  return entry->second;
}

std::optional<Location> Symbols::FindVariable(const Frame& frame, int scope,
                                              const std::string& name) {
  for (; scope >= 0; scope = frame.function.scopes[scope].parent) {
    const NameMap<Variable>& variables = frame.function.scopes[scope].variables;
    if (auto found = variables.find(name); found != variables.end()) return Place(found->second);
  }
  if (auto found = frame.parameters.find(name); found != frame.parameters.end()) {
    return found->second;
  }
  if (auto found = globals_.find(name); found != globals_.end()) return found->second;
  auto found = std::ranges::find(module_.variables, name, &Variable::name);
  if (found != module_.variables.end()) return Place(*found);
  return std::nullopt;
}

Location Symbols::Place(const Variable& variable) {
  if (auto known = placed_.find(&variable); known != placed_.end()) return known->second;
  Location location{variable.space, 0};
  if (variable.space == Space::kShared && variable.is_extern) {
    dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, variable.alignment);
    location.is_dynamic_shared = true;
  } else if (variable.space == Space::kShared) {
    location.address = Reserve(kernel_.static_shared_bytes, variable, kSharedOrigin);
  } else if (variable.space == Space::kLocal || variable.space == Space::kParam) {
    // The arguments of a call are private to the thread, like its locals.
    location = {Space::kLocal, Reserve(kernel_.local_bytes, variable)};
  } else {
    throw InvalidPtx(variable.line, variable.name + " must be defined at module scope");
  }
  return placed_[&variable] = location;
}

Register Symbols::NewRegister(int bits) {
  uint32_t& count = bits == 1    ? kernel_.predicate_registers
                    : bits <= 32 ? kernel_.narrow_registers
                                 : kernel_.wide_registers;
  return {count++, static_cast<uint8_t>(bits)};
}

Register Symbols::Literal(uint64_t value, int bits) {
  auto [entry, is_new] = literals_.try_emplace({value, bits});
  if (is_new) {
    entry->second = NewRegister(bits);
    kernel_.literals.emplace_back(entry->second, value);
  }
  return entry->second;
}

Register Symbols::AddressOf(const Location& variable, uint64_t offset, int bits) {
  if (!variable.is_dynamic_shared) return Literal(variable.address + offset, bits);
  dynamic_shared_literals_.push_back(kernel_.literals.size());
  return kernel_.literals.emplace_back(NewRegister(bits), offset).first;
}

Register Symbols::Carry() {
  if (!carry_) carry_ = NewRegister(1);
  return *carry_;
}

Location Symbols::AddParameter(const Variable& parameter) {
  uint32_t offset = Reserve(kernel_.parameter_bytes, parameter);
  kernel_.parameters.push_back({offset, static_cast<uint32_t>(parameter.bytes)});
  return {Space::kParam, offset};
}

void Symbols::Finish() {
  uint64_t base = AlignUp(kSharedOrigin + kernel_.static_shared_bytes, dynamic_shared_alignment_);
  kernel_.static_shared_bytes = base - kSharedOrigin;
  for (size_t literal : dynamic_shared_literals_) kernel_.literals[literal].second += base;
}

}  // namespace jitattn::sim::ptx
