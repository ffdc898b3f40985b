#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/problem/ranges.h"
#include "tools/cli/problems/columns.h"

namespace jitattn::cli {

inline constexpr size_t kLargestProblemsFile = 256 << 20;

struct ProblemsRow {
  ProblemRange problems;
  std::string name;
  std::string tag;
};

using RowVisitor = std::function<void(const ProblemsRow&)>;

// A table under a header, or a JSON object or a problem's text on each line. Errors give the line,
// the column and the cause. A table's columns are counted in cells, and a line's in bytes. Returns
// warnings of what was passed over or guessed, in case it was meant otherwise.
std::vector<std::string> ParseProblemsFile(std::string_view bytes, const Columns& columns,
                                           const RowVisitor& visit);

}  // namespace jitattn::cli
