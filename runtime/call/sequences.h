#pragma once

#include "compiler/launch/attention_args.h"
#include "runtime/call/sizing.h"

namespace jitattn {

class Workbench;

// Refuses offsets, lengths and pages that are out of range, naming the entry. They are on the host.
void CheckSequences(const Attention& problem, const AttentionKernelArgs& args);

// With a workbench, they are on its device. There is no result if all sequences must be equal, or
// if a tensor has no data. It refuses nothing, since a call that is only explained may hold
// anything.
std::optional<Lengths> MeasureSequences(const Attention& problem, const AttentionKernelArgs& args,
                                        Workbench* bench);

}  // namespace jitattn
