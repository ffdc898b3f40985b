#include "tools/cli/output/render.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "support/text.h"

namespace jitattn::cli {
namespace {

constexpr int kUntriedShown = 8;

// Every candidate that was run gets a row. The best estimates stand for those that were not.
int RowsFor(const std::string& verdict) {
  if (verdict == "untried") return kUntriedShown;
  return verdict == "pruned" || verdict.starts_with("dropped") ? 1 : INT_MAX;
}

std::string Candidates(const Json& candidates) {
  std::vector<std::vector<std::string>> rows = {
      {"blueprint", "bound", "estimate", "time", "verdict"}};
  std::map<std::string, int> seen;
  for (const Json& candidate : candidates) {
    const std::string verdict = candidate["verdict"];
    if (++seen[verdict] > RowsFor(verdict)) continue;
    const std::string reason =
        candidate.contains("reason") ? ": " + Plain(candidate["reason"]) : "";
    rows.push_back({candidate["blueprint"], Time(candidate["bound_seconds"]),
                    Time(candidate["estimate_seconds"]), Time(candidate["seconds"]),
                    verdict + reason});
  }
  const size_t hidden = candidates.size() + 1 - rows.size();
  return Table("<>>><", rows) +
         (hidden > 0 ? Format("... and {} more, which --json lists\n", hidden) : "");
}

// What reasons that differ only in their numbers have in common.
std::string WithoutNumbers(std::string_view reason) {
  std::vector<std::string_view> words = absl::StrSplit(reason, ' ');
  std::ranges::replace_if(
      words, [](std::string_view word) { return ParseInteger(word).has_value(); }, "#");
  return absl::StrJoin(words, " ");
}

// One sentence for such reasons, with the range of each number that differs.
std::string WithRanges(const std::vector<Json>& alike) {
  std::vector<std::string> sentence;
  std::map<size_t, std::set<int64_t>> numbers;  // By their place in the sentence.
  for (const Json& each : alike) {
    sentence.clear();
    for (const std::string_view word :
         absl::StrSplit(each["reason"].get_ref<const std::string&>(), ' ')) {
      if (const auto number = ParseInteger(word)) numbers[sentence.size()].insert(*number);
      sentence.emplace_back(word);
    }
  }
  for (const auto& [place, values] : numbers) {
    if (values.size() > 1) sentence[place] = Format("{} to {}", *values.begin(), *values.rbegin());
  }
  return absl::StrJoin(sentence, " ");
}

std::string IllegalByReason(const Json& illegal) {
  std::map<std::string, std::vector<Json>> groups;
  for (const Json& each : illegal) groups[WithoutNumbers(Plain(each["reason"]))].push_back(each);
  std::string text;
  for (const auto& [pattern, alike] : groups) {
    text += Format(
        "illegal    {}: {}\n",
        alike.size() == 1 ? Plain(alike[0]["blueprint"]) : Count(std::ssize(alike), "blueprint"),
        WithRanges(alike));
  }
  return text;
}

std::string Tally(const Json& counts) {
  std::string text =
      Format("{} candidates: {} timed, {} pruned by their bound", Plain(counts["candidates"]),
             Plain(counts["measured"]), Plain(counts["pruned"]));
  for (const auto& [key, words] : {std::pair{"dropped_estimate", "dropped by estimate"},
                                   {"dropped_roofline", "dropped near the roofline"},
                                   {"dropped_budget", "dropped by the budget"},
                                   {"wrong", "wrong"},
                                   {"failed", "failed"},
                                   {"untried", "untried"}}) {
    if (counts[key] > 0) text += Format(", {} {}", Plain(counts[key]), words);
  }
  if (counts["illegal"] > 0) text += Format("; {} more illegal", Plain(counts["illegal"]));
  return text + "\n";
}

}  // namespace

std::string RenderReport(const Json& report) {
  const Json& peaks = report["peaks"];
  const double pair_flops = peaks["pair_flops"];
  std::string text =
      Format("problem    {}\ndevice     {}\n", Plain(report["problem"]), Plain(report["device"]));
  text += Format("peaks      {:.0f} GFLOP/s{}, {:.1f} GB/s from memory ({})\n",
                 std::max(peaks["flops"].get<double>(), peaks["matrix_flops"].get<double>()) / 1e9,
                 pair_flops > 0 ? Format(" ({:.0f} in bf16)", pair_flops / 1e9) : "",
                 peaks["memory"].back()["bytes_per_second"].get<double>() / 1e9,
                 peaks["measured"] ? "measured" : "nominal, not measured");
  text += Format("roofline   {}\n\n", Time(report["roofline_seconds"]));
  text += Candidates(report["candidates"]) + "\n" + Tally(report["counts"]);
  text += IllegalByReason(report["illegal"]);
  text += Format("{:<11}{} ({})\n", report["source"] == "measured" ? "winner" : "blueprint",
                 Plain(report["blueprint"]), Plain(report["source"]));
  text += Format("code       {}{}\n", Plain(report["code"]),
                 report["code_reason"].is_null() ? "" : ": " + Plain(report["code_reason"]));
  text += Format("routine    {}: {}\n", Plain(report["routine"]), Plain(report["routine_reason"]));
  if (const Json& seconds = report["seconds"]; !seconds.is_null()) {
    text += Format("time       {}: {:.1f} GFLOP/s, {:.0f}% of the roofline\n", Time(seconds),
                   report["flops"].get<double>() / seconds.get<double>() / 1e9,
                   100 * report["roofline_share"].get<double>());
  }
  if (report.contains("slice")) {
    text += Format("slice      the table is for {}\n", Plain(report["slice"]["problem"]));
  }
  for (const Json& part : report.value("parts", Json::array()))
    text += Format("part       {} runs {}\n", Plain(part["problem"]), Plain(part["blueprint"]));
  if (report["cut_short"]) text += "budget     it cut the search short\n";
  if (report.contains("timed_problem"))
    text += Format("timed on   {}\n", Plain(report["timed_problem"]));
  if (!report["search_seconds"].is_null())
    text += Format("search     {}\n", Time(report["search_seconds"]));
  return text;
}

std::string RenderRun(const Json& run) {
  const Json& stats = run["stats"];
  return Format(
      "wrote      {}: {} [{}]\nblueprint  {} ({})\ncall       {}; compiles {}, trials {}, cache "
      "hits {}\n",
      Plain(run["out"]), Plain(run["dtype"]),
      absl::StrJoin(run["shape"].get<std::vector<int64_t>>(), ", "), Plain(run["blueprint"]),
      Plain(run["source"]), Time(run["seconds"]), Plain(stats["compiles"]), Plain(stats["trials"]),
      Plain(stats["cache_hits"]));
}

std::string RenderResources(const Json& resources) {
  std::string text;
  for (const auto& [name, value] : resources.items())
    text += Format("{:<28}{}\n", name, Plain(value));
  return text;
}

Json StageAsJson(const std::string& stage, const std::string& bytes) {
  if (stage != "binary") return {{"stage", stage}, {"text", bytes}};
  std::string hex;
  for (const unsigned char byte : bytes) hex += Format("{:02x}", byte);
  return {{"stage", stage}, {"hex", hex}};
}

}  // namespace jitattn::cli
