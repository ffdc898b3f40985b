#include "fuzzing.h"
#include "ir/problem/problem_text.h"
#include "round_trip.h"

void jitattn::Fuzz(std::string_view bytes) {
  const auto problem = UnlessRefused([&] { return ParseProblem(bytes); });
  if (!problem) return;
  Check(SurvivesItsText(*problem), "its text is another problem");
  Check(problem->Flops() >= 0 && problem->LeastBytes() >= 0, "its work is negative");
}
