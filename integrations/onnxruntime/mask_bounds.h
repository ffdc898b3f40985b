#pragma once

#include "integrations/onnxruntime/attend.h"

namespace jitattn::ort {

// Exporters spell causality and padding out in a mask, whose hidden keys a kernel would still
// visit. This sets the lengths and the diagonal that the mask lies within, and removes the mask if
// it says no more than they do. The result of the attention stays the same.
void BoundByMask(const Run& run, Attention& attention);

}  // namespace jitattn::ort
