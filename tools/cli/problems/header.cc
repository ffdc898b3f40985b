#include "tools/cli/problems/header.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "support/error.h"
#include "tools/cli/problems/foreign_columns.h"

namespace jitattn::cli {
namespace {

constexpr int kMostTitleLines = 100;
constexpr size_t kMostUnknownShown = 12;

bool Has(const Header& header, std::string_view key) {
  return std::ranges::count(header.keys, key) > 0;
}

size_t Known(const Header& header) {
  return header.keys.size() - std::ranges::count(header.keys, "");
}

bool Suffices(const Header& header) {
  return Has(header, kSpecColumn) || Has(header, "m") ||
         (Has(header, "sq") && (Has(header, "d") || Has(header, kLatentDimColumn)));
}

// The next row as a header, under the delimiter that makes most sense of it.
Header AsHeader(const Records& at, const Columns& columns) {
  Header best;
  for (const char delimiter : {'\t', ';', ',', '|', ' '}) {
    try {
      Header header{at.line(), delimiter, Records(at).NextRow(delimiter)};
      header.keys = columns.KeysOf(header.headings);
      // A sentence may well hold a heading or two.
      if (delimiter == ' ' && (Has(header, kSpecColumn) || 2 * Known(header) <= header.keys.size()))
        continue;
      if (Known(header) > Known(best)) best = header;
    } catch (const Error&) {
      continue;
    }
  }
  return best;
}

bool IsSpec(std::string_view line) {
  const size_t equals = line.find('=');
  if (equals == std::string_view::npos) return false;
  const std::string key = absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(0, equals)));
  return IsMatmulDim(key) || !Columns().KeysOf({key})[0].empty();
}

// numpy.savetxt writes its header as a comment. Any other comment may mention headings too, but a
// better header follows it, or something that is not a row of numbers.
bool CommentHeadsRows(const Header& comment, Records below, const Columns& columns) {
  while (!below.done() && below.line() <= comment.line + kMostTitleLines) {
    const size_t known = Known(AsHeader(below, columns));
    const std::string_view text = below.NextLine();
    if (!IsBlankOrComment(text)) {
      return known < 2 && !IsJson(text) && !IsSpec(text) &&
             std::ranges::any_of(text, absl::ascii_isdigit);
    }
    if (known > Known(comment)) return false;
  }
  return true;
}

std::string WhatItLacks(const Header& header) {
  const char* lacking = Has(header, "sq") ? "d" : "sq";
  std::vector<std::string> unknown;
  for (size_t i = 0; i < header.keys.size() && unknown.size() < kMostUnknownShown; ++i) {
    if (header.keys[i].empty() && !header.headings[i].empty())
      unknown.push_back("'" + Quote(header.headings[i]) + "'");
  }
  return Format("{}: the header has no {}; {}", Place(header.line, header.keys.size() + 1), lacking,
                unknown.empty() ? "add that column"
                                : Format("if it is {}, pass --column HEADING={}",
                                         Alternatives(unknown), lacking));
}

}  // namespace

bool IsBlankOrComment(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  return line.find_first_not_of(" \t,;|\"-:=") == std::string_view::npos || line.starts_with('#') ||
         line.starts_with("```");
}

bool IsJson(std::string_view line) {
  line = absl::StripAsciiWhitespace(line);
  return line.starts_with('{') || line == "[" ||
         (line.starts_with('[') && absl::StripAsciiWhitespace(line.substr(1)).starts_with('{'));
}

// A first cell such as "#N/A", or a label such as "#1", does not make a whole row a comment.
bool Header::IsComment(std::string_view text) const {
  const std::string_view first = absl::StripAsciiWhitespace(text.substr(0, text.find(delimiter)));
  const bool whole = std::ranges::count(text, delimiter) + 1 >= std::ssize(keys);
  if (!first.starts_with('#') || !whole || delimiter == ' ') return IsBlankOrComment(text);
  const std::string& key = keys[0];
  const bool is_label =
      key.empty() || key == kNameColumn || key == kTagColumn || key == kIgnoredColumn;
  const bool is_error = first.size() > 1 && (first[1] == '#' || absl::ascii_isupper(first[1]));
  return !is_label && !is_error;
}

std::optional<Header> SkipToStart(Records& records, const Columns& columns,
                                  std::vector<std::string>& warnings) {
  std::optional<Records> first_spec;
  std::optional<int> first_row;
  Header nearest;
  std::vector<int> titles;
  const auto start_at = [&](const Records& at) {
    records = at;
    for (const int line : titles) {
      if (line < at.line()) warnings.push_back(Format("taking line {} for a title", line));
    }
  };
  for (Records at = records; !at.done() && titles.size() <= kMostTitleLines;) {
    const Records here = at;
    const std::string_view text = at.NextLine();
    if (IsJson(text)) {
      start_at(first_spec.value_or(here));
      return std::nullopt;
    }
    if (absl::StripAsciiWhitespace(text).empty()) continue;
    Header header = here.line() <= 10 * kMostTitleLines ? AsHeader(here, columns) : Header{};
    if (IsBlankOrComment(text) && (Known(header) == 0 || !CommentHeadsRows(header, at, columns)))
      continue;
    if (Suffices(header)) {
      start_at(here);
      records.NextRow(header.delimiter);
      return header;
    }
    if (Known(header) > Known(nearest) && header.keys.size() > 1) nearest = header;
    if (IsBlankOrComment(text)) continue;
    if (!first_spec && IsSpec(text)) first_spec = here;
    if (!first_row && text.find_first_of(",;\t|") != std::string_view::npos)
      first_row = here.line();
    titles.push_back(here.line());
  }
  if (!first_spec && !titles.empty()) {
    if (Known(nearest) > 0) Refuse("{}", WhatItLacks(nearest));
    Refuse(
        "{}: there is no header that jitattn knows; begin with one such as b,h,sq,sk,d,dtype, "
        "name the columns with --column HEADING=KEY, or write JSON Lines",
        Place(first_row.value_or(titles[0]), 1));
  }
  start_at(first_spec.value_or(records));
  return std::nullopt;
}

}  // namespace jitattn::cli
