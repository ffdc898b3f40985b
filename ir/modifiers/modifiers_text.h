// The keys of a problem's text that give its modifiers:
//
//   mask_mod="doc[b, q] == doc[b, kv] && q - kv < w",tables="doc=i32:2 w=128",visible=0.1
#pragma once

#include <functional>
#include <optional>

#include "ir/problem/attention.h"
#include "support/text.h"

namespace jitattn {

// Whether the key's value is text in which case and spaces matter.
bool IsModifierKey(std::string_view key);

// Empty, or from a comma. A tuning key has only a hash of the modifiers, which cannot be read back.
std::string ModifiersText(const Attention& problem);
// What a tuning key would have for ModifiersText if no literal had become a number. Caches hold
// measurements under such keys. Empty if none has.
std::optional<std::string> KeyTextOfLiterals(const Attention& problem);
void ReadModifiers(const std::function<const Field*(const std::string&)>& find, Attention& problem);

}  // namespace jitattn
