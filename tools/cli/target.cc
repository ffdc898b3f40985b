#include "tools/cli/target.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <cstdlib>

#include "support/json.h"

namespace jitattn::cli {

TargetFacts AskAboutTarget(const Context& context, Request request) {
  constexpr int kGpuRowAlignment = 16;
  request.problem = "sq=1,d=8";
  request.blueprint = nullptr;
  const Json report = Json::parse(context.Explain(request));
  const bool is_cpu = report["target"] == "cpu";
  return {report["device"], is_cpu, {IsTuningFixed(), is_cpu ? 1 : kGpuRowAlignment}};
}

bool IsTuningFixed() {
  const char* mode = std::getenv("JITATTN_TUNE");
  return mode != nullptr && absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(mode), "fixed");
}

}  // namespace jitattn::cli
