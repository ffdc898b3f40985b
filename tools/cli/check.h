#pragma once

#include <jitattn/jitattn.hpp>

#include "tools/cli/output/console.h"
#include "tools/cli/problems/problem_list.h"

namespace jitattn::cli {

// Each dtype, option and layout class at least once, on sizes that leave tails.
ProblemList ConformanceProblems();

// One on each line, which is itself a problems file.
Outcome ListChecks(const ProblemList& list);

// If the request reduces sizes, problems that share a kernel share one run.
Outcome RunChecks(const Context& context, Request request, const ProblemList& list,
                  bool print_lines);

}  // namespace jitattn::cli
