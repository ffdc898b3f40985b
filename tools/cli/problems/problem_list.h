#pragma once

#include <string>
#include <vector>

#include "ir/problem/ranges.h"
#include "tools/cli/problems/columns.h"

namespace jitattn::cli {

// What --suite, --problems, --problem and --column name.
struct ProblemSources {
  std::vector<std::string> suites;
  std::vector<std::string> files;
  std::vector<ProblemRange> specs;
  Columns columns;

  bool empty() const { return suites.empty() && files.empty() && specs.empty(); }
  bool is_only_specs() const { return suites.empty() && files.empty(); }
};

struct ListedProblem {
  Problem problem;
  std::string name;
  std::string tag;
};

struct ProblemList {
  std::vector<ListedProblem> problems;
  // How many of each the sources held.
  size_t singles = 0;
  size_t ranges = 0;
};

// With "all".
std::vector<std::string> SuiteNames();

// The value of a --problem: a problem's text, or a line that JITATTN_RECORD wrote.
ProblemRange ParseSpec(const std::string& text);
// Refuses a range.
const Problem& TheOnlyProblem(const ProblemRange& spec);

// In these, a problem with no tag gets its suite's or its file's name. They warn on standard error.

// Every problem. Refuses ranges.
ProblemList ReadProblems(const ProblemSources& sources);
// Every problem, and one for each key of each range.
ProblemList ReadProblemsAndRanges(const ProblemSources& sources, const Keying& keying);
// Only the first problem of each key that has any work.
ProblemList ReadKeys(const ProblemSources& sources, const Keying& keying);

}  // namespace jitattn::cli
