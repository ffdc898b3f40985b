#pragma once

#include <optional>

#include "autotune/models/model.h"

namespace jitattn {

// The same problem with as few batch entries and heads as still fill the device for a steady time,
// so that the candidates rank as they do on the whole. Most problems are their own slice.
// It has no keys that the batch only has room for, or that lie behind a window.
Problem Slice(const Problem& whole, const Model& model, const std::vector<Blueprint>& ranked);

// The leading heads, sequences and rows of a call, which are at most `share` of its work and still
// fill the device for both blueprints. There may be no such part.
std::optional<Attention> PartOfCall(const Attention& whole, double share, const Model& model,
                                    const Blueprint& one, const Blueprint& other);

}  // namespace jitattn
