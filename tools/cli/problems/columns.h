// From the names and values that people write to those of a problem's text.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace jitattn::cli {

// Beside a problem's keys: its whole text, two labels, and what is to be passed over in silence.
inline constexpr std::string_view kSpecColumn = "problem";
inline constexpr std::string_view kNameColumn = "name";
inline constexpr std::string_view kTagColumn = "tag";
inline constexpr std::string_view kIgnoredColumn = "ignore";

// The usual headings, and those that --column names.
class Columns {
 public:
  // From "HEADING=KEY".
  void Name(std::string_view assignment);

  // The key that each heading stands for, or "" if it is not ours. Some are foreign_columns.h's.
  std::vector<std::string> KeysOf(const std::vector<std::string>& headings) const;

  // The headings that were named, but for these.
  Columns Without(const std::vector<std::string>& headings) const;
  std::vector<std::string> named() const;

 private:
  struct Naming {
    std::string heading;
    std::string key;
  };
  std::map<std::string, Naming> named_;
};

// What is known of the way that a row's numbers are written.
enum class DecimalMark { kUnknown, kPoint, kComma };

// Whether the cell is a number such as "0.000" or "4096.000", whose point cannot be a separator of
// thousands.
bool ShowsDecimalPoint(std::string_view cell);

// "1,024" and "1024.0" are 1024, "yes" is true, and "none" is no value. What could be read in two
// ways, such as "2.000", is left for the reader to refuse.
std::string PlainValue(std::string_view cell, DecimalMark mark);

bool IsMatmulDim(std::string_view key);

}  // namespace jitattn::cli
