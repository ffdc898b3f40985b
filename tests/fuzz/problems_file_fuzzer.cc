#include "fuzzing.h"
#include "round_trip.h"
#include "tools/cli/problems/problems_file.h"
#include "tools/cli/problems/records.h"

void jitattn::Fuzz(std::string_view bytes) {
  std::vector<cli::ProblemsRow> rows;
  const auto keep = [&](const cli::ProblemsRow& row) { rows.push_back(row); };
  if (!UnlessRefused([&] { return cli::ParseProblemsFile(bytes, {}, keep); })) return;
  for (const auto& [problems, name, tag] : rows) {
    Check(problems.is_range || SurvivesItsText(problems.most), "its text is another problem");
    Check(cli::Printable(name + tag) == name + tag, "a label is not printable");
  }
  // Expanding every range would leave no time for the parser.
  const auto keys = UnlessRefused([&] { return OneOfEachKey(rows[0].problems, {}); });
  if (keys && !keys->empty())
    Check(SurvivesItsText(keys->back()), "a range holds an invalid problem");
}
