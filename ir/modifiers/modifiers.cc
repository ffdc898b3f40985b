#include "ir/modifiers/modifiers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>
#include <absl/strings/ascii.h>
#include <llvm/Support/BLAKE3.h>

#include "ir/modifiers/source.h"
#include "support/error.h"
#include "support/mutex.h"

namespace jitattn {
namespace {

using Identity = std::array<uint8_t, 16>;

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

// With a # for each number. That of C++ is whole, since its numbers all stay.
ModifierText<std::string> Outline(const ModifierText<std::string>& text) {
  std::string outline;
  for (const char c : text.expression) {
    const char last = outline.empty() ? ' ' : outline.back();
    if (last == '#' && (IsWordCharacter(c) || c == '.')) continue;
    outline += absl::ascii_isdigit(c) && !IsWordCharacter(last) ? '#' : c;
  }
  return {outline, text.code};
}

Identity OutlineOf(const Modifiers& modifiers) {
  return Hasher().Add(Outline(modifiers.score_text)).Add(Outline(modifiers.mask_text)).result();
}

class Registry {
 public:
  ModifiersInUse MeaningOf(const Modifiers::Source& source) {
    const Identity identity =
        Hasher().Add(source.score).Add(source.mask).AddAll(source.declarations).result();
    {
      const ReaderLock lock(mutex_);
      if (const auto found = by_source_.find(identity); found != by_source_.end())
        return found->second;
    }
    ParsedSource parsed = Parse(source, attn::Lifting::kFree);
    if (IsOneVariantTooMany(parsed.modifiers)) parsed = Parse(source, attn::Lifting::kAll);
    const MutexLock lock(mutex_);
    const ModifiersInUse meaning{Keep(std::move(parsed.modifiers)), parsed.literals};
    if (by_source_.size() == kMostRememberedSources) by_source_.clear();
    return by_source_[identity] = meaning;
  }

 private:
  using Hashes = std::pair<uint64_t, uint64_t>;
  using Key = std::tuple<Identity, Identity, Hashes>;

  static Hashes HashesOf(const Modifiers& modifiers) {
    return {modifiers.score->hash, modifiers.mask->hash};
  }
  static Key KeyOf(const Modifiers& modifiers) {
    return {
        OutlineOf(modifiers),
        Hasher().AddAll(modifiers.tables).AddAll(modifiers.numbers).AddAll(modifiers.idle).result(),
        HashesOf(modifiers)};
  }

  bool IsOneVariantTooMany(const Modifiers& parsed) {
    const Key key = KeyOf(parsed);
    const ReaderLock lock(mutex_);
    const auto variants = variants_.find(std::get<0>(key));
    return variants != variants_.end() && variants->second >= kMostVariants && !kept_.contains(key);
  }

  const Modifiers* Keep(Modifiers parsed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (parsed.score.Is(attn::Input::kScore) && parsed.mask.Is(attn::Bool(true))) return nullptr;
    const Key key = KeyOf(parsed);
    if (const auto found = kept_.find(key); found != kept_.end()) return &found->second;
    Require(kept_.size() < kMostModifiers,
            "this process has used {} different modifiers, which is the limit; keep their text "
            "the same, and pass what changes in tables",
            kMostModifiers);
    const auto [place, is_new] = canonical_.try_emplace(HashesOf(parsed), parsed);
    if (is_new) {
      place->second.score_text = place->second.mask_text = {};
      place->second.score_spellings = place->second.mask_spellings = {};
      place->second.canonical = &place->second;
    }
    parsed.canonical = &place->second;
    ++variants_[std::get<0>(key)];
    return &kept_.try_emplace(key, std::move(parsed)).first->second;
  }

  SharedMutex mutex_;
  absl::flat_hash_map<Identity, ModifiersInUse> by_source_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_map<Key, Modifiers> kept_ ABSL_GUARDED_BY(mutex_);
  absl::node_hash_map<Hashes, Modifiers> canonical_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Identity, int> variants_ ABSL_GUARDED_BY(mutex_);  // By outline.
};

}  // namespace

ModifiersInUse ModifiersInUse::Of(const Modifiers::Source& source) {
  static Registry& registry = *new Registry();
  return registry.MeaningOf(source);
}

void ModifiersInUse::AddTo(Attention& problem) const {
  Require(!problem.signature.backward || !modifiers->score.DependsOn(attn::kUsesCode),
          "DeviceCode has no gradient; write score_mod as an expression or a Python function");
  problem.modifiers = modifiers;
  problem.numbers = literals;
  problem.signature.looks_up =
      modifiers->score.DependsOn(attn::kUsesTable) || modifiers->mask.DependsOn(attn::kUsesTable);
  problem.signature.device_code = modifiers->has_code();
  if (modifiers->bounds.needs_map() && !problem.signature.lists_keys())
    problem.signature.operands[Operand::kBlockMap] = {DType::kI32};
}

}  // namespace jitattn
