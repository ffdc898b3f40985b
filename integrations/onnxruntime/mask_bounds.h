#pragma once

#include "integrations/onnxruntime/attend.h"

namespace jitattn::ort {

// Exporters hide the spare room of a cache with the lowest float. jitattn skips such keys only
// after it has read them, which gains nothing in a step of decoding. So for those steps this ends
// each sequence at the last key that its mask shows.
void BoundByMask(Attention& attention);

}  // namespace jitattn::ort
