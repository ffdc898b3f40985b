#include "compiler/codegen/comments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <optional>
#include <vector>

#include "support/text.h"

namespace jitattn {
namespace {

using Fields = std::vector<std::string_view>;

Fields FieldsOf(std::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

// Enough of an instruction to know it again, though labels be numbered otherwise. Empty for a
// directive, a label or a comment.
Fields StartOfInstruction(Fields fields) {
  if (fields.empty() || fields[0].ends_with(':') || fields[0].starts_with("//") ||
      fields[0].find_first_of(".;#") == 0) {
    return {};
  }
  fields.resize(2);
  return fields;
}

// Of `.loc 1 LINE 0`, or of nvdisasm's `//## File "phases", line LINE`.
std::optional<int64_t> LineIn(const Fields& fields) {
  if (fields.size() > 2 && fields[0] == ".loc") return ParseInteger(fields[2]);
  if (fields.size() > 4 && fields[0] == "//##") return ParseInteger(fields[4]);
  return std::nullopt;
}

struct Located {
  Fields start;
  int64_t line = 0;
};

std::vector<Located> InstructionsOf(std::string_view located) {
  std::vector<Located> instructions;
  int64_t line = 0;
  for (const std::string_view text : absl::StrSplit(located, '\n')) {
    const Fields fields = FieldsOf(text);
    // What several phases share has line 0, and goes with what comes before it.
    if (const int64_t given = LineIn(fields).value_or(0); given > 0) line = given;
    if (Fields start = StartOfInstruction(fields); !start.empty())
      instructions.push_back({std::move(start), line});
  }
  return instructions;
}

}  // namespace

std::string WithPhaseComments(std::string_view listing, std::string_view located,
                              std::span<const std::string_view> names, std::string_view comment) {
  const std::vector<Located> instructions = InstructionsOf(located);
  auto next = instructions.begin();
  int64_t shown = 0;
  std::vector<std::string> lines;
  for (const std::string_view text : absl::StrSplit(listing, '\n')) {
    if (const Fields start = StartOfInstruction(FieldsOf(text)); !start.empty()) {
      if (next == instructions.end() || next->start != start) {
        return Format("{} No phases are marked, because tracing them changed the code.\n{}",
                      comment, listing);
      }
      if (next->line != shown && next->line <= std::ssize(names))
        lines.push_back(Format("\t{} phase: {}", comment, names[next->line - 1]));
      shown = next++->line;
    }
    lines.emplace_back(text);
  }
  return absl::StrJoin(lines, "\n");
}

}  // namespace jitattn
