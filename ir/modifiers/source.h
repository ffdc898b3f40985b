// From modifiers' text to their terms.
#pragma once

#include <optional>

#include "ir/modifiers/literals.h"
#include "ir/modifiers/modifiers.h"

namespace jitattn {

struct ParsedSource {
  Modifiers modifiers;
  std::array<int32_t, kMostNumbers> literals{};  // The bits of the numbers that have no names.
};

// With no `lifting`, every literal stays in the terms.
ParsedSource Parse(const Modifiers::Source& source, std::optional<attn::Lifting> lifting);

}  // namespace jitattn
