#include "tools/cli/problems/problem_list.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>

#include <filesystem>

#include "ir/problem/key.h"
#include "support/error.h"
#include "tools/cli/files.h"
#include "tools/cli/output/console.h"
#include "tools/cli/problems/problems_file.h"
#include "tools/cli/problems/records.h"

namespace jitattn::cli {
namespace {

constexpr size_t kMostProblems = 1 << 20;

struct Suite {
  std::string_view name;
  std::string_view table;
};

constexpr auto kSuites = std::to_array<Suite>({
#include "suites.inc"
});

void VisitFile(const std::string& path, std::string_view bytes, const Columns& columns,
               const RowVisitor& visit) {
  const std::string stem = Printable(std::filesystem::path(path).stem().string());
  const auto with_tag = [&](const ProblemsRow& row) {
    visit({row.problems, row.name, row.tag.empty() ? stem : row.tag});
  };
  try {
    for (const std::string& warning : ParseProblemsFile(bytes, columns, with_tag))
      Warn(Format("{}: {}", path, warning));
  } catch (const Error& error) {
    Refuse("{}: {}", path, error.what());
  }
}

// `choose` gives the problems of each row that are to be kept.
ProblemList Collect(const ProblemSources& sources,
                    const std::function<std::vector<Problem>(const ProblemRange&)>& choose) {
  ProblemList list;
  const auto add = [&](const ProblemsRow& row) {
    ++(row.problems.is_range ? list.ranges : list.singles);
    for (Problem& problem : choose(row.problems))
      list.problems.push_back({std::move(problem), row.name, row.tag});
    Require(list.problems.size() <= kMostProblems, "the list has more than {} problems; split it",
            kMostProblems);
  };
  for (const std::string& wanted : sources.suites) {
    for (const auto& [name, table] : kSuites) {
      if (wanted == name || wanted == "all") VisitFile(std::string(name), table, {}, add);
    }
  }
  for (const std::string& file : sources.files) {
    const std::string path = file == "-" ? "/dev/stdin" : file;
    VisitFile(path, ReadFile(path, kLargestProblemsFile + 1), sources.columns, add);
  }
  for (const ProblemRange& spec : sources.specs) add({spec});
  return list;
}

std::vector<Problem> Expanded(const ProblemRange& spec, const Keying& keying) {
  return spec.is_range ? OneOfEachKey(spec, keying) : std::vector{spec.most};
}

}  // namespace

std::vector<std::string> SuiteNames() {
  std::vector<std::string> names = {"all"};
  for (const Suite& suite : kSuites) names.emplace_back(suite.name);
  return names;
}

ProblemRange ParseSpec(const std::string& text) {
  if (!absl::StripAsciiWhitespace(text).starts_with('{'))
    return ParseRange(ParseFields("problem", text));
  std::vector<ProblemRange> found;
  VisitFile("problem", text, {}, [&](const ProblemsRow& row) { found.push_back(row.problems); });
  Require(found.size() == 1, "problem: there are {} here; give a list with --problems FILE",
          found.size());
  return found.front();
}

const Problem& TheOnlyProblem(const ProblemRange& spec) {
  Require(!spec.is_range,
          "only `jitattn tune` and `jitattn check` take a range; give one size, such as a line of "
          "`jitattn check --list`");
  return spec.most;
}

ProblemList ReadProblems(const ProblemSources& sources) {
  return Collect(sources,
                 [](const ProblemRange& spec) { return std::vector{TheOnlyProblem(spec)}; });
}

ProblemList ReadProblemsAndRanges(const ProblemSources& sources, const Keying& keying) {
  return Collect(sources, [&](const ProblemRange& spec) { return Expanded(spec, keying); });
}

ProblemList ReadKeys(const ProblemSources& sources, const Keying& keying) {
  absl::flat_hash_set<Problem, size_t (*)(const Problem&)> keys(0, Hash);
  return Collect(sources, [&](const ProblemRange& spec) {
    std::vector<Problem> firsts;
    for (const Problem& problem : Expanded(spec, keying)) {
      if (!problem.empty() && keys.insert(keying(problem)).second) firsts.push_back(problem);
    }
    return firsts;
  });
}

}  // namespace jitattn::cli
