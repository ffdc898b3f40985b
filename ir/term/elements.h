// Single stored elements, on the host.
#pragma once

#include <string>

#include "ir/term/interpreter.h"
#include "support/dtype.h"

namespace jitattn {

// The bytes of the nearest element.
std::string Encode(DType dtype, double value);
double Decode(DType dtype, const void* element);
std::array<float, kBlockElements> DecodeBlock(DType dtype, const void* block);
attn::Number DecodeNumber(DType dtype, const void* element);

}  // namespace jitattn
