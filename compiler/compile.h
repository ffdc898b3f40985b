#pragma once

#include <functional>
#include <string>

#include "compiler/contract/target.h"
#include "ir/dialect/module.h"

namespace jitattn {

KernelImage Compile(const Module& module, const Blueprint& blueprint, const Target& target);

enum class Stage { kIr, kLowered, kLlvm, kAsm, kSass, kBinary };

// Runs the pipeline as far as `stage`. Assembly and SASS get comments that mark the kernel's
// phases.
std::string Dump(const Module& module, const Blueprint& blueprint, const Target& target,
                 Stage stage);
Resources Inspect(const Module& module, const Blueprint& blueprint, const Target& target);

// Compiles code that is no operation, such as the probes that measure a device's peaks.
KernelImage CompileProbe(const std::function<void(tile::Primitives&)>& emit, int argument_bytes,
                         const Blueprint& blueprint, const Target& target);

// Changes whenever the compiler does.
const char* CompilerFingerprint();

}  // namespace jitattn
