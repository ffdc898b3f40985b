#pragma once

#include "compiler/launch/attention_args.h"
#include "runtime/call/sizing.h"

namespace jitattn {

class Workbench;

// Refuses the first of a ragged batch's offsets that is out of order or of range, and otherwise
// gives the tokens of this sequence.
int64_t CheckedSpan(std::string_view name, const TensorArg& offsets, DType dtype, int64_t sequence,
                    int64_t tokens);

// Refuses offsets, lengths, indices and pages that are out of range, naming the entry. They are on
// the host.
void CheckSequences(const Attention& problem, const AttentionKernelArgs& args);

// Whether no tensor of offsets or lengths lacks its data.
bool HasLengths(const Attention& problem, const AttentionKernelArgs& args);

// With a workbench, they are on its device. There is no result if all sequences must be equal, or
// if a tensor has no data. It refuses nothing, since a call that is only explained may hold
// anything.
std::optional<Lengths> MeasureSequences(const Attention& problem, const AttentionKernelArgs& args,
                                        Workbench* bench);

// The rest read the host, and refuse nothing.

// Of one cohort's sequences, without those that have no queries.
Lengths MeasureCohort(const Attention& problem, const AttentionKernelArgs& args,
                      const CohortArgs& cohort);

// The whole pages that begin every sequence with queries, and that all those queries are past.
PrefixArgs SharedPages(const Attention& problem, const AttentionKernelArgs& args);

}  // namespace jitattn
