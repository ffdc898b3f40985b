#pragma once

#include <string>

namespace jitattn::nvidia {

// A cubin's SASS, with any line information as comments. It needs nvdisasm on the PATH.
std::string Disassemble(const std::string& cubin);

}  // namespace jitattn::nvidia
