#include "ir/modifiers/modifiers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <llvm/Support/BLAKE3.h>

#include "ir/modifiers/expression.h"
#include "support/error.h"
#include "support/mutex.h"
#include "support/stack.h"

namespace jitattn {
namespace {

using attn::Input;
using attn::Kind;
using attn::Scope;
using attn::Term;
using attn::TermType;
using Identity = std::array<uint8_t, 16>;

constexpr auto kInputNames =
    std::to_array<std::string_view>({"score", "b", "h", "q", "kv", "q_offset"});

class Hasher {
 public:
  template <typename Text>
  Hasher& Add(const ModifierText<Text>& text) {
    return Add(text.expression, 0).Add(text.code, 0);
  }
  template <typename Declarations>
  Hasher& AddAll(const Declarations& all) {
    for (const auto& each : all) Add(each.name, 256 * each.rank + static_cast<int>(each.dtype));
    return *this;
  }
  Identity result() { return state_.final<sizeof(Identity)>(); }

 private:
  Hasher& Add(std::string_view text, int64_t tag) {
    const std::array<int64_t, 2> header = {std::ssize(text), tag};
    state_.update(llvm::StringRef(reinterpret_cast<const char*>(&header), sizeof header));
    state_.update(llvm::StringRef(text));
    return *this;
  }

  llvm::BLAKE3 state_;
};

template <typename Text>
Term TermOf(const Declaration<Text>& declared, int index) {
  if (declared.rank < 0) {
    return Term(
        {.kind = Kind::kNumber, .type = attn::TypeOfElement(declared.dtype), .index = index});
  }
  return Term({.kind = Kind::kTable,
               .type = TermType::kTable,
               .index = index,
               .dtype = declared.dtype,
               .rank = declared.rank});
}

// Passes the inputs, and whatever else the body names.
Term CallOf(std::string_view what, const std::string& body, const Scope& scope, TermType result) {
  Require(body.size() <= attn::kLongestExpression, "{} has {} characters; the limit is {}", what,
          body.size(), attn::kLongestExpression);
  const std::vector<std::string_view> words = Words(body);
  auto code = std::make_shared<attn::DeviceCode>(attn::DeviceCode{body});
  Term::Node node{.kind = Kind::kCode, .type = result, .code = code};
  for (const auto& [name, term] : scope) {
    if (std::ranges::count(words, name) == 0) continue;
    code->names.push_back(name);
    node.operands.push_back(term->type == TermType::kTable && term->rank == 0 ? Lookup(term, {})
                                                                              : term);
  }
  return Term(std::move(node));
}

void ParseInto(Modifiers& modifiers, Scope scope) {
  const auto parse = [&](std::string_view what, const ModifierText<std::string>& text, Term& term) {
    Require(text.expression.empty() || text.code.empty(),
            "{0}_mod and {0}_code are both given; use one", what);
    if (!text.code.empty()) term = CallOf(Format("{}_code", what), text.code, scope, term->type);
    if (text.expression.empty()) return;
    term = attn::ParseExpression(Format("{}_mod", what), text.expression, scope, term->type);
  };
  for (size_t i = 0; i < kInputNames.size(); ++i) {
    Require(scope.emplace(kInputNames[i], static_cast<Input>(i)).second,
            "a table is named {}, which modifiers already have; rename it", kInputNames[i]);
  }
  parse("score", modifiers.score_text, modifiers.score);
  scope.erase("score");
  parse("mask", modifiers.mask_text, modifiers.mask);
}

Modifiers Parse(const Modifiers::Source& source) {
  Modifiers modifiers;
  modifiers.score_text = {std::string(source.score.expression), std::string(source.score.code)};
  modifiers.mask_text = {std::string(source.mask.expression), std::string(source.mask.code)};
  Scope scope;
  for (const auto& declared : source.declarations) {
    Require(attn::IsIdentifier(declared.name) && declared.name.size() <= 64,
            "a table is named '{}'; use up to 64 letters, digits and _", declared.name);
    Require(declared.rank <= kMostTableDims, "the table {} has {} dims; the limit is {}",
            declared.name, declared.rank, kMostTableDims);
    const int index = kMostDeclarations + scope.size();
    Require(scope.emplace(declared.name, TermOf(declared, index)).second, "two tables are named {}",
            declared.name);
  }
  ParseInto(modifiers, scope);

  // The mask's come first, so that it is the same term under any score modifier.
  for (const Term& part : attn::PartsOf({modifiers.mask, modifiers.score})) {
    if (part->kind != Kind::kTable && part->kind != Kind::kNumber) continue;
    const auto& [name, dtype, rank] = source.declarations[part->index - kMostDeclarations];
    auto& used = rank < 0 ? modifiers.numbers : modifiers.tables;
    used.push_back({std::string(name), dtype, rank});
    scope.find(name)->second = TermOf(used.back(), used.size() - 1);
  }
  Require(modifiers.tables.size() <= kMostTables && modifiers.numbers.size() <= kMostNumbers,
          "the modifiers use {} tables and {} numbers; the limits are {} and {}",
          modifiers.tables.size(), modifiers.numbers.size(), kMostTables, kMostNumbers);
  ParseInto(modifiers, scope);
  modifiers.bounds = attn::AnalyzeMask(modifiers.mask);
  for (const auto& [name, dtype, rank] : source.declarations) {
    const auto named = [&](const ModifierText<std::string>& text) {
      return std::ranges::count(Words(text.expression), name) > 0;
    };
    if (scope.find(name)->second->index >= kMostDeclarations &&
        (named(modifiers.score_text) || named(modifiers.mask_text))) {
      modifiers.idle.push_back({std::string(name), dtype, rank});
    }
  }
  std::ranges::sort(modifiers.idle, {}, &Declaration<std::string>::name);
  return modifiers;
}

struct Registry {
  const Modifiers* Add(Modifiers parsed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (parsed.score.Is(Input::kScore) && parsed.mask.Is(attn::Bool(true))) return nullptr;
    const auto [place, is_new] =
        canonical.try_emplace(std::pair(parsed.score->hash, parsed.mask->hash), parsed);
    if (is_new) {
      place->second.score_text = place->second.mask_text = {};
      place->second.canonical = &place->second;
    }
    parsed.canonical = &place->second;
    const Identity text = Hasher()
                              .Add(parsed.score_text)
                              .Add(parsed.mask_text)
                              .AddAll(parsed.tables)
                              .AddAll(parsed.numbers)
                              .AddAll(parsed.idle)
                              .result();
    return &by_text.try_emplace(text, std::move(parsed)).first->second;
  }

  SharedMutex mutex;
  absl::flat_hash_map<Identity, const Modifiers*> by_source ABSL_GUARDED_BY(mutex);
  absl::node_hash_map<Identity, Modifiers> by_text ABSL_GUARDED_BY(mutex);
  absl::node_hash_map<std::pair<uint64_t, uint64_t>, Modifiers> canonical ABSL_GUARDED_BY(mutex);
};

}  // namespace

const Modifiers* Modifiers::Of(const Source& source) {
  static Registry& registry = *new Registry();
  const Identity identity =
      Hasher().Add(source.score).Add(source.mask).AddAll(source.declarations).result();
  {
    const ReaderLock lock(registry.mutex);
    if (const auto found = registry.by_source.find(identity); found != registry.by_source.end())
      return found->second;
  }
  Modifiers parsed = OnLargeStack([&] { return Parse(source); });
  const MutexLock lock(registry.mutex);
  return registry.by_source[identity] = registry.Add(std::move(parsed));
}

void Modifiers::AddTo(Attention& problem) const {
  Require(!problem.signature.backward || !score.DependsOn(attn::kUsesCode),
          "DeviceCode has no gradient; write score_mod as an expression or a Python function");
  problem.modifiers = this;
  problem.signature.looks_up =
      score.DependsOn(attn::kUsesTable) || mask.DependsOn(attn::kUsesTable);
  problem.signature.device_code = has_code();
  if (bounds.needs_map()) problem.signature.operands[Operand::kBlockMap] = {DType::kI32};
}

}  // namespace jitattn
