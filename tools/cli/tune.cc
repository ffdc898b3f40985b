#include "tools/cli/tune.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>

#include "ir/problem/problem_text.h"
#include "support/clock.h"
#include "support/error.h"
#include "tools/cli/target.h"

namespace jitattn::cli {
namespace {

// A problem's ends, in the order of the summary, with its words for them.
constexpr auto kStatuses = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"measured", "measured"},
    {"predicted", "predicted"},
    {"kept", "already tuned"},
    {"out_of_memory", "too large for memory"},
    {"failed", "failed"},
    {"left", "left by the budget"},
});

Json Explain(const Context& context, Request request, const Problem& problem) {
  const std::string text = ToText(problem);
  request.problem = text.c_str();
  return Json::parse(context.Explain(request));
}

Json TuneOne(const Context& context, Request request, const std::string& problem) {
  request.problem = problem.c_str();
  try {
    const Json report = Json::parse(context.Tune(request));
    std::string status = report["source"] == "cache" ? "kept" : report["source"];
    if (report["cut_short"] && status != "measured") status = "left";
    Json result = {{"problem", problem}, {"status", status}};
    for (const char* field :
         {"key", "blueprint", "seconds", "roofline_share", "cut_short", "slice"}) {
      if (report.contains(field)) result[field] = report[field];
    }
    return result;
  } catch (const Exception& error) {
    return {{"problem", problem},
            {"status", error.status() == JITATTN_OUT_OF_MEMORY ? "out_of_memory" : "failed"},
            {"reason", error.what()}};
  }
}

std::string Line(const Json& result) {
  const std::string start =
      Format("{:<13} {}: ", Plain(result["status"]), Plain(result["problem"]));
  if (result.contains("reason")) return start + Plain(result["reason"]);
  std::string line = start + Plain(result["blueprint"]);
  if (const Json& share = result["roofline_share"]; !share.is_null()) {
    line += Format(", {}, {:.0f}% of the roofline",
                   result.contains("slice") ? "timed on a slice" : Time(result["seconds"]),
                   100 * share.get<double>());
  }
  return result["cut_short"] ? line + " (cut short)" : line;
}

// A range has hundreds of keys and few kernels, so those that took no search share their lines.
bool IsRoutine(const Json& result) {
  return (result["status"] == "predicted" || result["status"] == "kept") && !result["cut_short"];
}

std::string RoutineOnesByBlueprint(const Json& results) {
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const Json& result : results) {
    if (IsRoutine(result)) ++counts[{result["status"], result["blueprint"]}];
  }
  std::string text;
  for (const auto& [group, count] : counts)
    text += Format("{:<13} {:>10}: {}\n", group.first, Count(count, "key"), group.second);
  return text;
}

std::string WhatWasListed(const ProblemList& list) {
  if (list.ranges == 0) return Count(list.singles, "problem");
  const std::string ranges = Count(list.ranges, "range");
  return list.singles == 0 ? ranges : Format("{} and {}", Count(list.singles, "problem"), ranges);
}

}  // namespace

void RequireStored(const Context& context) {
  if (Json::parse(context.Stats())["failed_stores"] > 0) {
    Fail(Fault::kUnavailable,
         "the cache did not take a result; see `jitattn doctor`, then run this again to go on");
  }
}

Outcome TuneList(const Context& context, Request request, const ProblemSources& sources,
                 const Shard& shard, bool print_lines) {
  request.gpu = shard.local_rank;
  const TargetFacts target = AskAboutTarget(context, request);
  const ProblemList list = ReadKeys(sources, target.keying);
  Require(Json::parse(context.Stats())["cache_on"] == 1,
          "the cache is off, so the results would be lost; pass --cache FILE");
  const double start = NowSeconds();
  std::vector<Problem> keys(list.problems.size());
  std::ranges::transform(list.problems, keys.begin(), &ListedProblem::problem);
  std::vector<Problem> share = shard.Take(keys, target.keying);
  Progress progress(share.size(), print_lines,
                    request.budget_seconds > 0 ? request.budget_seconds : INFINITY);
  if (shard.local_rank > 0 && target.is_cpu) {
    Warn("shards that share a CPU disturb each other's timing; run one on each host");
  }
  if (request.budget_seconds > 0) {
    // A search that the last budget cut short must not starve those that never began.
    std::ranges::stable_partition(share, [&](const Problem& problem) {
      return progress.seconds_left() < request.budget_seconds / 2 ||
             !Explain(context, request, problem)["cut_short"];
    });
  }

  Json results = Json::array();
  double next_look = 0;
  for (const Problem& problem : share) {
    const std::string text = ToText(problem);
    request.budget_seconds = progress.seconds_left();
    if (request.budget_seconds <= 0) {
      results.push_back({{"problem", text}, {"status", "left"}});
      continue;
    }
    progress.Begin(text);
    const Json& result = results.emplace_back(TuneOne(context, request, text));
    // The statistics grow with the keys, so asking after each quick one would take quadratic time.
    if (!IsRoutine(result) || NowSeconds() >= next_look) {
      RequireStored(context);
      next_look = NowSeconds() + 1;
    }
    progress.End(result["status"] != "kept");
    if (result["status"] != "left" && (list.ranges == 0 || !IsRoutine(result)))
      progress.Print(Line(result));
  }
  RequireStored(context);

  Json counts;
  std::vector<std::string> tally;
  for (const auto& [status, words] : kStatuses) {
    const int64_t count = std::ranges::count(results, Json(status),
                                             [](const Json& result) { return result["status"]; });
    counts[status] = count;
    if (count > 0) tally.push_back(Format("{} {}", count, words));
  }
  const Json stats = Json::parse(context.Stats());
  if (stats["evictions"] > 0)
    Warn("the cache reached its limit and evicted entries; raise JITATTN_CACHE_LIMIT");
  const double seconds = NowSeconds() - start;
  std::string text = list.ranges > 0 ? RoutineOnesByBlueprint(results) : "";
  text += Format("{}: {} with {}", target.device, WhatWasListed(list), Count(keys.size(), "key"));
  if (shard.count > 1)
    text += Format(", {} in shard {}/{}", share.size(), shard.index, shard.count);
  text += Format("\n{} in {}, with {} and {}\n",
                 tally.empty() ? "nothing to do" : absl::StrJoin(tally, ", "), Time(seconds),
                 Count(stats["compiles"], "compile"), Count(stats["trials"], "trial"));
  if (counts["left"] > 0) text += "Run it again to go on.\n";
  return {text,
          {{"device", target.device},
           {"listed", list.singles + list.ranges},
           {"keys", keys.size()},
           {"shard", {{"index", shard.index}, {"count", shard.count}}},
           {"seconds", seconds},
           {"counts", counts},
           {"stats", stats},
           {"problems", results}},
          counts["failed"] == 0};
}

}  // namespace jitattn::cli
