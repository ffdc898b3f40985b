#include "runtime/engine/report.h"

#include "ir/problem/key.h"
#include "ir/problem/problem_text.h"
#include "support/json.h"

namespace jitattn {
namespace {

std::string_view Name(Source source) {
  switch (source) {
    case Source::kPredicted:
      return "predicted";
    case Source::kMeasured:
      return "measured";
    case Source::kCache:
      return "cache";
    case Source::kStandIn:
      return "stand_in";
    case Source::kForced:
      break;
  }
  return "forced";
}

std::string_view Name(CodePlace place) {
  switch (place) {
    case CodePlace::kLoaded:
      return "loaded";
    case CodePlace::kCached:
      return "cached";
    case CodePlace::kMissing:
      break;
  }
  return "missing";
}

Json Describe(const Activity::Key& key) {
  return {{"problem", ToText(key.problem)}, {"key", ToText(KeyOf(key.problem))},
          {"device", key.device},           {"blueprint", ToText(key.blueprint)},
          {"source", Name(key.source)},     {"calls", key.calls},
          {"seconds", OrNull(key.seconds)}, {"searching", key.searching}};
}

Json Describe(const Peaks& peaks, bool measured) {
  Json json = {{"measured", measured},           {"margin", kPeakMargin},
               {"flops", peaks.flops},           {"matrix_flops", peaks.matrix_flops},
               {"fp8_flops", peaks.fp8_flops},   {"tf32_flops", peaks.tf32_flops},
               {"core_flops", peaks.core_flops}, {"pair_flops", peaks.pair_flops},
               {"core_exps", peaks.core_exps},   {"launch_seconds", peaks.launch_seconds}};
  for (const MemoryLevel& level : peaks.memory) {
    json["memory"].push_back({{"capacity", level.capacity > 0 ? Json(level.capacity) : Json()},
                              {"bytes_per_second", level.bytes_per_second}});
  }
  return json;
}

std::string Reason(const Candidate& candidate, const std::vector<Candidate>& all) {
  const Candidate* winner = WinnerOf(all);
  const double best = winner != nullptr ? winner->seconds.value_or(NAN) : NAN;
  if (candidate.verdict == Verdict::kDroppedEstimate) {
    return Format("its estimate is {:.2f} times the first's",
                  candidate.estimate_seconds / all.front().estimate_seconds);
  }
  if (winner != nullptr && candidate.verdict == Verdict::kBeaten) {
    return Format("it took {:.3f} times as long", candidate.seconds.value_or(NAN) / best);
  }
  if (winner != nullptr && candidate.verdict == Verdict::kPruned) {
    return Format("its bound is {:.2f} times the best time", candidate.bound_seconds / best);
  }
  if (candidate.verdict == Verdict::kDroppedRoofline) return "the best was near the roofline";
  if (candidate.verdict == Verdict::kDroppedBudget) return "the budget ran out";
  return candidate.reason;
}

Json Describe(const std::vector<Candidate>& candidates) {
  Json all = Json::array();
  for (const Candidate& candidate : candidates) {
    all.push_back({{"blueprint", ToText(candidate.blueprint)},
                   {"bound_seconds", candidate.bound_seconds},
                   {"estimate_seconds", candidate.estimate_seconds},
                   {"seconds", OrNull(candidate.seconds)},
                   {"verdict", Name(candidate.verdict)}});
    if (const std::string why = Reason(candidate, candidates); !why.empty()) {
      all.back()["reason"] = why;
    }
  }
  return all;
}

Json Describe(const Conformance& conformance) {
  return {{"problem", ToText(conformance.problem)}, {"ran", ToText(conformance.ran)},
          {"device", conformance.device},           {"blueprint", ToText(conformance.blueprint)},
          {"passed", !conformance.why_wrong},       {"reason", OrNull(conformance.why_wrong)}};
}

}  // namespace

std::string ToJson(const Report& report) {
  std::optional<double> seconds;
  Json illegal = Json::array();
  for (const auto& [blueprint, why] : report.illegal) {
    illegal.push_back({{"blueprint", ToText(blueprint)}, {"reason", why}});
  }
  Json counts = {
      {"candidates", report.candidates.size()}, {"illegal", illegal.size()}, {"measured", 0}};
  for (int i = 0; i <= static_cast<int>(Verdict::kDroppedBudget); ++i) {
    counts[Name(static_cast<Verdict>(i))] =
        std::ranges::count(report.candidates, static_cast<Verdict>(i), &Candidate::verdict);
  }
  counts["measured"] = std::ranges::count_if(
      report.candidates, [](const Candidate& candidate) { return candidate.seconds.has_value(); });
  for (const Candidate& candidate : report.candidates) {
    if (candidate.blueprint == report.blueprint) seconds = candidate.seconds;
  }
  const bool sliced = report.assessed != report.problem;
  const double assessed_roofline = RooflineSeconds(report.assessed, report.peaks);
  Json json = {
      {"problem", ToText(report.problem)},
      {"key", ToText(KeyOf(report.problem))},
      {"target", report.target},
      {"device", report.device},
      {"blueprint", ToText(report.blueprint)},
      {"source", Name(report.source)},
      {"code", Name(report.code.place)},
      {"code_reason", report.code.why_missing.empty() ? Json() : Json(report.code.why_missing)},
      {"stand_in", report.stand_in ? Json(ToText(*report.stand_in)) : Json()},
      {"routine", Name(report.blueprint.routine)},
      {"routine_reason", report.routine_reason},
      {"cut_short", report.cut_short},
      {"seconds", sliced ? Json() : OrNull(seconds)},
      {"flops", report.problem.Flops()},
      {"bytes", report.problem.LeastBytes()},
      {"roofline_seconds", RooflineSeconds(report.problem, report.peaks)},
      {"roofline_share", seconds ? Json(assessed_roofline / *seconds) : Json()},
      {"search_seconds", OrNull(report.search_seconds)},
      {"peaks", Describe(report.peaks, report.peaks_measured)},
      {"counts", counts},
      {"candidates", Describe(report.candidates)},
      {"illegal", illegal}};
  if (sliced) {
    json["slice"] = {{"problem", ToText(report.assessed)},
                     {"seconds", OrNull(seconds)},
                     {"flops", report.assessed.Flops()}};
  }
  if (!report.timed_problem.empty()) json["timed_problem"] = report.timed_problem;
  for (const Report& part : report.parts) json["parts"].push_back(Json::parse(ToJson(part)));
  return JsonText(json);
}

std::string ToJson(const Conformance& conformance) { return JsonText(Describe(conformance)); }

std::string ToJson(const Benchmark& benchmark) {
  const Problem& ran = benchmark.ran;
  const Peaks& peaks = benchmark.peaks;
  // JSON has null for NaN.
  const Benchmark::Times times = benchmark.times.value_or(Benchmark::Times{NAN, NAN, NAN, 0});
  Json json = Describe(benchmark);
  json.update({{"source", Name(benchmark.source)},
               {"seconds", times.median},
               {"mean_seconds", times.mean},
               {"replayed_seconds", times.replayed},
               {"samples", times.samples},
               {"flops", ran.Flops()},
               {"bytes", ran.LeastBytes()},
               {"tflops", ran.Flops() / times.median / 1e12},
               {"arithmetic_intensity", ran.Flops() / ran.LeastBytes()},
               {"roofline_share", RooflineSeconds(ran, peaks) / times.median},
               {"peak_flops", peaks.FlopsFor(ran)},
               {"largest_error", benchmark.accuracy.largest_error},
               {"correlation", benchmark.accuracy.correlation},
               {"peaks", Describe(peaks, benchmark.times.has_value())}});
  if (!benchmark.sweep.empty()) json["sweep"] = Describe(benchmark.sweep);
  return JsonText(json);
}

std::string ToJson(const Stats& stats, const Cache& cache, const Activity& activity) {
  Json keys = Json::array();
  for (const Activity::Key& key : activity.keys) keys.push_back(Describe(key));
  return JsonText({{"compiles", stats.compiles.load()},
                   {"cache_hits", stats.cache_hits.load()},
                   {"tuning_hits", stats.tuning_hits.load()},
                   {"cache_on", cache.path().empty() ? 0 : 1},
                   {"failed_stores", cache.failed_stores()},
                   {"evictions", cache.evictions()},
                   {"searches", stats.searches.load()},
                   {"trials", stats.trials.load()},
                   {"compile_seconds", stats.compile_seconds.load()},
                   {"tune_seconds", stats.tune_seconds.load()},
                   {"loaded_kernels", activity.loaded_kernels},
                   {"background_jobs", activity.background_jobs},
                   {"keys", keys}});
}

std::string ToJson(const std::vector<Blueprint>& blueprints) {
  Json json = Json::array();
  for (const Blueprint& blueprint : blueprints) json.push_back(ToText(blueprint));
  return JsonText(json);
}

std::string ToJson(const Resources& resources) {
  Json json = Json::object();
  for (const auto& [name, value] : resources) json[name] = value;
  return JsonText(json);
}

}  // namespace jitattn
