#include "fuzzing.h"
#include "round_trip.h"
#include "tools/cli/problems/problems_file.h"
#include "tools/cli/problems/records.h"

void jitattn::Fuzz(std::string_view bytes) {
  const auto file = UnlessRefused([&] { return cli::ParseProblemsFile(bytes); });
  if (!file) return;
  for (const auto& [problem, name, tag] : file->problems) {
    Check(SurvivesItsText(problem), "its text is another problem");
    Check(cli::Printable(name + tag) == name + tag, "a label is not printable");
  }
}
