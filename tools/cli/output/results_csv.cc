#include "tools/cli/output/results_csv.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "ir/problem/problem_text.h"

namespace jitattn::cli {
namespace {

std::string Cell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  std::string text = value;
  // A spreadsheet would run it as a formula.
  if (absl::StripAsciiWhitespace(text).find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of("\",;\n") == std::string::npos) return text;
  return Format("\"{}\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}));
}

Json Microseconds(const Json& seconds) {
  return seconds.is_null() ? seconds : Json(1e6 * seconds.get<double>());
}

std::string MlirName(DType dtype) {
  std::string name(Name(dtype));
  if (!name.starts_with('e')) return name;
  absl::AsciiStrToUpper(&name);
  return Format("f8{}{}", name, name == "E4M3" ? "FN" : "");
}

// In the terms of the suites' own results.
struct Dims {
  int64_t b, m, n, k1, k2;
  DType dtype;
};

Dims DimsOf(const Problem& problem) {
  return Match(
      problem,
      [](const Attention& each) -> Dims {
        return {each.batch * each.heads, each.queries, each.signature.value_dim,
                each.signature.head_dim, each.keys,    each.product_dtype()};
      },
      [](const Merge& each) -> Dims {
        return {each.batch * each.heads, each.rows, each.signature.value_dim, 0, each.parts,
                each.signature.parts};
      },
      [](const Append& each) -> Dims {
        return {each.batch * each.heads, each.rows, each.signature.value_dim,
                each.signature.head_dim, 0,         each.signature.dtypes[appended::kKPages]};
      },
      [](const Matmul& each) -> Dims {
        return {1, each.m(), each.n(), 0, each.k(), each.product_dtype()};
      });
}

Json Columns(Json result, size_t index) {
  // The dims are those that the times are for.
  const Problem ran = ParseProblem(result.value("ran", result.value("problem", "")));
  const auto [b, m, n, k1, k2, element] = DimsOf(ran);
  const std::string dtype = MlirName(element);
  if (result.value("name", "").empty()) {
    result["name"] = std::holds_alternative<Matmul>(ran)
                         ? Format("matmul_{}x{}x{}x{}", m, n, k2, dtype)
                         : Format("attention_{}x{}x{}x{}x{}x{}", b, m, n, k1, k2, dtype);
  }
  Json row = {{"index", index},
              {"tag", result["tag"]},
              {"name", result["name"]},
              {"B", b},
              {"M", m},
              {"N", n},
              {"K1", k1},
              {"K2", k2},
              {"dtype", dtype}};
  row["mean_microseconds"] = Microseconds(result["mean_seconds"]);
  for (const char* field : {"arithmetic_intensity", "tflops"}) row[field] = result[field];
  row["ok"] = result["passed"] ? "True" : "False";
  row["median_microseconds"] = Microseconds(result["seconds"]);
  row["replayed_microseconds"] = Microseconds(result["replayed_seconds"]);
  for (const char* field : {"roofline_share", "largest_error", "correlation", "problem", "device",
                            "blueprint", "source", "reason"}) {
    row[field] = result[field];
  }
  row["best_blueprint"] = result["best"]["blueprint"];
  row["best_speedup"] = result["best"]["speedup"];
  return row;
}

}  // namespace

std::string ResultsAsCsv(const Json& results) {
  std::string text;
  for (size_t i = 0; i < results.size(); ++i) {
    const Json columns = Columns(results[i], i);
    std::vector<std::string> names;
    std::vector<std::string> cells;
    for (const auto& [name, value] : columns.items()) {
      names.push_back(name);
      cells.push_back(Cell(value));
    }
    if (i == 0) text += absl::StrJoin(names, ",") + "\n";
    text += absl::StrJoin(cells, ",") + "\n";
  }
  return text;
}

}  // namespace jitattn::cli
