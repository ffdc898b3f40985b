#pragma once

#include "ir/problem/attention.h"
#include "ir/term/term.h"

namespace jitattn::attn {

// Softcap, ALiBi and bias join the score modifier; causality, the window and a boolean mask join
// the mask modifier. Nothing after this point knows them by name.
Term ScoreOf(const Attention& problem);
Term MaskOf(const Attention& problem);

// The one exception: a score that has a softcap and nothing else keeps its order and lies within
// the cap, so a kernel can do with less.
bool IsOnlySoftcap(const Term& score);

}  // namespace jitattn::attn
