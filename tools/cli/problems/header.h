// Finds where a problems file's rows begin, below any title and comments.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/problems/columns.h"
#include "tools/cli/problems/records.h"

namespace jitattn::cli {

struct Header {
  int line = 0;
  char delimiter = ',';
  std::vector<std::string> headings;
  std::vector<std::string> keys;

  // Of a line in its table.
  bool IsComment(std::string_view text) const;
};

bool IsBlankOrComment(std::string_view line);
bool IsJson(std::string_view line);

// Passes over any title, with a warning, and over the header. A file that has a JSON object or a
// problem's text on each line needs none.
std::optional<Header> SkipToStart(Records& records, const Columns& columns,
                                  std::vector<std::string>& warnings);

}  // namespace jitattn::cli
