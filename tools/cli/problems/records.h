// Rows of cells, as spreadsheets save them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace jitattn::cli {

inline constexpr size_t kLongestRow = 64 << 10;
inline constexpr size_t kMostColumns = 1024;

// UTF-8 with no byte-order mark and '\n' between lines. Refuses what is not text.
std::string DecodeText(std::string_view bytes);

// Valid UTF-8, with a space for each control character.
std::string Printable(std::string_view text);

// For messages.
std::string Place(int line, size_t column);
// The start of a cell or a line, made printable.
std::string Quote(std::string_view text);

// Reads decoded text from the top. Copy it to look ahead.
class Records {
 public:
  explicit Records(std::string_view text) : rest_(text) {}

  bool done() const { return rest_.empty(); }
  // Of the next line, from 1.
  int line() const { return line_; }

  std::string_view NextLine();
  // Quoted cells may span lines. With ' ' as the delimiter, a run of spaces counts once.
  std::vector<std::string> NextRow(char delimiter);

 private:
  std::string NextCell(char delimiter, size_t column);
  std::string_view Take(size_t count);

  std::string_view rest_;
  int line_ = 1;
};

}  // namespace jitattn::cli
