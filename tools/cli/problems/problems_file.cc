#include "tools/cli/problems/problems_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "ir/modifiers/modifiers_text.h"
#include "support/error.h"
#include "support/json.h"
#include "tools/cli/problems/foreign_columns.h"
#include "tools/cli/problems/header.h"
#include "tools/cli/problems/records.h"

namespace jitattn::cli {
namespace {

constexpr int kDeepestJson = 8;
constexpr size_t kMostIgnoredShown = 32;

// The fields that an ignored column may have been meant for, and what they are without one.
constexpr auto kDefaults = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"b", "1"}, {"h", "1"}, {"hkv", "h"}, {"sk", "sq"}, {"dv", "d"}, {"dtype", "f32"}});

struct Row {
  int line;
  int header_line = line;
  DecimalMark mark = DecimalMark::kUnknown;
  std::vector<Cell> cells;
  std::vector<std::string_view> ignored;  // The unknown headings that it has values under.
};

bool Has(const std::vector<Cell>& cells, std::string_view key) {
  return std::ranges::count(cells, key, &Cell::key) > 0;
}

bool IsValid(const std::vector<Field>& fields) {
  try {
    ParseRange(fields);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Where fields disagree, the blame goes to the last one without which they would not.
ProblemRange RangeOf(const std::vector<Field>& fields, int line) {
  try {
    return ParseRange(fields);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("line ")) throw;
    for (size_t i = fields.size(); i-- > 0;) {
      std::vector<Field> others = fields;
      others.erase(others.begin() + i);
      Require(!IsValid(others), "{}: {}", fields[i].list, error.what());
    }
    Refuse("{}: {}", Place(line, 1), error.what());
  }
}

bool MeanTheSame(std::string_view one, std::string_view other) {
  const auto spelled = [](std::string_view text) -> std::string_view {
    if (const std::optional<DType> dtype = ParseDType(text)) return Name(*dtype);
    if (text == "false") return "0";
    return text == "true" || text == "bottom_right" ? "1" : text;
  };
  return one == other || spelled(one) == spelled(other);
}

// A table of many kinds of kernel may have two columns for one field, and fill either.
std::vector<Cell> OneOfEachKey(std::vector<Cell> cells, const Row& row) {
  std::vector<Cell> firsts;
  firsts.reserve(cells.size());
  for (Cell& cell : cells) {
    const auto first = std::ranges::find(firsts, cell.key, &Cell::key);
    if (first == firsts.end()) {
      firsts.push_back(std::move(cell));
    } else if (!MeanTheSame(first->text, cell.text)) {
      Refuse(
          "{0}: '{1}' repeats '{2}', and on line {3} they differ; drop one, or pass --column "
          "'{1}=ignore'",
          Place(row.header_line, cell.column), Quote(cell.heading), Quote(first->heading),
          row.line);
    }
  }
  return firsts;
}

void RequireSizes(const Row& row, const std::vector<Cell>& filled) {
  if (Has(row.cells, kSpecColumn)) return;
  for (const auto& [column, heading, key, text] : row.cells) {
    // A table of both ops leaves the other's dims empty.
    const bool needed = IsMatmulDim(key) ? !Has(row.cells, "sq")
                                         : (key == "sq" || key == "d") && !Has(row.cells, "m");
    if (needed && !Has(filled, key)) Refuse("{}: {} has no value", Place(row.line, column), key);
  }
}

class Reader {
 public:
  Reader(std::string_view text, const Columns& columns, const RowVisitor& visit)
      : records_(text), columns_(columns), unused_(columns), visit_(visit) {}

  std::vector<std::string> Read() && {
    const std::optional<Header> header = SkipToStart(records_, columns_, warnings_);
    if (header) unused_ = unused_.Without(header->headings);
    while (!records_.done()) {
      const int line = records_.line();
      Records after = records_;
      const std::string_view text = after.NextLine();
      if (header && !header->IsComment(text)) {
        ReadRow(*header);
        continue;
      }
      records_ = after;
      if (!IsBlankOrComment(text)) IsJson(text) ? ReadJson(text, line) : ReadSpec(text, line);
    }
    Conclude();
    return std::move(warnings_);
  }

 private:
  struct Remark {
    std::string text;
    int first_line;
    int rows = 0;
  };

  void ReadRow(const Header& header) {
    Row row{records_.line(), header.line};
    const std::vector<std::string> texts = records_.NextRow(header.delimiter);
    // Joined files repeat their header.
    if (columns_.KeysOf(texts) == header.keys) return;
    if (absl::EqualsIgnoreCase(texts[0], "total"))
      return NoteRemark("left out, as a total of other rows", row.line);
    if (header.delimiter == ';') {
      row.mark = DecimalMark::kComma;
    } else if (std::ranges::any_of(texts, ShowsDecimalPoint)) {
      row.mark = DecimalMark::kPoint;
    }
    for (size_t i = 0; i < std::max(texts.size(), header.keys.size()); ++i) {
      const bool filled = i < texts.size() && !texts[i].empty();
      if (i >= header.keys.size()) {
        Require(!filled, "{}: the header has only {} columns; quote a cell that holds '{}'",
                Place(row.line, i + 1), header.keys.size(), header.delimiter);
      } else if (header.keys[i].empty()) {
        if (filled && !header.headings[i].empty()) row.ignored.push_back(header.headings[i]);
      } else if (header.keys[i] != kIgnoredColumn) {
        if (i >= texts.size())
          Refuse("{}: the row ends before its {}", Place(row.line, i + 1), header.keys[i]);
        row.cells.push_back({i + 1, header.headings[i], header.keys[i], texts[i]});
      }
    }
    Add(row);
  }

  void ReadJson(std::string_view text, int line) {
    if (absl::StripAsciiWhitespace(text).starts_with('[')) {
      Refuse("{}: this is a JSON array; write one object on each line, as `jq -c '.[]'` does",
             Place(line, text.find('[') + 1));
    }
    std::vector<std::string> names;
    const auto column_of = [&](const std::string& name) {
      const size_t at = text.rfind('"' + name + '"');
      return at == std::string_view::npos ? 1 : at + 1;
    };
    const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
      if (depth > kDeepestJson || names.size() > kMostColumns) {
        Refuse("{}: an object may have {} members and nest {} deep",
               Place(line, names.empty() ? 1 : column_of(names.back())), kMostColumns,
               kDeepestJson);
      }
      if (depth != 1 || event != Json::parse_event_t::key) return true;
      const auto& name = parsed.get_ref<const std::string&>();
      if (std::ranges::count(names, name) > 0 && !columns_.KeysOf({name})[0].empty())
        Refuse("{0}: '{1}' repeats '{1}'", Place(line, column_of(name)), Quote(name));
      names.push_back(name);
      return true;
    };
    Json object;
    try {
      object = Json::parse(text, watch);
    } catch (const Json::exception& error) {
      const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
      const std::string_view what = error.what();
      Refuse("{}: each line must be a whole JSON object ({})",
             Place(line, syntax ? syntax->byte : 1),
             Quote(what.substr(what.find(syntax ? " - " : "] ") + 2)).erase(0, syntax ? 1 : 0));
    }
    // A record has long runs of lines with the same members.
    if (names != last_members_.headings) {
      last_members_ = {.headings = names, .keys = columns_.KeysOf(names)};
      unused_ = unused_.Without(names);
    }
    Row row{line};
    row.cells.reserve(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string& key = last_members_.keys[i];
      const Json& value = object[names[i]];
      if (value.is_null() || key == kIgnoredColumn) continue;
      if (!key.empty()) {
        row.cells.push_back({column_of(names[i]), names[i], key,
                             value.is_string() ? value.get<std::string>() : value.dump()});
      } else if (names[i] != "key" || !value.is_string()) {  // JITATTN_RECORD writes that one.
        row.ignored.push_back(names[i]);
      }
    }
    Add(row);
  }

  void ReadSpec(std::string_view text, int line) {
    Require(text.find('=') != std::string_view::npos,
            "{}: '{}' is neither a JSON object nor a problem such as sq=1024,d=64", Place(line, 1),
            Quote(absl::StripAsciiWhitespace(text)));
    Add({.line = line, .cells = {{1, kSpecColumn, std::string(kSpecColumn), std::string(text)}}});
  }

  void Add(const Row& row) {
    ProblemsRow listed;
    std::vector<Cell> specs;
    std::vector<Cell> filled;
    filled.reserve(row.cells.size());
    for (Cell cell : row.cells) {
      if (cell.key == kSpecColumn && cell.text.find('=') != std::string::npos) {
        specs.push_back(std::move(cell));
      } else if (cell.key == kTagColumn) {
        listed.tag = Printable(cell.text);
      } else if (cell.key == kNameColumn || cell.key == kSpecColumn) {
        listed.name = Printable(cell.text);
      } else {
        if (!IsModifierKey(cell.key)) {
          cell.text =
              PlainValue(IsMatmulDim(cell.key) ? Printable(cell.text) : Quote(cell.text), row.mark);
        }
        if (!cell.text.empty()) filled.push_back(std::move(cell));
      }
    }
    if (!specs.empty()) {
      // A table that holds whole problems, as bench's does, has results beside them.
      if (!Has(row.cells, "sq")) NoteIgnored(row);
      const Cell spec = OneOfEachKey(specs, row).front();
      const std::string place = Place(row.line, spec.column);
      return Visit(ParseFields(place, Printable(spec.text)), row.line, listed);
    }
    Translation translation = Translate(filled, row.line);
    for (const std::string& text : translation.remarks) NoteRemark(text, row.line);
    for (std::vector<Cell>& cells : translation.problems)
      AddProblem(OneOfEachKey(std::move(cells), row), row, listed);
  }

  void AddProblem(const std::vector<Cell>& cells, const Row& row, ProblemsRow& listed) {
    RequireSizes(row, cells);
    std::vector<std::string> places(cells.size());
    std::vector<Field> fields;
    fields.reserve(cells.size());
    for (size_t i = 0; i < cells.size(); ++i) {
      places[i] = Place(row.line, cells[i].column);
      fields.push_back({places[i], cells[i].key, cells[i].text});
    }
    Visit(fields, row.line, listed);
    if (row.ignored.empty()) return;
    NoteIgnored(row);
    for (const auto& [key, otherwise] : kDefaults) {
      const bool applies = key == "dtype" || listed.problems.most.attention() != nullptr;
      if (applies && !Has(cells, key)) defaulted_.insert(key);
    }
  }

  void Visit(const std::vector<Field>& fields, int line, ProblemsRow& listed) {
    listed.problems = RangeOf(fields, line);
    try {
      visit_(listed);
    } catch (const Error& error) {
      Refuse("{}: {}", Place(line, 1), error.what());
    }
    has_problems_ = true;
  }

  void NoteIgnored(const Row& row) {
    for (const std::string_view heading : row.ignored) {
      if (ignored_.size() < kMostIgnoredShown) ignored_.insert("'" + Quote(heading) + "'");
    }
  }

  void NoteRemark(const std::string& text, int line) {
    auto remark = std::ranges::find(remarks_, text, &Remark::text);
    if (remark == remarks_.end()) remark = remarks_.insert(remark, {text, line});
    ++remark->rows;
  }

  void Conclude() {
    for (const auto& [text, line, rows] : remarks_) {
      warnings_.push_back(rows == 1 ? Format("line {} is {}", line, text)
                                    : Format("line {} and {} more are {}", line, rows - 1, text));
    }
    Require(has_problems_, "it lists no problems{}",
            remarks_.empty() ? "" : " that jitattn has kernels for: " + warnings_.back());
    for (const std::string& heading : unused_.named())
      warnings_.push_back(Format("no column is headed '{}', which --column names", heading));
    if (ignored_.empty()) return;
    std::vector<std::string> defaults;
    for (const auto& [key, otherwise] : kDefaults) {
      if (defaulted_.contains(key)) defaults.push_back(Format("{}={}", key, otherwise));
    }
    warnings_.push_back("ignoring " + absl::StrJoin(ignored_, ", "));
    if (defaults.empty()) return;
    warnings_.back() += Format(
        ", and taking {} by default; if a column holds one of those, pass --column HEADING=KEY",
        absl::StrJoin(defaults, ", "));
  }

  Records records_;
  const Columns& columns_;
  Columns unused_;
  const RowVisitor& visit_;
  Header last_members_;
  bool has_problems_ = false;
  std::vector<std::string> warnings_;
  std::vector<Remark> remarks_;
  std::set<std::string> ignored_;
  std::set<std::string_view> defaulted_;
};

}  // namespace

std::vector<std::string> ParseProblemsFile(std::string_view bytes, const Columns& columns,
                                           const RowVisitor& visit) {
  Require(bytes.size() <= kLargestProblemsFile, "it is larger than {} MiB; split it",
          kLargestProblemsFile >> 20);
  const std::string text = DecodeText(bytes);
  return Reader(text, columns, visit).Read();
}

}  // namespace jitattn::cli
