#pragma once

#include <jitattn/jitattn.hpp>

#include "tools/cli/output/console.h"
#include "tools/cli/problems/problem_list.h"
#include "tools/cli/problems/shard.h"

namespace jitattn::cli {

// Tunes one problem of each key in the shard, within the request's budget. Each result is stored as
// it is found.
Outcome TuneList(const Context& context, Request request, const ProblemSources& sources,
                 const Shard& shard, bool print_lines);

// Refuses to go on once a result could not be stored.
void RequireStored(const Context& context);

}  // namespace jitattn::cli
