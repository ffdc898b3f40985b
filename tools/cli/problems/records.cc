#include "tools/cli/problems/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <llvm/Support/ConvertUTF.h>
#include <llvm/Support/JSON.h>

#include <algorithm>

#include "support/error.h"

namespace jitattn::cli {

std::string DecodeText(std::string_view bytes) {
  Require(!bytes.starts_with("PK\3\4"), "it is a workbook or a zip archive; save it as CSV");
  std::string text(bytes);
  if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()})) {
    const std::string wide = std::exchange(text, "");
    Require(llvm::convertUTF16ToUTF8String(llvm::ArrayRef(wide.data(), wide.size()), text),
            "it begins as UTF-16, and is not");
  }
  // Joined files have a byte-order mark at each seam, and spreadsheets write no-break spaces.
  absl::StrReplaceAll({{"\ufeff", ""},
                       {"\r\r\n", "\n"},
                       {"\r\n", "\n"},
                       {"\r", "\n"},
                       {"\u00a0", " "},
                       {"\u202f", " "}},
                      &text);
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    Refuse("line {}, column {}: there is a zero byte; save the file as UTF-8 text",
           std::count(text.begin(), text.begin() + zero, '\n') + 1, zero - text.rfind('\n', zero));
  }
  return text;
}

std::string Printable(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isprint)) return std::string(text);
  std::string valid = llvm::json::fixUTF8(text);
  absl::StrReplaceAll({{"\ufffe", " "}, {"\uffff", " "}}, &valid);  // XML forbids them.
  std::ranges::replace_if(valid, absl::ascii_iscntrl, ' ');
  return valid;
}

std::string Place(int line, size_t column) { return Format("line {}, column {}", line, column); }

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 80;
  return Printable(text.substr(0, kLongest));
}

std::string_view Records::Take(size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  line_ += std::ranges::count(taken, '\n');
  return taken;
}

std::string_view Records::NextLine() {
  const std::string_view text = Take(rest_.find('\n'));
  Require(text.size() <= kLongestRow, "line {}, column {}: the line is longer than {} KiB", line_,
          kLongestRow + 1, kLongestRow >> 10);
  Take(1);
  return text;
}

std::string Records::NextCell(char delimiter, size_t column) {
  const int first_line = line_;
  const std::string ends = {delimiter, '\n'};
  Take(rest_.find_first_not_of(' '));
  if (!rest_.starts_with('"')) return std::string(Take(rest_.find_first_of(ends)));
  std::string cell;
  for (bool doubled = false; rest_.starts_with('"'); doubled = true) {
    const size_t close = rest_.find('"', 1);
    Require(close != std::string_view::npos, "line {}, column {}: a quote is never closed",
            first_line, column);
    cell += Take(close).substr(doubled ? 0 : 1);
    Take(1);
  }
  Require(absl::StripAsciiWhitespace(Take(rest_.find_first_of(ends))).empty(),
          "line {}, column {}: text follows the closing quote", line_, column);
  return cell;
}

std::vector<std::string> Records::NextRow(char delimiter) {
  const int first_line = line_;
  const size_t before = rest_.size();
  std::vector<std::string> cells;
  do {
    cells.emplace_back(absl::StripAsciiWhitespace(NextCell(delimiter, cells.size() + 1)));
    Require(cells.size() <= kMostColumns && before - rest_.size() <= kLongestRow,
            "line {}, column {}: a row may have {} columns and {} KiB", first_line, cells.size(),
            kMostColumns, kLongestRow >> 10);
  } while (Take(1) == std::string_view(&delimiter, 1));
  return cells;
}

}  // namespace jitattn::cli
