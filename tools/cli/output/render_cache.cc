#include "tools/cli/output/render_cache.h"

#include "ir/modifiers/modifiers_text.h"
#include "ir/problem/problem_text.h"
#include "support/error.h"
#include "tools/cli/problems/records.h"

namespace jitattn::cli {
namespace {

std::string Counts(const Json& counts) {
  return Format("{} measured, {} predicted, {}", Plain(counts["tunings"]),
                Plain(counts["predictions"]), Count(counts["kernels"], "kernel"));
}

std::string Heading(const Json& cache) {
  return Format("{}: {}, {}\n", Plain(cache["path"]), Counts(cache["counts"]),
                Bytes(cache["bytes"]));
}

// A key has only a hash of its modifiers. With their text in its place, --problem takes it.
std::string KeyAsProblem(const Json& entry) {
  std::string key = Plain(entry["key"]);
  const size_t hash = key.find(",modifiers=");
  if (hash == std::string::npos) return key;
  try {
    const Problem stored = ParseProblem(entry.value("problem", ""));
    return stored.attention() ? key.substr(0, hash) + ModifiersText(*stored.attention()) : key;
  } catch (const Error&) {
    return key;  // A later release may have stored it.
  }
}

std::string Contents(const Json& cache) {
  std::string text;
  std::vector<std::vector<std::string>> rows;
  std::string group;
  const auto flush = [&] {
    if (rows.size() > 1) text += Format("\n{}\n{}", Printable(group), Table("<><", rows));
    rows = {{"  key", "time", "blueprint"}};
  };
  for (const Json& entry : cache["entries"]) {
    const std::string next = entry["source"] == "measured" ? "measured on " + Plain(entry["device"])
                             : entry["source"] == "faulted"
                                 ? "faulted on " + Plain(entry["architecture"])
                                 : "predicted for " + Plain(entry["architecture"]);
    if (next != group) flush();
    group = next;
    const Json seconds = entry.value("seconds", Json());
    rows.push_back({"  " + Printable(KeyAsProblem(entry)),
                    seconds.is_number() ? Time(seconds) : "-",
                    Printable(Plain(entry["blueprint"])) +
                        (entry.value("cut_short", false) ? " (cut short)" : "") +
                        (entry.value("this_release", true) ? "" : " (another release's)")});
  }
  flush();
  if (!cache["code"].empty()) text += "\ncode\n";
  for (const Json& code : cache["code"]) {
    text += Format("  {}: {}, {}{}\n", Printable(Plain(code["architecture"])),
                   Count(code["kernels"], "kernel"), Bytes(code["bytes"]),
                   code["this_release"] ? "" : " (another release's)");
  }
  return text;
}

}  // namespace

Outcome RenderCache(std::string_view action, const Json& answer) {
  if (!answer.contains("caches")) {
    for (const Json& warning : answer["warnings"]) Warn(Plain(warning));
    return {Heading(answer), answer};
  }
  Outcome outcome{answer["caches"].empty() ? "There is no cache yet.\n" : "", answer};
  for (const Json& cache : answer["caches"]) {
    outcome.text += Heading(cache);
    if (action == "list") {
      outcome.text += Contents(cache);
    } else if (action == "prune") {
      outcome.text += Format(
          "  {} {}\n", cache["dry_run"] ? "after a real run, which would delete" : "after deleting",
          Counts(cache["deleted"]));
    } else {
      for (const Json& fault : cache["faults"])
        outcome.text += Format("  FAULT: {}\n", Plain(fault));
      if (cache["faults"].empty()) outcome.text += "  ok\n";
      outcome.succeeded = outcome.succeeded && cache["faults"].empty();
    }
  }
  return outcome;
}

Outcome RenderDoctor(const Json& answer) {
  std::vector<std::vector<std::string>> rows;
  for (const Json& finding : answer["findings"]) {
    rows.push_back({finding["status"] == "fault" ? "FAULT" : finding["status"], finding["topic"],
                    finding["text"]});
    if (!finding["advice"].is_null()) rows.push_back({"", "", "-> " + Plain(finding["advice"])});
  }
  return {Table("<<<", rows), answer, answer["healthy"]};
}

}  // namespace jitattn::cli
