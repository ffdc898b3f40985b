// A caller's score and mask modifiers. Problems point at them, so they last as long as the process.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/problem/attention.h"
#include "ir/term/intervals.h"
#include "ir/term/mask_bounds.h"

namespace jitattn {

inline constexpr int kMostDeclarations = 64;

// A name that a modifier may use: a table, or an i32 or f32 number.
template <typename Text>
struct Declaration {
  static constexpr int kNumber = -1;

  Text name;
  DType dtype = DType::kNone;
  int rank = kNumber;
};

// An expression, or C++; or neither.
template <typename Text>
struct ModifierText {
  Text expression;
  Text code;
};

// One stands for all the sources that differ only in literals that have become numbers.
struct Modifiers {
  struct Source {
    ModifierText<std::string_view> score;
    ModifierText<std::string_view> mask;
    std::span<const Declaration<std::string_view>> declarations;
  };

  // Where an expression spells one of the numbers.
  struct Spelling {
    size_t begin = 0;
    size_t end = 0;
    int number = 0;
    int32_t bits = 0;
  };

  bool has_code() const {
    return score.DependsOn(attn::kUsesCode) || mask.DependsOn(attn::kUsesCode);
  }

  attn::Term score = attn::Input::kScore;
  attn::Term mask = attn::Bool(true);
  attn::MaskBounds bounds;
  // Those that are used, in order of first use, so that their names leave no trace in the terms.
  std::vector<Declaration<std::string>> tables;
  std::vector<Declaration<std::string>> numbers;  // One that was a literal has no name.
  // Those that the text names to no effect.
  std::vector<Declaration<std::string>> idle;

  // Of the first such source.
  ModifierText<std::string> score_text;
  ModifierText<std::string> mask_text;
  std::vector<Spelling> score_spellings;
  std::vector<Spelling> mask_spellings;
  // One stands for all that have the same terms. It has no text.
  const Modifiers* canonical = nullptr;
};

// A process refuses more Modifiers than this.
inline constexpr size_t kMostModifiers = 1 << 16;
// Once a text has had this many, by literals that pay to stay, those become numbers too.
inline constexpr int kMostVariants = 16;
// How many sources are remembered. One that has been forgotten is parsed again.
inline constexpr size_t kMostRememberedSources = 1 << 12;

// What one source means.
struct ModifiersInUse {
  // A source that is remembered allocates nothing. Takes a lock.
  static ModifiersInUse Of(const Modifiers::Source& source);

  // Sets a problem's modifiers and their literals, and what they mean for its signature.
  void AddTo(Attention& problem) const;

  const Modifiers* modifiers = nullptr;          // Null if they change nothing.
  std::array<int32_t, kMostNumbers> literals{};  // The bits of the numbers that have no names.
};

}  // namespace jitattn
