#pragma once

#include "runtime/devices/device.h"

namespace jitattn {

// Compiles, loads and runs a tiny attention kernel, apart from every cache and counter. Throws if
// that fails or its result is wrong. `memory` is the device's own.
void RunSelfTest(Device& device, DLDevice memory);

}  // namespace jitattn
