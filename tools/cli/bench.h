#pragma once

#include <jitattn/jitattn.hpp>

#include "tools/cli/output/console.h"
#include "tools/cli/problems/problem_list.h"

namespace jitattn::cli {

struct BenchFiles {
  std::string csv;
  std::string plot;
};

Outcome RunBench(const Context& context, Request request, const std::vector<ListedProblem>& list,
                 const BenchFiles& files, bool print_lines);

}  // namespace jitattn::cli
