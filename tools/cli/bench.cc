#include "tools/cli/bench.h"

#include <filesystem>

#include "ir/problem/problem_text.h"
#include "support/error.h"
#include "tools/cli/files.h"
#include "tools/cli/output/plot.h"
#include "tools/cli/output/results_csv.h"

namespace jitattn::cli {
namespace {

// Fixed widths, since each row is printed as it is measured.
std::string Row(const std::array<std::string, 8>& cells) {
  return Format("{:>10}  {:>10}  {:>8}  {:>9}  {:>8}  {:>8}  {:>11}  {}", cells[0], cells[1],
                cells[2], cells[3], cells[4], cells[5], cells[6], cells[7]);
}

std::string Number(const Json& value, std::format_string<const double&> format, double scale = 1) {
  return value.is_null() ? "-" : Format(format, scale * value.get<double>());
}

std::string Describe(Json result) {
  std::string label = Plain(result["problem"]);
  if (!Plain(result["name"]).empty()) label = Format("{}: {}", Plain(result["name"]), label);
  if (result.contains("ran") && result["ran"] != result["problem"])
    label += Format(" (ran as {})", Plain(result["ran"]));
  if (!result["passed"])
    label += Format(" {}: {}", result["status"] == "wrong" ? "WRONG" : "NOT RUN",
                    Plain(result["reason"]));
  std::string text = Row(
      {Time(result["seconds"]), Time(result["replayed_seconds"]),
       Number(result["tflops"], "{:.4g}"), Number(result["arithmetic_intensity"], "{:.1f}"),
       Number(result["roofline_share"], "{:.0f}%", 100), Number(result["largest_error"], "{:.1e}"),
       Number(result["correlation"], "{:.6f}"), label});
  if (const Json& best = result["best"]; !best.is_null()) {
    text += Format("\n{:>10}  best of {} tile sizes, {} the default's speed: {}",
                   Time(best["seconds"]), result["sweep"].size(),
                   Number(best["speedup"], "{:.2f}x"), Plain(best["blueprint"]));
  }
  return text;
}

// The default comes first in a sweep.
void NoteBest(Json& result) {
  const Json sweep = result.value("sweep", Json::array());
  for (const Json& candidate : sweep) {
    if (candidate["verdict"] != "winner") continue;
    const Json& usual = sweep[0]["seconds"];
    result["best"] = {{"blueprint", candidate["blueprint"]},
                      {"seconds", candidate["seconds"]},
                      {"speedup", usual.is_null() ? Json()
                                                  : Json(usual.get<double>() /
                                                         candidate["seconds"].get<double>())}};
  }
}

Json BenchOne(const Context& context, const Request& request) {
  try {
    Json result = Json::parse(context.Bench(request));
    result["status"] = result["passed"] ? "ok" : "wrong";
    NoteBest(result);
    return result;
  } catch (const Exception& error) {
    // No other problem would fare better.
    if (error.status() == JITATTN_UNAVAILABLE) throw;
    return {{"problem", request.problem},
            {"passed", false},
            {"reason", error.what()},
            {"status", error.status() == JITATTN_OUT_OF_MEMORY ? "out_of_memory" : "failed"}};
  }
}

}  // namespace

Outcome RunBench(const Context& context, Request request, const std::vector<ListedProblem>& list,
                 const BenchFiles& files, bool print_lines) {
  // A bad path should not wait for the end of a long run.
  for (const std::string& path : {files.csv, files.plot}) {
    if (!path.empty() && !std::filesystem::is_fifo(path)) const OutputFile trial(path);
  }
  Progress progress(list.size(), print_lines,
                    request.budget_seconds > 0 ? request.budget_seconds : INFINITY);
  Json results = Json::array();
  std::string device;
  bool timed = false;
  int64_t failed = 0;
  for (const auto& [problem, name, tag] : list) {
    if (progress.seconds_left() <= 0) break;
    const std::string text = ToText(problem);
    request.problem = text.c_str();
    if (results.empty()) device = Plain(Json::parse(context.Explain(request))["device"]);
    progress.Begin(text);
    Json& result = results.emplace_back(Json{{"tag", tag}, {"name", name}});
    result.update(BenchOne(context, request));
    progress.End();
    timed = timed || result.value("seconds", Json()).is_number();
    failed += result["status"] == "wrong" || result["status"] == "failed" ? 1 : 0;
    if (results.size() == 1)
      progress.Print(Row({"time", "replayed", "TFLOP/s", "FLOP/byte", "roofline", "error",
                          "correlation", "problem"}));
    progress.Print(Describe(result));
  }
  if (!files.csv.empty()) WriteFile(files.csv, ResultsAsCsv(results));
  if (!files.plot.empty()) {
    Require(timed, "nothing was timed on {}, so there is nothing to plot", device);
    WriteFile(files.plot, RooflinePlot(device, results));
  }
  const size_t left = list.size() - results.size();
  std::string summary =
      Format("{}: {}, {} failed", device, Count(results.size(), "problem"), failed);
  if (left > 0) summary += Format(", {} left by the budget", left);
  return {summary + (timed ? "\n" : "; nothing was timed\n"),
          {{"device", device}, {"failed", failed}, {"left", left}, {"problems", results}},
          failed == 0};
}

}  // namespace jitattn::cli
